/* Reads a file or a pipe from start to end, inflating it if its content says so, through any number of joined gzip
 * members or zlib streams. It can note the points from which inflating could start again. Blocks; one thread. */
#pragma once

#include <stdbool.h>
#include <zlib.h>

#include "storage/file.h"

#define INPUT_HISTORY 32768

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZLIB };

enum input_flags {
    INPUT_RECORDS = 1, /* TFRecords: a good first header beats any magic, and zlib is looked for too */
    INPUT_POINTS = 2,
    INPUT_AS_IS = 4,   /* never inflate */
    INPUT_QUICK = 8,   /* inflate faster, but give up at a stream that is damaged or odd */
    INPUT_AFRESH = 16, /* for walk_open: pass over the disk cache */
};

/* The start of a deflate block, with the bytes before it that the block may refer to. */
struct input_point {
    uint64_t stored_at; /* the first whole byte in the file */
    uint64_t offset;    /* among the inflated bytes */
    unsigned bits;      /* of the byte before `stored_at` that belong to the block */
    unsigned history_size;
    uint8_t history[INPUT_HISTORY];
};

struct input {
    enum compression compression;
    uint64_t consumed, produced; /* bytes read from the file, and given to the caller */
    const char *damage;          /* why a compressed stream stopped early, or NULL */
    bool has_failed;             /* to read; the reader's error says why */
    bool has_given_up;           /* then it has failed too, and should be read again without INPUT_QUICK */

    struct file_reader *reader;
    uint8_t *stored;
    size_t stored_capacity;
    z_stream stream;
    bool is_between_streams;
    struct input_points *points;
    struct quick_inflater *quick;
};

/* Borrows the reader. A `start` above 0 needs INPUT_AS_IS; both counts then begin there. */
int input_init(struct input *input, struct file_reader *reader, uint64_t start, unsigned flags, tfrd_error *error);
void input_deinit(struct input *input);

/* Gives fewer bytes than asked only at the end, at damage or at a failure. */
size_t input_read(struct input *input, uint8_t *data, size_t size);

/* Goes on at another place of a file that is not compressed. */
void input_seek(struct input *input, uint64_t offset);

/* After damage, goes on at the next gzip member if there is one. */
bool input_resume(struct input *input);

/* The latest known point at or before `offset`, which never decreases from call to call. Only a few points after it
 * are kept, so call this before each read too. NULL without INPUT_POINTS or compression. */
const struct input_point *input_point(struct input *input, uint64_t offset);

/* A place in the file before which lies all that it takes to inflate up to `offset`, which has been read. */
uint64_t input_stored_end(const struct input *input, uint64_t offset);

const char *compression_name(enum compression compression);
