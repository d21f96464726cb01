#include "storage/remote/reply.h"

#include <strings.h>

void reply_init(struct reply *reply)
{
    reply->status = 0;
    reply->is_whole = false;
    reply->length = reply->first = reply->total = reply->retry_after_seconds = REPLY_UNKNOWN;
    reply->etag[0] = reply->generation[0] = reply->modified[0] = reply->region[0] = reply->location[0] = '\0';
}

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static struct bytes after(struct bytes text, size_t size)
{
    return (struct bytes){text.data + size, text.size - size};
}

static struct bytes trimmed(struct bytes text)
{
    while (text.size && is_blank(text.data[0]))
        text = after(text, 1);
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* If the text starts so, in any case, leaves the rest of it. */
static bool take_start(struct bytes *text, const char *start)
{
    size_t size = strlen(start);
    if (text->size < size || strncasecmp((const char *)text->data, start, size) != 0)
        return false;
    *text = trimmed(after(*text, size));
    return true;
}

/* Gives what lies before the first `separator`, or all, and leaves what follows it. */
static struct bytes take_until(struct bytes *text, char separator)
{
    const uint8_t *found = text->size ? memchr(text->data, separator, text->size) : NULL;
    struct bytes before = {text->data, found ? (size_t)(found - text->data) : text->size};
    *text = after(*text, before.size + (found != NULL));
    return before;
}

bool reply_parse_number(struct bytes text, uint64_t *number)
{
    if (text.size == 0 || text.size > 18)
        return false;
    uint64_t value = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        value = value * 10 + (text.data[i] - '0');
    }
    *number = value;
    return true;
}

void reply_copy_text(char *to, size_t room, struct bytes text)
{
    to[0] = '\0';
    if (text.size == 0 || text.size >= room)
        return;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < ' ' || text.data[i] > '~')
            return;
    }
    memcpy(to, text.data, text.size);
    to[text.size] = '\0';
}

void version_make(char version[VERSION_SIZE], char kind, struct bytes text)
{
    if (kind == VERSION_ETAG)
        take_start(&text, "W/");
    if (text.size >= 2 && text.data[0] == '"' && text.data[text.size - 1] == '"')
        text = (struct bytes){text.data + 1, text.size - 2};
    reply_copy_text(version + 1, VERSION_SIZE - 1, text);
    version[0] = version[1] ? kind : '\0';
}

static void read_status(struct reply *reply, struct bytes line)
{
    reply_init(reply);
    take_until(&line, ' ');
    uint64_t status;
    if (reply_parse_number(take_until(&line, ' '), &status) && status < 1000)
        reply->status = (unsigned)status;
}

/* "bytes FIRST-LAST/TOTAL", where a star may stand for the range or the total. */
static void read_range(struct reply *reply, struct bytes value)
{
    if (!take_start(&value, "bytes"))
        return;
    struct bytes range = take_until(&value, '/');
    reply_parse_number(take_until(&range, '-'), &reply->first);
    reply_parse_number(value, &reply->total);
}

void reply_add_line(struct reply *reply, struct bytes line)
{
    line = trimmed(line);
    if (line.size == 0)
        reply->is_whole = reply->status >= 200;
    else if (reply->is_whole)
        return; /* a trailer */
    else if (take_start(&line, "HTTP/"))
        read_status(reply, line);
    else if (take_start(&line, "content-length:"))
        reply_parse_number(line, &reply->length);
    else if (take_start(&line, "content-range:"))
        read_range(reply, line);
    else if (take_start(&line, "retry-after:"))
        reply_parse_number(line, &reply->retry_after_seconds);
    else if (take_start(&line, "etag:"))
        version_make(reply->etag, VERSION_ETAG, line);
    else if (take_start(&line, "x-goog-generation:"))
        version_make(reply->generation, VERSION_GENERATION, line);
    else if (take_start(&line, "last-modified:"))
        version_make(reply->modified, VERSION_TIME, line);
    else if (take_start(&line, "x-amz-bucket-region:"))
        reply_copy_text(reply->region, sizeof reply->region, line);
    else if (take_start(&line, "location:"))
        reply_copy_text(reply->location, sizeof reply->location, line);
}

const char *reply_version(const struct reply *reply)
{
    if (reply->etag[0])
        return reply->etag;
    return reply->generation[0] ? reply->generation : reply->modified;
}

bool reply_agrees_with(const struct reply *reply, const char *version)
{
    const char *given[] = {reply->etag, reply->generation, reply->modified};
    for (size_t i = 0; version && version[0] && i < sizeof given / sizeof *given; i++) {
        if (given[i][0] == version[0])
            return strcmp(given[i], version) == 0;
    }
    return true;
}
