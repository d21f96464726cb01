#include "storage/remote/aws_credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"
#include "storage/remote/aws_profile.h"
#include "storage/remote/url.h"
#include "storage/remote/xml.h"
#include "storage/settings.h"

#define CONTAINER_ENDPOINT "http://169.254.170.2"
#define METADATA_ENDPOINT "http://169.254.169.254"
#define PROCESS_MS 60000
#define MAX_PROCESS_OUTPUT (64 * KiB)

struct search {
    const struct credentials_request *request;
    struct bytes settings;
    struct credentials *found;
    tfrd_error *error;
    struct buffer body, headers; /* of the exchange at hand */
};

static struct bytes contents(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

bool aws_parse_credentials(struct bytes json, struct credentials *found)
{
    json_t *object = json.size ? json_loadb((const char *)json.data, json.size, 0, NULL) : NULL;
    bool is_whole = credentials_take(object, "AccessKeyId", found->key, sizeof found->key) &&
                    credentials_take(object, "SecretAccessKey", found->secret, sizeof found->secret);
    if (!credentials_take(object, "SessionToken", found->token, sizeof found->token))
        credentials_take(object, "Token", found->token, sizeof found->token);
    char expiration[64];
    credentials_take(object, "Expiration", expiration, sizeof expiration);
    found->expires = credentials_parse_time(expiration);
    json_decref(object);
    return is_whole;
}

static int refuse_unreadable(struct search *search, const char *origin)
{
    return error_set(search->error, TFRD_ERROR_ACCESS,
                     "%s gave no usable key and secret\n  see that it gives both, each as one line of text", origin);
}

static int take_json(struct search *search, const char *origin)
{
    search->found->origin = origin;
    return aws_parse_credentials(contents(&search->body), search->found) ? TFRD_OK : refuse_unreadable(search, origin);
}

static int take_keys(struct search *search, struct bytes from, const char *const names[3], const char *origin)
{
    const char *key = settings_get(from, names[0]);
    const char *secret = settings_get(from, names[1]);
    const char *token = settings_get(from, names[2]);
    if (!key)
        return TFRD_OK;
    struct credentials *found = search->found;
    found->origin = origin;
    reply_copy_text(found->key, sizeof found->key, bytes_of(key));
    reply_copy_text(found->secret, sizeof found->secret, bytes_of(secret ? secret : ""));
    reply_copy_text(found->token, sizeof found->token, bytes_of(token ? token : ""));
    bool is_whole = found->key[0] && found->secret[0] && (!token || found->token[0]);
    return is_whole ? TFRD_OK : refuse_unreadable(search, origin);
}

static int from_environment(struct search *search)
{
    static const char *const names[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
    return take_keys(search, search->settings, names, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

/* Reads the one line of the file that a setting names. It is read each time, since its owner renews it. */
static int read_token(struct search *search, const char *name, struct buffer *token)
{
    char *path = settings_path(search->settings, name, NULL);
    int code = path ? credentials_read_file(path, token, search->error) : error_memory(search->error);
    free(path);
    if (code) {
        error_append(search->error, "\n  %s names that file", name);
        search->error->code = TFRD_ERROR_ACCESS;
        return TFRD_ERROR_ACCESS;
    }
    token->size = strcspn((char *)token->data, "\r\n");
    token->data[token->size] = '\0';
    return TFRD_OK;
}

static char *sts_url(const struct search *search)
{
    const char *endpoint = settings_get(search->settings, "AWS_ENDPOINT_URL_STS");
    if (!endpoint)
        endpoint = settings_get(search->settings, "AWS_ENDPOINT_URL");
    if (endpoint)
        return strdup(endpoint);
    const char *region = search->request->region;
    return io_format("https://sts.%s.amazonaws.com%s/", region, strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
}

static int take_assumed_role(struct search *search, const char *origin)
{
    struct credentials *found = search->found;
    struct bytes reply = contents(&search->body);
    char expiration[64];
    xml_find(reply, "AccessKeyId", found->key, sizeof found->key);
    xml_find(reply, "SecretAccessKey", found->secret, sizeof found->secret);
    xml_find(reply, "SessionToken", found->token, sizeof found->token);
    xml_find(reply, "Expiration", expiration, sizeof expiration);
    found->expires = credentials_parse_time(expiration);
    found->origin = origin;
    return found->key[0] && found->secret[0] ? TFRD_OK : refuse_unreadable(search, origin);
}

static int from_web_identity(struct search *search)
{
    static const char origin[] = "STS, for AWS_ROLE_ARN";
    const char *role = settings_get(search->settings, "AWS_ROLE_ARN");
    const char *session = settings_get(search->settings, "AWS_ROLE_SESSION_NAME");
    if (!role || !settings_get(search->settings, "AWS_WEB_IDENTITY_TOKEN_FILE"))
        return TFRD_OK;
    struct buffer token = {0}, form = {0};
    char *url = sts_url(search);
    int code = read_token(search, "AWS_WEB_IDENTITY_TOKEN_FILE", &token);
    bool is_made = url && buffer_printf(&form, "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=") &&
                   url_append_encoded(&form, bytes_of(role), "") && buffer_printf(&form, "&RoleSessionName=") &&
                   url_append_encoded(&form, bytes_of(session ? session : "tfrd"), "") &&
                   buffer_printf(&form, "&WebIdentityToken=") && url_append_encoded(&form, contents(&token), "");
    if (!code && !is_made)
        code = error_memory(search->error);
    if (!code)
        code = credentials_ask(search->request, (struct http_request){"POST", url, .body = contents(&form)}, origin,
                               &search->body, search->error);
    settings_deinit(&token);
    settings_deinit(&form);
    free(url);
    return code ? code : take_assumed_role(search, origin);
}

/* The program gets the caller's variables, and none of the daemon's. Returns 0 or an errno value. */
static int spawn(const struct search *search, const char *command, int output, pid_t *child)
{
    struct buffer variables = {0};
    const char *end = (const char *)search->settings.data + search->settings.size;
    for (const char *at = (const char *)search->settings.data; at < end; at += strlen(at) + 1) {
        if (strncmp(at, "tfrd.", 5) != 0 && !buffer_append(&variables, &at, sizeof at))
            break;
    }
    if (!buffer_append(&variables, &(char *){NULL}, sizeof(char *))) {
        buffer_deinit(&variables);
        return ENOMEM;
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0); /* it may hold secrets */

    /* A worker blocks all signals, which the program must not inherit. Its own group lets all of it be ended. */
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    int number = posix_spawn(child, "/bin/sh", &actions, &attributes, arguments, (char **)variables.data);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    buffer_deinit(&variables);
    return number;
}

/* Reads the program's output until it has exited. Says whether it did so in time, and with success. */
static bool await_process(struct search *search, int output, pid_t child)
{
    const atomic_bool *cancel = search->request->cancel;
    struct buffer *body = &search->body;
    struct pollfd wanted = {.fd = output, .events = POLLIN};
    uint64_t end_ms = http_now_ms() + PROCESS_MS;
    int status = 0;
    while (http_now_ms() < end_ms && !(cancel && *cancel) && body->size < MAX_PROCESS_OUTPUT &&
           buffer_reserve(body, 4096)) {
        if (wanted.fd < 0 && waitpid(child, &status, WNOHANG) != 0)
            return status == 0;
        if (poll(&wanted, 1, wanted.fd < 0 ? 2 : 100) <= 0)
            continue;
        ssize_t got = read(output, body->data + body->size, 4096);
        if (got > 0)
            body->size += (size_t)got;
        else
            wanted.fd = -1;
    }
    kill(-child, SIGKILL);
    waitpid(child, &status, 0);
    return false;
}

static int from_process(struct search *search, const char *command)
{
    static const char origin[] = "the profile's credential_process";
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return error_system(search->error, errno, "cannot run %s", origin);
    pid_t child;
    int number = spawn(search, command, ends[1], &child);
    close(ends[1]);
    bool has_succeeded = number == 0 && await_process(search, ends[0], child);
    close(ends[0]);
    if (has_succeeded)
        return take_json(search, origin);
    int code = search->request->is_renewal ? TFRD_ERROR_UNAVAILABLE : TFRD_ERROR_ACCESS;
    return error_set(search->error, code, "%s failed, or did not end within a minute\n  run it by hand to see why",
                     origin);
}

static int from_loaded_profile(struct search *search, struct bytes profile)
{
    static const char *const names[] = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"};
    const char *command = settings_get(profile, "credential_process");
    bool needs_login = settings_get(profile, "sso_account_id") || settings_get(profile, "role_arn");
    if (settings_get(profile, names[0]) && !settings_get(profile, "role_arn"))
        return take_keys(search, profile, names, "the AWS profile");
    if (command)
        return from_process(search, command);
    if (!needs_login)
        return TFRD_OK;
    return error_set(search->error, TFRD_ERROR_ACCESS,
                     "the AWS profile uses single sign-on or assumes a role, which tfrd leaves to AWS's own tool\n"
                     "  name in AWS_PROFILE a second profile that has this line:\n"
                     "    credential_process = aws configure export-credentials --profile THE_FIRST");
}

static int from_profile(struct search *search)
{
    struct buffer profile = {0};
    int code = aws_profile_load(search->settings, &profile, search->error);
    if (!code)
        code = from_loaded_profile(search, contents(&profile));
    settings_deinit(&profile);
    return code;
}

static int add_container_token(struct search *search)
{
    const char *given = settings_get(search->settings, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
    struct buffer token = {0};
    int code = TFRD_OK;
    if (settings_get(search->settings, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")) {
        code = read_token(search, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token);
        given = (const char *)token.data;
    }
    if (!code && given && !http_add_header(&search->headers, "Authorization", "%s", given))
        code = error_set(search->error, TFRD_ERROR_ACCESS, "AWS_CONTAINER_AUTHORIZATION_TOKEN is not one line of text");
    settings_deinit(&token);
    return code;
}

static int from_container(struct search *search)
{
    static const char origin[] = "the container's credential endpoint";
    const char *relative = settings_get(search->settings, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = settings_get(search->settings, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!relative && !full)
        return TFRD_OK;
    char *url = relative ? io_format(CONTAINER_ENDPOINT "/%s", relative + (relative[0] == '/')) : strdup(full);
    int code = url ? add_container_token(search) : error_memory(search->error);
    struct http_request request = {.url = url, .headers = contents(&search->headers), .is_direct = true};
    if (!code)
        code = credentials_ask(search->request, request, origin, &search->body, search->error);
    free(url);
    return code ? code : take_json(search, origin);
}

static const char metadata_origin[] = "the instance's metadata server";

/* The URL ends with the first line of `last_part`, which may lie in the body. The answer replaces the body. */
static int ask_metadata(struct search *search, const char *method, const char *path, const char *last_part,
                        bool *is_there)
{
    const char *endpoint = settings_get(search->settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    if (!endpoint)
        endpoint = METADATA_ENDPOINT;
    size_t size = strlen(endpoint) - (endpoint[strlen(endpoint) - 1] == '/');
    struct buffer url = {0};
    int code = TFRD_OK;
    if (!buffer_printf(&url, "%.*s/latest/%s", (int)size, endpoint, path) ||
        !url_append_encoded(&url, (struct bytes){(const uint8_t *)last_part, strcspn(last_part, "\r\n")}, "+=,@"))
        code = error_memory(search->error);
    search->body.size = 0;
    struct http_request request = {method, (const char *)url.data, contents(&search->headers)};
    if (!code)
        code =
            credentials_ask_metadata(search->request, request, metadata_origin, is_there, &search->body, search->error);
    buffer_deinit(&url);
    return code;
}

static int from_metadata(struct search *search)
{
    static const char roles[] = "meta-data/iam/security-credentials/";
    if (settings_is_on(search->settings, "AWS_EC2_METADATA_DISABLED",
                       settings_is_on(search->settings, SETTING_IS_SERVICE, false)))
        return TFRD_OK;
    if (!http_add_header(&search->headers, "X-aws-ec2-metadata-token-ttl-seconds", "60"))
        return error_memory(search->error);
    bool is_there = false;
    int code = ask_metadata(search, "PUT", "api/token", "", &is_there);
    if (code || !is_there)
        return code;
    const char *token = (const char *)search->body.data;
    search->headers.size = 0;
    if (!http_add_header(&search->headers, "X-aws-ec2-metadata-token", "%.*s", (int)strcspn(token, "\r\n"), token))
        return error_memory(search->error);
    code = ask_metadata(search, NULL, roles, "", &is_there);
    if (!code && is_there)
        code = ask_metadata(search, NULL, roles, (const char *)search->body.data, &is_there);
    return code || !is_there ? code : take_json(search, metadata_origin);
}

int aws_find_credentials(const struct credentials_request *request, struct credentials *found, tfrd_error *error)
{
    static int (*const places[])(struct search *) = {from_environment, from_web_identity, from_profile, from_container,
                                                     from_metadata};
    memset(found, 0, sizeof *found);
    if (settings_is_on(request->settings, "AWS_NO_SIGN_REQUEST", false))
        return TFRD_OK;
    struct search search = {request, request->settings, found, error};
    int code = TFRD_OK;
    for (size_t i = 0; !code && !found->origin && i < ARRAY_SIZE(places); i++)
        code = places[i](&search);
    settings_deinit(&search.body);
    settings_deinit(&search.headers);
    return code;
}
