#include "storage/remote/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/macro.h"
#include "storage/remote/xml.h"

#define MAX_FILE MiB
#define STALL_MS 10000
#define FIRST_METADATA_STALL_MS 1000
#define ABSENCE_MS 60000 /* for which a metadata server that did not answer is not asked again */

static void find_error_code(const struct buffer *body, char *code, size_t room)
{
    xml_find((struct bytes){body->data, body->size}, "Code", code, room);
    json_t *object = code[0] || !body->size ? NULL : json_loadb((const char *)body->data, body->size, 0, NULL);
    if (object)
        credentials_take(object, "error", code, room);
    json_decref(object);
}

static int judge(unsigned status, const struct buffer *body, const char *who, tfrd_error *error)
{
    if (status == 200)
        return TFRD_OK;
    char code[48];
    find_error_code(body, code, sizeof code);
    if (http_status_may_pass(status))
        return error_set(error, TFRD_ERROR_UNAVAILABLE, "%s answered %u %s", who, status, code);
    return error_set(error, TFRD_ERROR_ACCESS,
                     "%s gave no credentials: it answered %u %s\n  log in again, or see to the role's trust policy",
                     who, status, code);
}

int credentials_ask(const struct credentials_request *request, struct http_request http, const char *who,
                    struct buffer *body, tfrd_error *error)
{
    http.settings = request->settings;
    http.cancel = request->cancel;
    http.stall_ms = STALL_MS;
    unsigned status;
    int code = http_fetch(&http, &status, body, error);
    if (code)
        error_prepend(error, "cannot get credentials from %s: ", who);
    return code ? code : judge(status, body, who, error);
}

int credentials_ask_metadata(const struct credentials_request *request, struct http_request http, const char *who,
                             bool *is_there, struct buffer *body, tfrd_error *error)
{
    /* A URL's hash and a time, for each of a few servers. A race between threads costs only a question. */
    static struct {
        atomic_uint_least64_t url, until_ms;
    } absent[8];
    uint64_t url = XXH3_64bits(http.url, strlen(http.url));
    size_t place = url % ARRAY_SIZE(absent);
    *is_there = false;
    if (!request->is_renewal && absent[place].url == url && http_now_ms() < absent[place].until_ms)
        return TFRD_OK;

    http.cancel = request->cancel;
    http.is_direct = true;
    http.stall_ms = request->is_renewal ? STALL_MS : FIRST_METADATA_STALL_MS;
    uint64_t start_ms = http_now_ms();
    unsigned status;
    int code = http_fetch(&http, &status, body, error);
    if (code && (request->is_renewal || (request->cancel && *request->cancel))) {
        error_prepend(error, "cannot get credentials from %s: ", who);
        return code;
    }
    if (code && http_now_ms() - start_ms >= FIRST_METADATA_STALL_MS) {
        absent[place].url = url;
        absent[place].until_ms = http_now_ms() + ABSENCE_MS;
    }
    if (code)
        return TFRD_OK;
    *is_there = status == 200;
    return request->is_renewal || http_status_may_pass(status) ? judge(status, body, who, error) : TFRD_OK;
}

int credentials_read_file(const char *path, struct buffer *text, tfrd_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return error_system(error, errno, "cannot read credentials from %s", path);
    ssize_t size = buffer_reserve(text, MAX_FILE + 1) ? io_read(fd, text->data, MAX_FILE) : -1;
    int code = size < 0 ? error_system(error, errno, "cannot read credentials from %s", path) : TFRD_OK;
    close(fd);
    if (!code) {
        text->size = (size_t)size;
        text->data[size] = '\0';
    }
    return code;
}

bool credentials_take(const json_t *object, const char *name, char *to, size_t room)
{
    const char *text = json_string_value(json_object_get(object, name));
    reply_copy_text(to, room, bytes_of(text ? text : ""));
    return to[0] != '\0';
}

time_t credentials_parse_time(const char *text)
{
    struct tm time = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &time);
    if (!rest)
        return 0;
    rest += strspn(rest, ".0123456789");
    struct tm zone = {0};
    if (*rest && !strptime(rest, "%z", &zone))
        return 0;
    return timegm(&time) - zone.tm_gmtoff;
}
