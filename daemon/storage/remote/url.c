#include "storage/remote/url.h"

#include <strings.h>

static struct bytes span(const char *start, size_t size)
{
    return (struct bytes){(const uint8_t *)start, size};
}

bool url_split(const char *url, struct url_parts *parts)
{
    const char *separator = strstr(url, "://");
    if (!separator || separator == url)
        return false;
    const char *host = separator + 3;
    const char *path = host + strcspn(host, "/?#");
    const char *query = path + strcspn(path, "?#");
    *parts = (struct url_parts){.scheme = span(url, (size_t)(separator - url)),
                                .user = span(host, 0),
                                .path = span(path, (size_t)(query - path)),
                                .query = span(query, 0)};
    if (*query == '?')
        parts->query = span(query + 1, strcspn(query + 1, "#"));
    const char *at = memrchr(host, '@', (size_t)(path - host));
    if (at) {
        parts->user = span(host, (size_t)(at - host));
        host = at + 1;
    }
    parts->host = span(host, (size_t)(path - host));
    return parts->host.size > 0;
}

static bool equals_in_any_case(struct bytes left, struct bytes right)
{
    return left.size == right.size && strncasecmp((const char *)left.data, (const char *)right.data, left.size) == 0;
}

bool url_has_same_origin(const char *left, const char *right)
{
    struct url_parts a, b;
    return url_split(left, &a) && url_split(right, &b) && equals_in_any_case(a.scheme, b.scheme) &&
           equals_in_any_case(a.host, b.host);
}

static bool is_unreserved(uint8_t byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || (byte >= '0' && byte <= '9') ||
           byte == '-' || byte == '.' || byte == '_' || byte == '~';
}

bool url_append_encoded(struct buffer *url, struct bytes text, const char *kept)
{
    static const char digits[] = "0123456789ABCDEF";
    if (!buffer_reserve(url, 3 * text.size + 1))
        return false;
    uint8_t *out = url->data + url->size;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (is_unreserved(byte) || (byte && strchr(kept, byte))) {
            *out++ = byte;
        } else {
            *out++ = '%';
            *out++ = (uint8_t)digits[byte >> 4];
            *out++ = (uint8_t)digits[byte & 15];
        }
    }
    *out = '\0';
    url->size = (size_t)(out - url->data);
    return true;
}

static int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    if ((digit | 0x20) >= 'a' && (digit | 0x20) <= 'f')
        return (digit | 0x20) - 'a' + 10;
    return -1;
}

/* The byte that the escape at `text` stands for, or -1 if there is none. */
static int escaped_byte(const char *text)
{
    if (text[0] != '%' || hex_value(text[1]) < 0 || hex_value(text[2]) < 0)
        return -1;
    return hex_value(text[1]) * 16 + hex_value(text[2]);
}

bool url_decode(char *text)
{
    char *out = text;
    while (*text) {
        if (*text != '%') {
            *out++ = *text == '+' ? ' ' : *text;
            text++;
            continue;
        }
        int byte = escaped_byte(text);
        if (byte <= 0)
            return false;
        *out++ = (char)byte;
        text += 3;
    }
    *out = '\0';
    return true;
}

bool url_may_climb(const char *url)
{
    size_t dots = 0;
    bool has_other = false; /* in this part */
    for (const char *at = url;; at++) {
        int byte = escaped_byte(at);
        if (byte == '%' || byte == 0)
            return true; /* a server that decodes twice, or that stops there */
        if (byte < 0)
            byte = (unsigned char)*at;
        else
            at += 2;
        if (byte == '.') {
            dots++;
        } else if (byte != '\0' && !strchr("/\\;?#", byte)) {
            has_other = true;
        } else if (!has_other && (dots == 1 || dots == 2)) {
            return true;
        } else if (byte == '\0') {
            return false;
        } else {
            dots = 0;
            has_other = false;
        }
    }
}
