/* The lines of a text input as UTF-8, whatever its encoding and its line ends. The start can be read twice, also from a
 * pipe, so that a format can look before it writes. */
#pragma once

#include <iconv.h>

#include "base/text.h"
#include "pack/pack.h"

#define LINES_SAMPLE_BYTES (2 * MiB)

struct lines {
    struct inlet *inlet;
    uint64_t number; /* of the line last given, from 1 */
    enum encoding encoding;
    iconv_t converter; /* or NULL */
    struct buffer text;
    size_t at;
    bool is_drained;
    bool is_sampling; /* all from the start is kept, and the input seems to end after the sample */
};

/* It starts sampling. The caller deinitialises it, also on failure. */
int lines_init(struct lines *lines, struct inlet *inlet, tfrd_error *error);
void lines_deinit(struct lines *lines);

/* Gives a line without its end, valid until the next call; TFRD_END after the last. */
int lines_next(struct lines *lines, struct bytes *line, tfrd_error *error);

/* Goes back to the first line. Only while sampling. */
void lines_rewind(struct lines *lines, bool goes_on_sampling);

/* A DataError that reads "PATH: line N: ...". */
#define lines_fail(lines, line, error, ...)                                                                            \
    (error_write(error, TFRD_ERROR_DATA, __VA_ARGS__), lines_locate(lines, line, error), TFRD_ERROR_DATA)
void lines_locate(const struct lines *lines, uint64_t line, tfrd_error *error);
