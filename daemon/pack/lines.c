#include "pack/lines.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define CHUNK (64 * KiB)
#define MAX_LINE (256 * MiB)
#define SAMPLE_BYTES (2 * MiB)
#define SAMPLE_LINES 32 /* at least, however long they are */
#define DOS_END_OF_FILE 0x1a

/* A line, by its offsets from `lines->at`, which stay right when more is read. */
struct span {
    size_t start, end, next;
};

int lines_init(struct lines *lines, struct input_file *file, tfrd_error *error)
{
    *lines = (struct lines){.file = file, .is_sampling = true};
    if (!buffer_reserve(&lines->text, CHUNK))
        return error_memory(error);
    struct bytes start;
    int code = input_file_peek(file, 4, &start, error);
    if (code)
        return code;

    size_t mark_size;
    const char *encoding = text_detect(start, &mark_size);
    const char *given = file->packer->settings->encoding;
    if (given) {
        if (encoding)
            mark_size = 0; /* it tells the given UTF-16 or UTF-32 its order */
        encoding = given;
    }
    input_file_skip(file, mark_size);
    if (!encoding)
        return TFRD_OK;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == (iconv_t)-1)
        return error_set(error, TFRD_ERROR_USAGE, "--encoding: \"%s\" is not known\n  `iconv -l` lists the names",
                         encoding);
    lines->converter = converter;
    return TFRD_OK;
}

void lines_deinit(struct lines *lines)
{
    if (lines->converter)
        iconv_close(lines->converter);
    buffer_deinit(&lines->text);
}

void place_locate(struct place place, tfrd_error *error)
{
    error_prepend(error, "line %" PRIu64 ": ", place.line);
    error_locate(error, place.path, -1, -1);
}

void place_note(struct place place, struct packer *packer, const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    packer_note(packer, "%s: line %" PRIu64 ": %s", place.path, place.line, text);
}

static int read_more(struct lines *lines, tfrd_error *error)
{
    struct buffer *text = &lines->text;
    struct place place = lines_place(lines, lines->number + 1);
    if (!lines->is_sampling) {
        text->size -= lines->at;
        memmove(text->data, text->data + lines->at, text->size);
        lines->at = 0;
    }
    if (text->size > MAX_LINE)
        return place_fail(place, error, "the line is longer than 256 MiB\n  is this a text file?");

    struct bytes bytes;
    int code = input_file_peek(lines->file, CHUNK, &bytes, error);
    if (code)
        return code;
    size_t used = bytes.size;
    if (lines->converter)
        used = text_convert(text, lines->converter, bytes);
    else if (!buffer_append(text, bytes.data, bytes.size))
        used = SIZE_MAX;
    if (used == SIZE_MAX)
        return error_memory(error);
    if (bytes.size && !used)
        return place_fail(place, error,
                          "the text is cut inside a character, or is in another encoding\n  name it with --encoding");
    input_file_skip(lines->file, used);
    lines->is_drained = bytes.size == 0;
    return TFRD_OK;
}

/* The first CR or LF, or `size`. In short steps, so that a file with only one of them is not searched again and again.
 */
static size_t find_end(const uint8_t *data, size_t from, size_t size)
{
    for (size_t step = 256; from < size; step *= 2) {
        size_t length = MIN(step, size - from);
        const uint8_t *feed = memchr(data + from, '\n', length);
        const uint8_t *back = memchr(data + from, '\r', feed ? (size_t)(feed - data) - from : length);
        if (back)
            return (size_t)(back - data);
        if (feed)
            return (size_t)(feed - data);
        from += length;
    }
    return size;
}

/* Reads until the line at `start` is whole. TFRD_END if there is none. */
static int find_line(struct lines *lines, size_t start, struct span *span, tfrd_error *error)
{
    size_t end = start;
    size_t size;
    for (;;) {
        size = lines->text.size - lines->at;
        end = find_end(lines->text.data + lines->at, end, size);
        if (end + 1 < size || lines->is_drained) /* a CR needs the byte after it */
            break;
        int code = read_more(lines, error);
        if (code)
            return code;
    }
    const uint8_t *data = lines->text.data + lines->at;
    if (start == size || (start + 1 == size && data[start] == DOS_END_OF_FILE))
        return TFRD_END;
    size_t end_size = end + 1 < size && data[end] == '\r' && data[end + 1] == '\n' ? 2 : 1;
    *span = (struct span){start, end, MIN(end + end_size, size)};
    return TFRD_OK;
}

static struct bytes text_between(const struct lines *lines, size_t start, size_t end)
{
    return (struct bytes){lines->text.data + lines->at + start, end - start};
}

/* TFRD_END unless the footer's lines, not counting blank ones, all come after `span`. */
static int find_footer(struct lines *lines, struct span span, tfrd_error *error)
{
    uint64_t left = lines->file->packer->settings->table.skip_footer;
    while (left > 0) {
        int code = find_line(lines, span.next, &span, error);
        if (code)
            return code;
        if (text_trimmed(text_between(lines, span.start, span.end)).size)
            left--;
    }
    return TFRD_OK;
}

int lines_next(struct lines *lines, struct bytes *line, tfrd_error *error)
{
    if (lines->is_sampling && lines->at > SAMPLE_BYTES && (lines->number >= SAMPLE_LINES || lines->at > MAX_LINE / 4)) {
        lines->is_sample_cut = true;
        return TFRD_END;
    }
    struct span span;
    int code = find_line(lines, 0, &span, error);
    if (!code)
        code = find_footer(lines, span, error);
    if (code)
        return code;
    *line = text_between(lines, 0, span.end);
    lines->end = text_between(lines, span.end, span.next);
    lines->at += span.next;
    lines->number++;
    return TFRD_OK;
}

bool lines_is_comment(const struct lines *lines, struct bytes line)
{
    const char *comment = lines->file->packer->settings->table.comment;
    return comment && text_starts_with(text_trimmed(line), comment);
}

void lines_rewind(struct lines *lines, bool goes_on_sampling)
{
    assert(lines->is_sampling);
    lines->at = 0;
    lines->number = 0;
    lines->is_sampling = goes_on_sampling;
    lines->is_sample_cut = false;
}
