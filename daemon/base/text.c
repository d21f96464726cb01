#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"

#define NO_BREAK_SPACE "\xc2\xa0"

const char *text_detect(struct bytes start, size_t *mark_size)
{
    static const struct {
        const char *mark;
        size_t size;
        const char *encoding;
    } marks[] = {
        {"\xef\xbb\xbf", 3, NULL},   {"\xff\xfe\0\0", 4, "UTF-32LE"}, {"\0\0\xfe\xff", 4, "UTF-32BE"},
        {"\xff\xfe", 2, "UTF-16LE"}, {"\xfe\xff", 2, "UTF-16BE"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
        if (start.size >= marks[i].size && memcmp(start.data, marks[i].mark, marks[i].size) == 0) {
            *mark_size = marks[i].size;
            return marks[i].encoding;
        }
    }
    *mark_size = 0;
    const uint8_t *data = start.data;
    if (start.size >= 4 && data[0] && !data[1] && data[2] && !data[3])
        return "UTF-16LE";
    if (start.size >= 4 && !data[0] && data[1] && !data[2] && data[3])
        return "UTF-16BE";
    return NULL;
}

size_t text_convert(struct buffer *text, iconv_t converter, struct bytes stored)
{
    if (!buffer_reserve(text, 4 * stored.size + 1))
        return SIZE_MAX;
    char *in = (char *)stored.data;
    char *out = (char *)text->data + text->size;
    size_t left = stored.size;
    size_t room = text->capacity - text->size;
    iconv(converter, &in, &left, &out, &room);
    text->size = text->capacity - room;
    return stored.size - left;
}

static int decode_file(struct buffer *text, struct bytes stored, const char *path, tfrd_error *error)
{
    size_t mark_size;
    const char *encoding = text_detect(stored, &mark_size);
    struct bytes body = {stored.data + mark_size, stored.size - mark_size};
    if (!encoding)
        return buffer_append(text, body.data, body.size) ? TFRD_OK : error_memory(error);

    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return error_system(error, errno, "cannot read %s as %s", path, encoding);
    size_t used = text_convert(text, converter, body);
    iconv_close(converter);
    if (used == SIZE_MAX)
        return error_memory(error);
    if (used < body.size)
        return error_data(error, path, -1, -1, "this starts as %s, but does not go on so\n  save it as UTF-8",
                          encoding);
    return TFRD_OK;
}

int text_load(struct buffer *text, const char *path, size_t limit, tfrd_error *error)
{
    struct buffer stored = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = -1;
    if (fd >= 0 && buffer_reserve(&stored, limit + 1))
        size = io_read(fd, stored.data, limit + 1);

    int code;
    if (size < 0)
        code = error_system(error, errno, "cannot read %s", path);
    else if ((size_t)size > limit)
        code = error_set(error, TFRD_ERROR_LIMIT, "%s is larger than %zu bytes\n  is it the right file?", path, limit);
    else
        code = decode_file(text, (struct bytes){stored.data, (size_t)size}, path, error);
    if (!code && !buffer_printf(text, "%s", ""))
        code = error_memory(error);
    if (fd >= 0)
        close(fd);
    buffer_deinit(&stored);
    return code;
}

char *text_next_line(char **rest)
{
    char *line = *rest;
    if (!*line)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    *end = '\0';
    return line;
}

void text_cut_comment(char *line)
{
    bool is_quoted = false;
    for (char *at = line; *at; at++) {
        bool starts_word = at == line || strchr(" \t", at[-1]);
        if (!is_quoted && starts_word && strchr("#;", *at)) {
            *at = '\0';
            return;
        }
        if (*at == '\\' && is_quoted && at[1])
            at++;
        else if (*at == '"')
            is_quoted = !is_quoted;
    }
}

bool text_starts_with(struct bytes text, const char *start)
{
    size_t size = strlen(start);
    return text.size >= size && memcmp(text.data, start, size) == 0;
}

bool text_ends_with(struct bytes text, const char *end)
{
    size_t size = strlen(end);
    return text.size >= size && memcmp(text.data + text.size - size, end, size) == 0;
}

struct bytes text_trimmed(struct bytes text)
{
    for (;;) {
        if (text_starts_with(text, " ") || text_starts_with(text, "\t"))
            text = (struct bytes){text.data + 1, text.size - 1};
        else if (text_starts_with(text, NO_BREAK_SPACE))
            text = (struct bytes){text.data + 2, text.size - 2};
        else if (text_ends_with(text, " ") || text_ends_with(text, "\t"))
            text.size -= 1;
        else if (text_ends_with(text, NO_BREAK_SPACE))
            text.size -= 2;
        else
            return text;
    }
}

char *text_trim(char *text)
{
    struct bytes kept = text_trimmed(bytes_of(text));
    char *start = text + (kept.data - (const uint8_t *)text);
    start[kept.size] = '\0';
    return start;
}

static bool is_listed(struct bytes text, const char *list, int compare(const char *, const char *, size_t))
{
    while (*list) {
        const char *end = strchrnul(list, ',');
        if (text.size && (size_t)(end - list) == text.size && compare(list, (const char *)text.data, text.size) == 0)
            return true;
        list = *end ? end + 1 : end;
    }
    return false;
}

bool text_is_listed(struct bytes text, const char *list)
{
    return is_listed(text, list, strncmp);
}

bool text_is_listed_in_any_case(struct bytes text, const char *list)
{
    return is_listed(text, list, strncasecmp);
}
