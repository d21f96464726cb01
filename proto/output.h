/* What one output of a batch looks like, and where in a slot it lies.
 *
 * A fixed output is one array [rows, shape...] at `offset` in every slot. A variable one moves from batch to batch,
 * so each batch carries `levels + 1` extents for it:
 *   - for each level, outermost first, its int64 offsets: `count` is their number, one more than the level's items;
 *   - then its values, an array [count, shape...].
 * `pad(longest)` has no levels and shape[0] == -1: its one extent is an array [rows, count, shape[1]...].
 * Every array starts at a multiple of OUTPUT_ALIGNMENT. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "proto/dtype.h"

#define OUTPUT_ALIGNMENT 64

struct output {
    char *name;
    tfrd_dtype dtype;
    unsigned levels; /* of offsets above the values; for TFRD_BYTES at least 1, the strings' own */
    unsigned axes;   /* of `shape` */
    int64_t shape[TFRD_MAX_AXES];
    uint64_t offset; /* in bytes; fixed outputs only */
};

struct extent {
    uint64_t offset; /* in bytes from the start of the slot */
    uint64_t count;
};

/* A slab "with claims" has one of these for each slot, after the last slot. Client and daemon each try to swap it from
 * SLOT_OFFERED: the client before it reads the batch, and the daemon when it needs the memory. */
typedef _Atomic uint32_t slot_claim;
enum { SLOT_OFFERED, SLOT_CLAIMED, SLOT_REVOKED };

/* Of one row of a fixed output, or of one of a ragged output's values. */
static inline uint64_t output_item_bytes(const struct output *output)
{
    uint64_t bytes = dtype_size(output->dtype);
    for (unsigned a = 0; a < output->axes; a++)
        bytes *= (uint64_t)output->shape[a];
    return bytes;
}

static inline bool output_is_variable(const struct output *output)
{
    return output->levels > 0 || (output->axes > 0 && output->shape[0] < 0);
}
