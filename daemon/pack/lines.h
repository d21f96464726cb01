/* The lines of a text input as UTF-8, whatever its encoding and its line ends. The start can be read twice, also from a
 * pipe, so that a format can look before it writes. One thread. */
#pragma once

#include "base/text.h"
#include "pack/input_file.h"
#include "pack/sighting.h"

struct lines {
    struct input_file *file;
    uint64_t number;    /* of the line last given, from 1 */
    struct bytes end;   /* of that line: LF, CR, both or nothing */
    bool is_sampling;   /* all from the start is kept, and the input seems to end after the sample */
    bool is_sample_cut; /* it has seemed to end, and does not */

    iconv_t converter; /* or NULL */
    struct buffer text;
    size_t at; /* in `text`, of the next line */
    bool is_drained;
};

/* It starts sampling. The caller deinitialises it, also on failure. */
int lines_init(struct lines *lines, struct input_file *file, tfrd_error *error);
void lines_deinit(struct lines *lines);

/* Gives a line without its end, valid until the next call; TFRD_END after the last that is not part of the footer. */
int lines_next(struct lines *lines, struct bytes *line, tfrd_error *error);

/* Whether it starts as --comment says. */
bool lines_is_comment(const struct lines *lines, struct bytes line);

/* Goes back to the first line. Only while sampling. */
void lines_rewind(struct lines *lines, bool goes_on_sampling);

/* A DataError that reads "PATH: line N: ...". */
#define place_fail(place, error, ...)                                                                                  \
    (error_write(error, TFRD_ERROR_DATA, __VA_ARGS__), place_locate(place, error), TFRD_ERROR_DATA)
void place_locate(struct place place, tfrd_error *error);

/* A note that reads the same. */
void place_note(struct place place, struct packer *packer, const char *format, ...) PRINTF_LIKE(3, 4);

static inline struct place lines_place(const struct lines *lines, uint64_t line)
{
    return (struct place){lines->file->path, line};
}
