/* A loader's saved state, as one JSON object. Every later release must read what this one writes. Safe on any thread.
 */
#pragma once

#include "proto/options.h"

#define CURSOR_BUCKETS 3

/* The last two are the daemon's, and are zeros unless the epoch has begun. */
struct cursor {
    uint64_t epoch, position;
    uint64_t lanes;
    uint64_t buckets[CURSOR_BUCKETS]; /* how bucket_by has cut the epoch */
};

struct state {
    uint64_t fingerprint, records;
    struct cursor cursor;
    uint64_t shuffle, seed;
    struct shuffle_buffer shuffle_buffer;
    uint64_t epochs, end_epoch; /* of a pass that is past its first epoch; else 0, and left out of the text */
    char *mix;                  /* a JSON object that only the daemon reads; NULL unless the loader is a mix */
};

/* Bytes that are enough for any state with this mix, which may be NULL. */
size_t state_size(const char *mix);

int state_format(const struct state *state, char *text, size_t size, tfrd_error *error);

/* On success the caller frees the state's `mix`. */
int state_parse(struct state *state, const char *text, tfrd_error *error);
