#include "storage/remote/google_credentials.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/macro.h"
#include "storage/path.h"
#include "storage/remote/url.h"
#include "storage/settings.h"

#define LOGIN_VARIABLE "GOOGLE_APPLICATION_CREDENTIALS"
#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define METADATA_HOST "metadata.google.internal"
#define SCOPE "https://www.googleapis.com/auth/devstorage.read_write"
#define ASSERTION_SECONDS 3600

static struct bytes contents(const struct buffer *buffer)
{
    return (struct bytes){buffer->data, buffer->size};
}

static const char *text_of(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

bool google_parse_token(struct bytes json, struct credentials *found)
{
    json_t *object = json.size ? json_loadb((const char *)json.data, json.size, 0, NULL) : NULL;
    bool is_whole = credentials_take(object, "access_token", found->token, sizeof found->token);
    double seconds = json_number_value(json_object_get(object, "expires_in"));
    found->expires = seconds > 0 && seconds < 1e9 ? time(NULL) + (time_t)seconds : 0;
    json_decref(object);
    return is_whole;
}

static int take_token(const struct buffer *body, const char *origin, struct credentials *found, tfrd_error *error)
{
    found->origin = origin;
    if (google_parse_token(contents(body), found))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_ACCESS, "%s gave no usable access token", origin);
}

/* In the alphabet for URLs, with no padding. */
static bool append_base64(struct buffer *text, const void *data, size_t size)
{
    if (!buffer_reserve(text, size / 3 * 4 + 8))
        return false;
    uint8_t *out = text->data + text->size;
    EVP_EncodeBlock(out, data, (int)size);
    for (; *out && *out != '='; out++, text->size++) {
        if (*out == '+')
            *out = '-';
        else if (*out == '/')
            *out = '_';
    }
    *out = '\0';
    return true;
}

/* Signs what `form` holds from `start` on, with RS256, and appends the signature. */
static bool append_signature(struct buffer *form, size_t start, const char *private_key)
{
    BIO *pem = BIO_new_mem_buf(private_key, -1);
    EVP_PKEY *key = pem ? PEM_read_bio_PrivateKey(pem, NULL, NULL, "") : NULL;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    uint8_t signature[2048];
    size_t size = sizeof signature;
    bool is_signed = key && context && EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
                     EVP_DigestSign(context, signature, &size, form->data + start, form->size - start) == 1 &&
                     buffer_printf(form, ".") && append_base64(form, signature, size);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    BIO_free(pem);
    ERR_clear_error();
    return is_signed;
}

static bool write_account_form(const json_t *file, const char *token_url, struct buffer *form)
{
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    const char *email = text_of(file, "client_email"), *private_key = text_of(file, "private_key");
    if (!email || !private_key ||
        !buffer_printf(form, "grant_type=urn%%3Aietf%%3Aparams%%3Aoauth%%3Agrant-type%%3Ajwt-bearer&assertion="))
        return false;
    json_int_t now = time(NULL);
    json_t *object = json_pack("{ss ss ss sI sI}", "iss", email, "scope", SCOPE, "aud", token_url, "iat", now, "exp",
                               now + ASSERTION_SECONDS);
    char *claims = json_dumps(object, JSON_COMPACT);
    size_t start = form->size;
    bool is_written = claims && append_base64(form, header, strlen(header)) && buffer_printf(form, ".") &&
                      append_base64(form, claims, strlen(claims)) && append_signature(form, start, private_key);
    free(claims);
    json_decref(object);
    return is_written;
}

static bool write_user_form(const json_t *file, struct buffer *form)
{
    static const char *const names[] = {"client_id", "client_secret", "refresh_token"};
    bool is_written = buffer_printf(form, "grant_type=refresh_token");
    for (size_t i = 0; is_written && i < ARRAY_SIZE(names); i++) {
        const char *value = text_of(file, names[i]);
        is_written = value && buffer_printf(form, "&%s=", names[i]) && url_append_encoded(form, bytes_of(value), "");
    }
    return is_written;
}

static int from_parsed_file(const struct credentials_request *request, const char *path, const json_t *file,
                            struct credentials *found, tfrd_error *error)
{
    const char *type = text_of(file, "type");
    const char *token_url = text_of(file, "token_uri") ? text_of(file, "token_uri") : TOKEN_URL;
    bool is_account = type && strcmp(type, "service_account") == 0;
    bool is_user = type && strcmp(type, "authorized_user") == 0;
    const char *origin =
        is_account ? "Google's token server, for the service account" : "Google's token server, for the user";
    struct buffer form = {0}, body = {0};
    int code = TFRD_OK;
    if (!(is_account && write_account_form(file, token_url, &form)) && !(is_user && write_user_form(file, &form)))
        code = error_set(error, TFRD_ERROR_ACCESS,
                         "%s holds neither a whole service account's key nor a user's login\n"
                         "  download the key again, or run `gcloud auth application-default login`",
                         path);
    if (!code)
        code = credentials_ask(request, (struct http_request){"POST", token_url, .body = contents(&form)}, origin,
                               &body, error);
    if (!code)
        code = take_token(&body, origin, found, error);
    settings_deinit(&form);
    settings_deinit(&body);
    return code;
}

/* For the caller to free; or NULL. */
static char *login_path(struct bytes settings)
{
    if (settings_get(settings, LOGIN_VARIABLE))
        return settings_path(settings, LOGIN_VARIABLE, NULL);
    char *folder = settings_path(settings, "CLOUDSDK_CONFIG", ".config/gcloud");
    char *path = folder ? path_join(folder, "application_default_credentials.json", false) : NULL;
    free(folder);
    return path;
}

int google_read_login(struct bytes settings, struct buffer *text, tfrd_error *error)
{
    char *path = login_path(settings);
    int code = path ? credentials_read_file(path, text, error) : TFRD_ERROR_NOT_FOUND;
    free(path);
    if (code && settings_get(settings, LOGIN_VARIABLE)) {
        error_append(error, "\n  " LOGIN_VARIABLE " names that file");
        code = error->code = TFRD_ERROR_ACCESS;
    }
    return code;
}

static int from_file(const struct credentials_request *request, struct credentials *found, tfrd_error *error)
{
    struct buffer text = {0};
    int code = google_read_login(request->settings, &text, error);
    if (!code) {
        char *path = login_path(request->settings);
        json_t *file = json_loadb((const char *)text.data, text.size, 0, NULL);
        code = path ? from_parsed_file(request, path, file, found, error) : error_memory(error);
        json_decref(file);
        free(path);
    }
    settings_deinit(&text);
    return code == TFRD_ERROR_NOT_FOUND ? TFRD_OK : code;
}

static int from_metadata(const struct credentials_request *request, struct credentials *found, tfrd_error *error)
{
    static const char origin[] = "the instance's metadata server";
    static const char header[] = "Metadata-Flavor: Google";
    const char *host = settings_get(request->settings, "GCE_METADATA_HOST");
    char *url =
        io_format("http://%s/computeMetadata/v1/instance/service-accounts/default/token", host ? host : METADATA_HOST);
    if (!url)
        return error_memory(error);
    struct http_request http = {.url = url, .headers = {(const uint8_t *)header, sizeof header}};
    struct buffer body = {0};
    bool is_there;
    int code = credentials_ask_metadata(request, http, origin, &is_there, &body, error);
    if (!code && is_there)
        code = take_token(&body, origin, found, error);
    settings_deinit(&body);
    free(url);
    return code;
}

int google_find_credentials(const struct credentials_request *request, struct credentials *found, tfrd_error *error)
{
    memset(found, 0, sizeof *found);
    int code = from_file(request, found, error);
    bool is_service = settings_is_on(request->settings, SETTING_IS_SERVICE, false);
    if (code || found->origin || settings_is_on(request->settings, "NO_GCE_CHECK", is_service))
        return code;
    return from_metadata(request, found, error);
}
