#include "pack/lines.h"

#include <inttypes.h>

#define CHUNK (64 * KiB)
#define MAX_LINE (256 * MiB)
#define SAMPLE_LINES 32 /* at least, however long they are */

int lines_init(struct lines *lines, struct inlet *inlet, tfrd_error *error)
{
    const char *name = inlet->packer->settings->encoding;
    struct bytes start;
    size_t mark;
    *lines = (struct lines){inlet, .is_sampling = true};
    int code = buffer_reserve(&lines->text, CHUNK) ? inlet_peek(inlet, 4, &start, error) : error_memory(error);
    if (code)
        return code;
    if (start.size >= 4 && (load32(start.data) == 0xfeff || load32(start.data) == 0xfffe0000) && !name)
        name = "UTF-32";
    if (name && (lines->converter = iconv_open("UTF-8", name)) == (iconv_t)-1) {
        lines->converter = NULL;
        return error_set(error, TFRD_ERROR_USAGE, "--encoding: \"%s\" is not known\n  `iconv -l` lists the names",
                         name);
    }
    lines->encoding = text_detect(start, &mark);
    inlet_skip(inlet, name && mark != 3 ? 0 : mark);
    return TFRD_OK;
}

void lines_deinit(struct lines *lines)
{
    if (lines->converter)
        iconv_close(lines->converter);
    buffer_deinit(&lines->text);
}

void lines_locate(const struct lines *lines, uint64_t line, tfrd_error *error)
{
    error_prepend(error, "line %" PRIu64 ": ", line);
    error_locate(error, lines->inlet->path, -1, -1);
}

/* Returns the bytes used, or SIZE_MAX for want of memory. */
static size_t decode(struct lines *lines, struct bytes bytes)
{
    struct buffer *text = &lines->text;
    if (!lines->converter && lines->encoding != ENCODING_UTF8)
        return text_append_utf16(text, bytes, lines->encoding);
    if (!lines->converter)
        return buffer_append(text, bytes.data, bytes.size) ? bytes.size : SIZE_MAX;
    if (!buffer_reserve(text, 4 * bytes.size))
        return SIZE_MAX;
    char *in = (char *)bytes.data, *out = (char *)text->data + text->size;
    size_t left = bytes.size, room = text->capacity - text->size;
    iconv(lines->converter, &in, &left, &out, &room);
    text->size = text->capacity - room;
    return bytes.size - left;
}

static int read_more(struct lines *lines, tfrd_error *error)
{
    struct buffer *text = &lines->text;
    if (!lines->is_sampling) {
        memmove(text->data, text->data + lines->at, text->size -= lines->at);
        lines->at = 0;
    }
    if (text->size > MAX_LINE)
        return lines_fail(lines, lines->number + 1, error, "the line is longer than 256 MiB\n  is this a text file?");
    struct bytes bytes;
    int code = inlet_peek(lines->inlet, CHUNK, &bytes, error);
    size_t used = code ? 0 : decode(lines, bytes);
    if (code || used == SIZE_MAX)
        return code ? code : error_memory(error);
    if (bytes.size && !used)
        return lines_fail(lines, lines->number + 1, error,
                          "the text is cut inside a character, or is not in the encoding given");
    inlet_skip(lines->inlet, used);
    lines->is_drained = bytes.size == 0;
    return TFRD_OK;
}

/* Of the first CR or LF, or `size`. In short steps, so that a file with only one of them is not searched again and
 * again. */
static size_t find_end(const uint8_t *data, size_t from, size_t size)
{
    for (size_t step = 256; from < size; from += step, step *= 2) {
        const uint8_t *feed = memchr(data + from, '\n', MIN(step, size - from));
        const uint8_t *back = memchr(data + from, '\r', feed ? (size_t)(feed - data) - from : MIN(step, size - from));
        if (feed || back)
            return (size_t)((back ? back : feed) - data);
    }
    return size;
}

int lines_next(struct lines *lines, struct bytes *line, tfrd_error *error)
{
    if (lines->is_sampling && lines->at > LINES_SAMPLE_BYTES &&
        (lines->number >= SAMPLE_LINES || lines->at > MAX_LINE / 4))
        return TFRD_END;
    size_t end = 0, size;
    while (size = lines->text.size - lines->at,
           (end = find_end(lines->text.data + lines->at, end, size)) + 1 >= size && !lines->is_drained) {
        if (read_more(lines, error))
            return error->code;
    }
    const uint8_t *data = lines->text.data + lines->at;
    if (size == 0 || (size == 1 && data[0] == 0x1a)) /* DOS ended text with that */
        return TFRD_END;
    *line = (struct bytes){data, end};
    lines->at += MIN(end + 1 + (end + 1 < size && data[end] == '\r' && data[end + 1] == '\n'), size);
    lines->number++;
    return TFRD_OK;
}

void lines_rewind(struct lines *lines, bool goes_on_sampling)
{
    lines->at = lines->number = 0;
    lines->is_sampling = goes_on_sampling;
}
