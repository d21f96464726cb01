/* A loader's saved state, as one flat JSON object. Every later release must read what this one writes.
 * Safe on any thread. */
#pragma once

#include "proto/options.h"

struct cursor {
    uint64_t epoch, position;
    uint64_t lanes; /* of an epoch that has begun; else 0 */
};

struct state {
    uint64_t fingerprint, records;
    struct cursor cursor;
    uint64_t shuffle, seed;
    struct shuffle_buffer shuffle_buffer;
    uint64_t end_epoch; /* of the pass; 0, and left out of the text, if that is the next multiple of `epochs` */
};

int state_format(const struct state *state, char *text, size_t size, tfrd_error *error);
int state_parse(struct state *state, const char *text, tfrd_error *error);
