/* A run of steps that compute on each number is one operation, a chain, which takes a tile of elements through all of
 * its links while it is in the first-level cache. Each link still rounds by itself, so fusing changes no result.
 * Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

#define CHAIN_TILE 1024
#define CHAIN_MAX_LINKS 8

struct link {
    enum { LINK_CAST, LINK_ADD, LINK_SCALE, LINK_NORMALIZE, LINK_CLIP, LINK_LOG1P } kind;
    tfrd_dtype from, to;
    int64_t integer;         /* to add */
    double a, b;             /* to scale by; `a` is also the float to add */
    union element low, high; /* to clip to */
    size_t period;           /* of the means */
    float *mean, *deviation; /* repeated to CHAIN_TILE + period values */
};

struct chain {
    struct link links[CHAIN_MAX_LINKS];
    size_t count;
};

int chain_run(const struct op *op, struct value *value, struct row_context *row);

/* Sets the link's `from`, adds it to the last chain or to a new one, and gives the form its `to`. */
int chain_add(struct compiler *compiler, struct link link);
