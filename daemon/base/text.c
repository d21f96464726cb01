#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"

enum encoding text_detect(struct bytes start, size_t *mark_size)
{
    const uint8_t *data = start.data;
    *mark_size = start.size >= 3 && memcmp(data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (start.size >= 2 && ((data[0] == 0xff && data[1] == 0xfe) || (data[0] == 0xfe && data[1] == 0xff))) {
        *mark_size = 2;
        return data[0] == 0xff ? ENCODING_UTF16_LITTLE : ENCODING_UTF16_BIG;
    }
    if (start.size >= 4 && data[0] && !data[1] && data[2] && !data[3])
        return ENCODING_UTF16_LITTLE;
    return start.size >= 4 && !data[0] && data[1] && !data[2] && data[3] ? ENCODING_UTF16_BIG : ENCODING_UTF8;
}

static uint32_t unit_at(const uint8_t *at, enum encoding encoding)
{
    return encoding == ENCODING_UTF16_LITTLE ? at[0] | (uint32_t)at[1] << 8 : at[1] | (uint32_t)at[0] << 8;
}

size_t text_append_utf16(struct buffer *text, struct bytes utf16, enum encoding encoding)
{
    if (!buffer_reserve(text, 2 * utf16.size))
        return SIZE_MAX;
    size_t at = 0;
    for (; at + 2 <= utf16.size; at += 2) {
        uint32_t code = unit_at(utf16.data + at, encoding);
        if (code >> 10 == 0xd800 >> 10) {
            if (at + 4 > utf16.size)
                break;
            uint32_t low = unit_at(utf16.data + at + 2, encoding);
            if (low >> 10 == 0xdc00 >> 10) {
                code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
                at += 2;
            }
        }
        code = code >> 11 == 0xd800 >> 11 ? 0xfffd : code;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        text->data[text->size++] = (uint8_t)(more ? 0xff80 >> more | code >> 6 * more : code);
        while (more--)
            text->data[text->size++] = 0x80 | (code >> 6 * more & 0x3f);
    }
    return at;
}

int text_load(struct buffer *text, const char *path, size_t limit, tfrd_error *error)
{
    struct buffer raw = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd >= 0 && buffer_reserve(&raw, limit + 1) ? io_read(fd, raw.data, limit + 1) : -1;
    int code = TFRD_OK;
    if (size < 0) {
        code = error_system(error, errno, "cannot read %s", path);
    } else if ((size_t)size > limit) {
        code = error_set(error, TFRD_ERROR_LIMIT, "%s is larger than %zu bytes\n  is it the right file?", path, limit);
    } else {
        size_t mark;
        enum encoding encoding = text_detect((struct bytes){raw.data, (size_t)size}, &mark);
        struct bytes body = {raw.data + mark, (size_t)size - mark};
        bool ok = encoding == ENCODING_UTF8 ? buffer_append(text, body.data, body.size)
                                            : text_append_utf16(text, body, encoding) != SIZE_MAX;
        code = ok && buffer_printf(text, "%s", "") ? TFRD_OK : error_memory(error);
    }
    if (fd >= 0)
        close(fd);
    buffer_deinit(&raw);
    return code;
}

static size_t blank_at(const uint8_t *at, size_t size)
{
    return *at == ' ' || *at == '\t' ? 1 : size >= 2 && at[0] == 0xc2 && at[1] == 0xa0 ? 2 : 0;
}

struct bytes text_trimmed(struct bytes text)
{
    for (size_t blank; text.size && (blank = blank_at(text.data, text.size));)
        text = (struct bytes){text.data + blank, text.size - blank};
    for (;;) {
        if (text.size >= 1 && blank_at(text.data + text.size - 1, 1))
            text.size--;
        else if (text.size >= 2 && blank_at(text.data + text.size - 2, 2) == 2)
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
