#include "storage/remote/exchange.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "storage/path.h"
#include "storage/remote/signature.h"
#include "storage/remote/url.h"
#include "storage/remote/xml.h"
#include "storage/settings.h"
#include "storage/traffic.h"

#define MAX_DETOURS 8 /* redirects, and changes of region or of credentials, in one attempt */
#define MAX_ERROR_BODY (64 * KiB)
#define FIRST_PAUSE_MS 20
#define LONGEST_PAUSE_MS 5000
#define LONGEST_RETRY_AFTER_SECONDS 30
#define UNANSWERED_MS 10000 /* for which a site that has never answered is tried, since its name may be wrong */

/* One try, with its detours. */
struct attempt {
    struct exchange *exchange;
    struct site *site;
    tfrd_error *error;
    char *redirect;     /* where the next request goes, or NULL for the site itself */
    bool is_remembered; /* that is where an earlier exchange was sent, and it may have expired */
    bool has_replaced_credentials;

    /* Of the last request. */
    char *url;
    char region[REGION_SIZE];
    const char *credentials_origin; /* NULL if it had none */
    bool can_renew;
    uint64_t serial;
    struct http_transfer *transfer;
    char refusal[48], named_region[REGION_SIZE]; /* from an error's body */
};

static int authorise(struct attempt *attempt, struct buffer *headers)
{
    const struct exchange *exchange = attempt->exchange;
    struct credentials credentials;
    int code = site_credentials(attempt->site, exchange->cancel, &credentials, &attempt->serial, attempt->error);
    attempt->credentials_origin = credentials.origin;
    attempt->can_renew = credentials.expires != 0;
    if (!code && credentials.origin) {
        struct signature_request request = {exchange->method ? exchange->method : "GET", attempt->url, exchange->body,
                                            attempt->region, time(NULL)};
        bool is_added = attempt->site->kind == SITE_S3
                            ? signature_add(headers, &request, &credentials)
                            : http_add_header(headers, "Authorization", "Bearer %s", credentials.token);
        if (!is_added)
            code = error_memory(attempt->error);
    }
    explicit_bzero(&credentials, sizeof credentials);
    return code;
}

static bool add_plain_headers(const struct exchange *exchange, struct buffer *headers)
{
    enum site_kind kind = exchange->site->kind;
    const char *version = exchange->version;
    if (exchange->end &&
        !http_add_header(headers, "Range", "bytes=%" PRIu64 "-%" PRIu64, exchange->first, exchange->end - 1))
        return false;

    /* A web server's ETag may be weak, or that of the host that it redirects to. There the reply's is compared. */
    if (version && version[0] == VERSION_ETAG && kind != SITE_WEB &&
        !http_add_header(headers, "If-Match", "\"%s\"", version + 1))
        return false;
    if (exchange->body.size && !http_add_header(headers, "Content-Type", "application/octet-stream"))
        return false;

    /* Unless gzip is accepted, GCS inflates an object that was stored with that encoding, and ignores the range. */
    return http_add_header(headers, "Accept-Encoding", kind == SITE_GCS && !exchange->query ? "gzip" : "identity");
}

/* Credentials go only to the URL that the site itself makes, and a web user only to the site's own host. */
static int send_request(struct attempt *attempt)
{
    const struct exchange *exchange = attempt->exchange;
    struct site *site = attempt->site;
    site_get_region(site, attempt->region);
    free(attempt->url);
    attempt->url = attempt->redirect
                       ? strdup(attempt->redirect)
                       : site_url(site, attempt->region, site_key_of(site, exchange->path), exchange->query);
    attempt->credentials_origin = NULL;

    struct buffer headers = {0};
    int code = attempt->url && add_plain_headers(exchange, &headers) ? TFRD_OK : error_memory(attempt->error);
    if (!code && site->kind != SITE_WEB && !attempt->redirect)
        code = authorise(attempt, &headers);
    if (!code) {
        struct http_request request = {.method = exchange->method,
                                       .url = attempt->url,
                                       .headers = {headers.data, headers.size},
                                       .body = exchange->body,
                                       .user = url_has_same_origin(attempt->url, site->name) ? site->user : NULL,
                                       .settings = settings_of(&site->settings),
                                       .stall_ms = (unsigned)site->stall_ms << MIN(exchange->failures / 2, 2),
                                       .cancel = exchange->cancel};
        traffic.requests++;
        code = http_start(&attempt->transfer, &request, attempt->error);
    }
    settings_deinit(&headers);
    return code;
}

/* Only the code is kept, since the rest of such a body may quote the request's token. */
static void read_refusal(struct attempt *attempt)
{
    struct buffer body = {0};
    http_read_all(attempt->transfer, MAX_ERROR_BODY, &body, attempt->error);
    xml_find((struct bytes){body.data, body.size}, "Code", attempt->refusal, sizeof attempt->refusal);
    xml_find((struct bytes){body.data, body.size}, "Region", attempt->named_region, sizeof attempt->named_region);
    settings_deinit(&body);
}

static bool is_refusal(const struct attempt *attempt, const char *code)
{
    return strcmp(attempt->refusal, code) == 0;
}

static bool has_expired(const struct attempt *attempt)
{
    return is_refusal(attempt, "ExpiredToken") || is_refusal(attempt, "TokenRefreshRequired");
}

static bool is_denial(const struct attempt *attempt, unsigned status)
{
    return status == 401 || status == 403 || has_expired(attempt) || is_refusal(attempt, "InvalidToken") ||
           is_refusal(attempt, "InvalidTokenId") || is_refusal(attempt, "AuthorizationHeaderMalformed");
}

static bool is_allowed_to_service(const struct site *site, const char *url)
{
    struct bytes settings = settings_of(&site->settings);
    if (!settings_is_on(settings, SETTING_IS_SERVICE, false))
        return true;
    char *path = strndup(url, strcspn(url, "?#"));
    bool is_allowed = false;
    const char *root = path && !url_may_climb(path) ? settings_next(settings, SETTING_ALLOWED_URL, NULL) : NULL;
    for (; root && !is_allowed; root = settings_next(settings, SETTING_ALLOWED_URL, root))
        is_allowed = path_is_under(path, (const char *[]){root, NULL});
    free(path);
    return is_allowed;
}

static int follow_redirect(struct attempt *attempt)
{
    free(attempt->redirect);
    attempt->redirect = http_location(attempt->transfer);
    attempt->is_remembered = false;
    struct url_parts parts;
    if (!attempt->redirect || !url_split(attempt->redirect, &parts))
        return error_set(attempt->error, TFRD_ERROR_DATA, "the server redirects, and does not say where to");
    if (strncmp(attempt->url, "https:", 6) == 0 && strncmp(attempt->redirect, "https:", 6) != 0)
        return error_set(attempt->error, TFRD_ERROR_ACCESS,
                         "the server redirects from https to " BYTES_FORMAT "://" BYTES_FORMAT
                         ", where nothing is checked\n  name that URL yourself if you trust the network",
                         BYTES_VALUE(parts.scheme), BYTES_VALUE(parts.host));
    if (!is_allowed_to_service(attempt->site, attempt->redirect))
        return error_set(attempt->error, TFRD_ERROR_ACCESS,
                         "the server redirects to a URL on " BYTES_FORMAT " that is under none of this daemon's roots\n"
                         "  its administrator can add a [root] for it, which need allow nobody",
                         BYTES_VALUE(parts.host));
    return TFRD_OK;
}

static int explain_denial(const struct attempt *attempt, const char *answer)
{
    tfrd_error *error = attempt->error;
    const struct site *site = attempt->site;
    error_write(error, TFRD_ERROR_ACCESS, "access is denied (%s)", answer);
    if (site->kind == SITE_WEB)
        error_append(error, "\n  give a URL that needs no login, or one that is signed and has not expired");
    else if (is_refusal(attempt, "RequestTimeTooSkewed"))
        error_append(error, "\n  set this machine's clock");
    else if (is_refusal(attempt, "InvalidObjectState"))
        error_append(error, "\n  the object is archived: restore it first");
    else if (attempt->credentials_origin)
        error_append(error, " to the credentials from %s\n  see that they are right and current, and may %s%s",
                     attempt->credentials_origin, attempt->exchange->body.size ? "write there" : "list and read it",
                     site->kind == SITE_S3 ? "; for a public bucket, set AWS_NO_SIGN_REQUEST=yes" : "");
    else if (settings_is_on(settings_of(&site->settings), SETTING_IS_SERVICE, false))
        error_append(error, ", and the service has no credentials\n  name them in its credentials_file");
    else if (site->kind == SITE_S3)
        error_append(error, ", and no credentials were found\n"
                            "  set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE");
    else
        error_append(error, ", and no credentials were found\n"
                            "  set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`");
    return TFRD_ERROR_ACCESS;
}

static int explain(struct attempt *attempt, unsigned status)
{
    tfrd_error *error = attempt->error;
    char answer[64];
    snprintf(answer, sizeof answer, "%u%s%s", status, attempt->refusal[0] ? " " : "", attempt->refusal);
    if (http_status_may_pass(status) || is_refusal(attempt, "RequestTimeout"))
        return error_set(error, TFRD_ERROR_UNAVAILABLE, "the server answered %s", answer);
    if (attempt->can_renew && attempt->site->has_answered && (status == 401 || has_expired(attempt)))
        return error_set(error, TFRD_ERROR_UNAVAILABLE, "the token from %s has expired", attempt->credentials_origin);
    if (is_denial(attempt, status))
        return explain_denial(attempt, answer);
    if (is_refusal(attempt, "NoSuchBucket") || is_refusal(attempt, "InvalidBucketName") ||
        (status == 404 && attempt->exchange->query))
        return error_set(error, TFRD_ERROR_NOT_FOUND, "there is no bucket %s\n  check its name%s", attempt->site->name,
                         attempt->site->kind == SITE_S3 ? ", and AWS_ENDPOINT_URL if it is not on AWS" : "");
    attempt->exchange->is_missing_object = status == 404 || status == 410;
    if (attempt->exchange->is_missing_object)
        return error_set(error, TFRD_ERROR_NOT_FOUND, "there is no such file (%s)\n  check its name", answer);
    return error_set(error, TFRD_ERROR_DATA, "the server refused the request (%s)\n  check the URL and the endpoint",
                     answer);
}

/* Looks at a reply that is no answer. Returns TFRD_OK if another request should go at once. */
static int find_detour(struct attempt *attempt)
{
    const struct reply *reply = http_reply(attempt->transfer);
    unsigned status = reply->status;
    read_refusal(attempt);
    const char *region = reply->region[0] ? reply->region : attempt->named_region;
    if (attempt->site->kind == SITE_S3 && status < 500 && !attempt->redirect && strcmp(region, attempt->region) != 0 &&
        site_set_region(attempt->site, region))
        return TFRD_OK;
    if (status >= 301 && status <= 308 && status != 304 && !attempt->exchange->body.size)
        return follow_redirect(attempt);
    if (attempt->is_remembered) {
        free(attempt->redirect);
        attempt->redirect = NULL;
        attempt->is_remembered = false;
        return TFRD_OK;
    }
    if (attempt->site->kind != SITE_WEB && is_denial(attempt, status) && !attempt->has_replaced_credentials) {
        attempt->has_replaced_credentials = true;
        if (site_replace_credentials(attempt->site, attempt->serial, attempt->exchange->cancel))
            return TFRD_OK;
    }
    return explain(attempt, status);
}

static int run_attempt(struct attempt *attempt, uint64_t *retry_after_seconds)
{
    for (unsigned detours = 0; detours <= MAX_DETOURS; detours++) {
        int code = send_request(attempt);
        if (code)
            return code;
        const struct reply *reply = http_reply(attempt->transfer);
        if (reply->status / 100 == 2 || reply->status == 412 || reply->status == 416)
            return TFRD_OK;
        if (reply->retry_after_seconds != REPLY_UNKNOWN)
            *retry_after_seconds = reply->retry_after_seconds;
        if (http_status_may_pass(reply->status))
            attempt->site->has_answered = true;
        code = find_detour(attempt);
        http_end(attempt->transfer);
        attempt->transfer = NULL;
        if (code)
            return code;
    }
    return error_set(attempt->error, TFRD_ERROR_DATA, "the server redirects more than %d times\n  check the URL",
                     MAX_DETOURS);
}

static int try_once(struct exchange *exchange, struct http_transfer **transfer, uint64_t *retry_after_seconds,
                    tfrd_error *error)
{
    struct site *site = exchange->site;
    struct attempt attempt = {.exchange = exchange, .site = site, .error = error};
    bool remembers = site->kind == SITE_WEB && !exchange->method;
    if (remembers)
        attempt.redirect = site_find_redirect(site, exchange->path);
    attempt.is_remembered = attempt.redirect != NULL;
    int code = run_attempt(&attempt, retry_after_seconds);
    if (remembers && (code || !attempt.is_remembered))
        site_note_redirect(site, exchange->path, code ? NULL : attempt.redirect);
    if (!code)
        site->has_answered = true;
    *transfer = attempt.transfer;
    free(attempt.redirect);
    free(attempt.url);
    return code;
}

static bool is_cancelled(const struct exchange *exchange)
{
    return exchange->cancel && *exchange->cancel;
}

/* Somewhere in the upper half of a span that doubles, so that many readers do not come back together. */
static uint64_t choose_pause_ms(unsigned failures)
{
    uint64_t longest = MIN((uint64_t)FIRST_PAUSE_MS << MIN(failures, 16), LONGEST_PAUSE_MS);
    uint32_t chance = 0;
    if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) < 0)
        chance = (uint32_t)http_now_ms();
    return longest / 2 + chance % (longest / 2);
}

static int back_off(struct exchange *exchange, uint64_t retry_after_seconds, tfrd_error *error)
{
    if (error->code != TFRD_ERROR_UNAVAILABLE || is_cancelled(exchange))
        return error->code;
    const struct site *site = exchange->site;
    uint64_t now_ms = http_now_ms();
    if (exchange->failures == 0)
        exchange->first_failure_ms = now_ms;
    uint64_t patience_ms = site->has_answered ? site->retry_ms : MIN(site->retry_ms, UNANSWERED_MS);
    uint64_t last_ms = exchange->first_failure_ms + patience_ms;
    if (now_ms >= last_ms) {
        error_append(error, "\n  gave up after %u tries in %g seconds; check the network, the proxy and %s",
                     exchange->failures + 1, (double)patience_ms / 1000,
                     site->has_answered ? "the server, or raise TFRD_RETRY_SECONDS" : "the host's or endpoint's name");
        return error->code;
    }
    uint64_t pause_ms =
        choose_pause_ms(exchange->failures) + 1000 * MIN(retry_after_seconds, LONGEST_RETRY_AFTER_SECONDS);
    uint64_t end_ms = MIN(now_ms + pause_ms, last_ms);
    exchange->failures++;
    traffic.retries++;
    for (; now_ms < end_ms && !is_cancelled(exchange); now_ms = http_now_ms())
        usleep((useconds_t)(1000 * MIN(end_ms - now_ms, 100)));
    return TFRD_OK;
}

int exchange_back_off(struct exchange *exchange, tfrd_error *error)
{
    return back_off(exchange, 0, error);
}

int exchange_start(struct exchange *exchange, struct http_transfer **transfer, tfrd_error *error)
{
    for (;;) {
        uint64_t retry_after_seconds = 0;
        if (try_once(exchange, transfer, &retry_after_seconds, error) == TFRD_OK)
            return TFRD_OK;
        int code = back_off(exchange, retry_after_seconds, error);
        if (code)
            return code;
    }
}

int exchange_fetch(struct exchange *exchange, size_t limit, struct buffer *body, tfrd_error *error)
{
    for (;;) {
        struct http_transfer *transfer;
        int code = exchange_start(exchange, &transfer, error);
        if (code)
            return code;
        unsigned status = http_reply(transfer)->status;
        body->size = 0;
        if (status / 100 == 2)
            code = http_read_all(transfer, limit, body, error);
        else
            code = error_set(error, TFRD_ERROR_DATA, "the server refused the request (%u)", status);
        http_end(transfer);
        if (!code || exchange_back_off(exchange, error))
            return code;
    }
}
