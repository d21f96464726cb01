#include "storage/remote/http.h"

#include <assert.h>
#include <curl/curl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <xxhash.h>

#include "base/macro.h"
#include "storage/remote/trust.h"
#include "storage/remote/url.h"
#include "storage/settings.h"

#define RECEIVE_BYTES (64 * KiB)
#define MAX_UNREAD (32 * MiB) /* libcurl hands over up to 100 times RECEIVE_BYTES in one turn */
#define MAX_SHORT_BODY MiB
#define MAX_IDLE 256
#define CANCEL_CHECK_MS 100

/* Each has a multi handle of its own, which keeps one connection open from request to request. */
struct http_transfer {
    CURLM *multi;
    CURL *easy;
    uint64_t origin; /* a hash of the scheme, the host and the trust that it is for */
    struct trust trust;
    struct curl_slist *headers;

    const atomic_bool *cancel;
    unsigned stall_ms;
    uint64_t moved; /* grows with every sign of life */
    bool is_done;
    CURLcode result;
    char failure[CURL_ERROR_SIZE];
    struct reply reply;

    uint8_t *wanted; /* where the body goes while a read waits */
    size_t wanted_size;
    struct buffer unread; /* what came beyond that */
    size_t unread_at;
    bool is_paused;
};

static struct {
    pthread_once_t once;
    pthread_mutex_t lock;
    struct http_transfer *idle[MAX_IDLE]; /* the latest last */
    size_t idle_count;
} shared = {.once = PTHREAD_ONCE_INIT, .lock = PTHREAD_MUTEX_INITIALIZER};

uint64_t http_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void start_library(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    trust_start();
}

static void transfer_free(struct http_transfer *transfer)
{
    if (!transfer)
        return;
    curl_easy_cleanup(transfer->easy);
    curl_multi_cleanup(transfer->multi);
    free(transfer);
}

/* The lock is held. */
static struct http_transfer *remove_idle(size_t place)
{
    struct http_transfer *transfer = shared.idle[place];
    shared.idle_count--;
    memmove(&shared.idle[place], &shared.idle[place + 1], (shared.idle_count - place) * sizeof(void *));
    return transfer;
}

static struct http_transfer *take_transfer(const char *url, const struct trust *trust)
{
    struct url_parts parts;
    size_t origin_size = url_split(url, &parts) ? (size_t)((const char *)parts.path.data - url) : 0;
    uint64_t origin = XXH3_64bits_withSeed(url, origin_size, trust_hash(trust));
    struct http_transfer *transfer = NULL;
    pthread_mutex_lock(&shared.lock);
    for (size_t i = shared.idle_count; !transfer && i > 0; i--) {
        if (shared.idle[i - 1]->origin == origin)
            transfer = remove_idle(i - 1);
    }
    pthread_mutex_unlock(&shared.lock);
    if (transfer)
        return transfer;

    transfer = calloc(1, sizeof *transfer);
    if (!transfer)
        return NULL;
    transfer->origin = origin;
    transfer->multi = curl_multi_init();
    transfer->easy = curl_easy_init();
    if (transfer->multi && transfer->easy)
        return transfer;
    transfer_free(transfer);
    return NULL;
}

void http_close_idle_connections(void)
{
    pthread_mutex_lock(&shared.lock);
    while (shared.idle_count)
        transfer_free(remove_idle(shared.idle_count - 1));
    pthread_mutex_unlock(&shared.lock);
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    struct http_transfer *transfer = context;
    assert(one == 1);
    reply_add_line(&transfer->reply, (struct bytes){(const uint8_t *)line, size});
    return size;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    struct http_transfer *transfer = context;
    assert(one == 1);
    /* A range waits in the socket for the next read, or else most of it would be copied twice. */
    if (transfer->wanted_size == 0 && transfer->reply.status == 206) {
        transfer->is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    size_t taken = MIN(size, transfer->wanted_size);
    if (taken) {
        memcpy(transfer->wanted, data, taken);
        transfer->wanted += taken;
        transfer->wanted_size -= taken;
    }
    if (taken < size &&
        (transfer->unread.size > MAX_UNREAD || !buffer_append(&transfer->unread, data + taken, size - taken)))
        return 0;
    return size;
}

static const char *first_setting(struct bytes settings, const char *const *names)
{
    for (; *names; names++) {
        const char *value = settings_get(settings, *names);
        if (value)
            return value;
    }
    return "";
}

/* Both are always set, so that libcurl does not look in the daemon's own environment. */
static void set_proxy(CURL *easy, const struct http_request *request)
{
    static const char *const secure[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", NULL};
    static const char *const plain[] = {"http_proxy", "all_proxy", "ALL_PROXY", NULL};
    static const char *const exceptions[] = {"no_proxy", "NO_PROXY", NULL};
    const char *proxy = first_setting(request->settings, strncmp(request->url, "https:", 6) == 0 ? secure : plain);
    curl_easy_setopt(easy, CURLOPT_PROXY, request->is_direct ? "" : proxy);
    curl_easy_setopt(easy, CURLOPT_NOPROXY, first_setting(request->settings, exceptions));
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
}

static bool set_headers(struct http_transfer *transfer, struct bytes headers)
{
    transfer->headers = curl_slist_append(NULL, "Expect:");
    bool is_set = transfer->headers != NULL;
    for (size_t at = 0; is_set && at < headers.size; at += strlen((const char *)headers.data + at) + 1)
        is_set = curl_slist_append(transfer->headers, (const char *)headers.data + at) != NULL;
    curl_easy_setopt(transfer->easy, CURLOPT_HTTPHEADER, transfer->headers);
    return is_set;
}

static void set_method(CURL *easy, const struct http_request *request)
{
    if (!request->method)
        return;
    if (strcmp(request->method, "HEAD") == 0) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
        return;
    }
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    if (strcmp(request->method, "DELETE") != 0) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body.size ? (const char *)request->body.data : "");
    }
}

static bool prepare(struct http_transfer *transfer, const struct http_request *request)
{
    CURL *easy = transfer->easy;
    transfer->cancel = request->cancel;
    transfer->stall_ms = request->stall_ms;
    transfer->moved = 0;
    transfer->is_done = false;
    transfer->is_paused = false;
    transfer->result = CURLE_OK;
    transfer->failure[0] = '\0';
    reply_init(&transfer->reply);

    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "tfrd/" TFRD_BUILD_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* speed comes from many connections */
    curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_BYTES);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->failure);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    if (request->user)
        curl_easy_setopt(easy, CURLOPT_USERPWD, request->user);
    set_method(easy, request);
    set_proxy(easy, request);
    trust_apply(&transfer->trust, easy);
    return set_headers(transfer, request->headers) && curl_multi_add_handle(transfer->multi, easy) == CURLM_OK;
}

static int explain(const struct http_transfer *transfer, tfrd_error *error)
{
    const char *text = transfer->failure[0] ? transfer->failure : curl_easy_strerror(transfer->result);
    if (strstr(text, "@")) /* libcurl quotes a proxy that it cannot use, password and all */
        text = "the proxy in the environment is malformed, or of a kind that libcurl lacks";
    switch (transfer->result) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return error_set(error, TFRD_ERROR_ACCESS,
                         "the server's certificate cannot be trusted: %s\n"
                         "  if it comes from an authority of your own, name that one's file in SSL_CERT_FILE",
                         text);
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(error, TFRD_ERROR_ACCESS,
                         "no certificates can be read from %s\n"
                         "  SSL_CERT_FILE, CURL_CA_BUNDLE or AWS_CA_BUNDLE must name a file of them in PEM",
                         transfer->trust.file ? transfer->trust.file : "the system's folder");
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
        return error_set(error, TFRD_ERROR_USAGE, "the URL, its endpoint or its proxy is malformed: %s",
                         curl_easy_strerror(transfer->result));
    case CURLE_OUT_OF_MEMORY:
        return error_memory(error);
    default:
        return error_set(error, TFRD_ERROR_UNAVAILABLE, "%s", text);
    }
}

/* Lets libcurl do what it can without waiting, and says whether anything moved. */
static bool advance(struct http_transfer *transfer)
{
    int running = 0, left = 0;
    CURLMcode code = curl_multi_perform(transfer->multi, &running);
    if (code != CURLM_OK || !running) {
        const CURLMsg *message = curl_multi_info_read(transfer->multi, &left);
        transfer->result = message ? message->data.result : CURLE_OUT_OF_MEMORY;
        transfer->is_done = true;
    }
    curl_off_t received = 0, sent = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_SIZE_DOWNLOAD_T, &received);
    curl_easy_getinfo(transfer->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    uint64_t before = transfer->moved;
    transfer->moved = (uint64_t)received + (uint64_t)sent + transfer->reply.is_whole;
    return transfer->moved != before;
}

static bool has_headers(const struct http_transfer *transfer)
{
    return transfer->reply.is_whole;
}

static bool has_filled_read(const struct http_transfer *transfer)
{
    return transfer->wanted_size == 0;
}

/* Returns TFRD_OK also when the transfer is done, whether well or badly. */
static int run_until(struct http_transfer *transfer, bool (*is_enough)(const struct http_transfer *), tfrd_error *error)
{
    uint64_t last_moved_ms = http_now_ms();
    while (!transfer->is_done && !is_enough(transfer)) {
        if (transfer->cancel && *transfer->cancel)
            return error_set(error, TFRD_ERROR_UNAVAILABLE, "the request was cancelled");
        curl_multi_wait(transfer->multi, NULL, 0, CANCEL_CHECK_MS, NULL);
        if (advance(transfer))
            last_moved_ms = http_now_ms();
        else if (http_now_ms() - last_moved_ms > transfer->stall_ms)
            return error_set(error, TFRD_ERROR_UNAVAILABLE, "the server sent nothing for %g seconds",
                             transfer->stall_ms / 1000.0);
    }
    return TFRD_OK;
}

bool http_add_header(struct buffer *headers, const char *name, const char *format, ...)
{
    char *value;
    va_list values;
    va_start(values, format);
    int size = vasprintf(&value, format, values);
    va_end(values);
    if (size < 0)
        return false;
    bool is_added = !strpbrk(value, "\r\n") && buffer_printf(headers, "%s: %s", name, value);
    headers->size += is_added; /* takes in the NUL */
    free(value);
    return is_added;
}

int http_start(struct http_transfer **result, const struct http_request *request, tfrd_error *error)
{
    *result = NULL;
    if (strncmp(request->url, "https://", 8) != 0 && strncmp(request->url, "http://", 7) != 0)
        return error_set(error, TFRD_ERROR_USAGE, "an endpoint or a redirect must start with https:// or http://");
    pthread_once(&shared.once, start_library);
    struct trust trust;
    trust_init(&trust, request->settings);
    struct http_transfer *transfer = take_transfer(request->url, &trust);
    if (!transfer) {
        trust_deinit(&trust);
        return error_memory(error);
    }
    transfer->trust = trust;
    int code = prepare(transfer, request) ? run_until(transfer, has_headers, error) : error_memory(error);
    if (!code && !transfer->reply.is_whole)
        code = transfer->result ? explain(transfer, error)
                                : error_set(error, TFRD_ERROR_UNAVAILABLE, "the server's reply was cut short");
    if (code)
        http_end(transfer);
    else
        *result = transfer;
    return code;
}

void http_end(struct http_transfer *transfer)
{
    if (!transfer)
        return;
    curl_multi_remove_handle(transfer->multi, transfer->easy); /* closes the connection if the body is unfinished */
    curl_easy_reset(transfer->easy);
    trust_deinit(&transfer->trust);
    curl_slist_free_all(transfer->headers);
    transfer->headers = NULL;
    buffer_deinit(&transfer->unread);
    transfer->unread_at = 0;

    pthread_mutex_lock(&shared.lock);
    struct http_transfer *oldest = shared.idle_count == MAX_IDLE ? remove_idle(0) : NULL;
    shared.idle[shared.idle_count++] = transfer;
    pthread_mutex_unlock(&shared.lock);
    transfer_free(oldest);
}

const struct reply *http_reply(const struct http_transfer *transfer)
{
    return &transfer->reply;
}

char *http_location(const struct http_transfer *transfer)
{
    const char *here = NULL;
    char *found = NULL;
    CURLU *url = curl_url();
    curl_easy_getinfo(transfer->easy, CURLINFO_EFFECTIVE_URL, &here);
    if (url && here && transfer->reply.location[0] && curl_url_set(url, CURLUPART_URL, here, 0) == CURLUE_OK &&
        curl_url_set(url, CURLUPART_URL, transfer->reply.location, 0) == CURLUE_OK)
        curl_url_get(url, CURLUPART_URL, &found, 0);
    char *location = found ? strdup(found) : NULL;
    curl_free(found);
    curl_url_cleanup(url);
    return location;
}

static size_t take_unread(struct http_transfer *transfer, uint8_t *data, size_t size)
{
    size_t taken = MIN(size, transfer->unread.size - transfer->unread_at);
    if (taken)
        memcpy(data, transfer->unread.data + transfer->unread_at, taken);
    transfer->unread_at += taken;
    if (transfer->unread_at == transfer->unread.size)
        transfer->unread.size = transfer->unread_at = 0;
    return taken;
}

/* libcurl hands over what it has kept. If that is the body's end, the turn after it frees the connection. */
static void resume(struct http_transfer *transfer)
{
    transfer->is_paused = false;
    curl_easy_pause(transfer->easy, CURLPAUSE_CONT);
    advance(transfer);
}

ssize_t http_read(struct http_transfer *transfer, void *data, size_t size, tfrd_error *error)
{
    assert(size > 0);
    size_t taken = take_unread(transfer, data, size);
    transfer->wanted = (uint8_t *)data + taken;
    transfer->wanted_size = size - taken;
    if (transfer->is_paused && !transfer->is_done && transfer->wanted_size)
        resume(transfer);
    int code = run_until(transfer, has_filled_read, error);
    size_t got = size - transfer->wanted_size;
    transfer->wanted_size = 0;
    if (code && !transfer->is_done) {
        transfer->is_done = true; /* so that the next read fails at once */
        transfer->result = CURLE_OPERATION_TIMEDOUT;
        snprintf(transfer->failure, sizeof transfer->failure, "%.200s", error->message);
    }
    if (got > 0 || transfer->result == CURLE_OK)
        return (ssize_t)got;
    explain(transfer, error);
    return -1;
}

int http_read_all(struct http_transfer *transfer, size_t limit, struct buffer *body, tfrd_error *error)
{
    for (size_t start = body->size; body->size - start <= limit;) {
        if (!buffer_reserve(body, 16 * KiB + 1))
            return error_memory(error);
        ssize_t got = http_read(transfer, body->data + body->size, 16 * KiB, error);
        body->size += (size_t)MAX(got, 0);
        body->data[body->size] = '\0';
        if (got <= 0)
            return got < 0 ? error->code : TFRD_OK;
    }
    return error_set(error, TFRD_ERROR_DATA,
                     "the server's reply is longer than the %zu bytes that such a reply may have", limit);
}

int http_fetch(const struct http_request *request, unsigned *status, struct buffer *body, tfrd_error *error)
{
    struct http_transfer *transfer;
    int code = http_start(&transfer, request, error);
    if (code)
        return code;
    *status = transfer->reply.status;
    code = http_read_all(transfer, MAX_SHORT_BODY, body, error);
    http_end(transfer);
    return code;
}

bool http_status_may_pass(unsigned status)
{
    return status == 408 || status == 429 || (status >= 500 && status != 501);
}
