/* Reads a file or a pipe from start to end, inflating it if its content says so, through any number of joined gzip
 * members or zlib streams. It can note the points from which inflating could start again. Blocks; one thread. */
#pragma once

#include <stdbool.h>
#include <zlib.h>

#include "proto/error.h"

#define INPUT_WINDOW 32768

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZLIB };

enum input_flags {
    INPUT_RECORDS = 1, /* TFRecords: a good first header beats any magic, and zlib is looked for too */
    INPUT_POINTS = 2,
    INPUT_AS_IS = 4, /* never inflate */
};

/* The start of a deflate block. */
struct input_point {
    uint64_t stored_at; /* the first whole byte in the file */
    uint64_t offset;    /* among the inflated bytes */
    unsigned bits;      /* of the byte before `stored_at` that belong to the block */
    unsigned window_size;
    uint8_t window[INPUT_WINDOW];
};

struct input {
    enum compression compression;
    uint64_t consumed, produced; /* bytes read from the file, and given to the caller */
    const char *damage;          /* why a compressed stream stopped early, or NULL */
    int failure;                 /* the errno value of a failed read, or 0 */

    int fd;
    uint64_t size;
    uint8_t *stored;
    size_t stored_capacity;
    z_stream stream;
    bool is_between_streams;
    struct input_points *points;
};

/* Reads at most `size` bytes of `fd`, from where it stands, and does not close it. */
int input_init(struct input *input, int fd, uint64_t size, unsigned flags, tfrd_error *error);
void input_deinit(struct input *input);

/* Gives fewer bytes than asked only at the end, at damage or at a failure. */
size_t input_read(struct input *input, uint8_t *data, size_t size);

/* After damage, goes on at the next gzip member if there is one. */
bool input_resume(struct input *input);

/* The latest known point at or before `offset`, which never decreases from call to call. Only a few points after it
 * are kept, so call this before each read too. NULL without INPUT_POINTS or compression. */
const struct input_point *input_point(struct input *input, uint64_t offset);

const char *compression_name(enum compression compression);
