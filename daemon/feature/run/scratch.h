/* One worker's memory for the values between steps: taken piece by piece, and given back all at once.
 *
 * It is one mapping, used from its start, so the memory that it really holds is the most that was ever taken. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"

/* All zeros is empty, and has no room. */
struct scratch {
    uint8_t *base;
    size_t mapped;
    size_t resident; /* the most that was taken since it was mapped */
    size_t used, limit;
    size_t peak;      /* of `used`, since scratch_prepare */
    uint64_t ceiling; /* the highest that the limit may be raised, for messages */
    uint64_t wanted;  /* what `used` would have been after a take that failed; else 0 */
};

/* Empties it, and makes room for `limit` bytes. Fails only for want of address space. */
bool scratch_prepare(struct scratch *scratch, size_t limit, uint64_t ceiling);

/* Gives all back to the kernel. It may be prepared again. */
void scratch_deinit(struct scratch *scratch);

/* Room for `count` things of `size` bytes, aligned to 64, with 64 readable bytes after it. NULL at the limit. */
void *scratch_take(struct scratch *scratch, uint64_t count, uint64_t size);

/* Gives back all but the first `size` bytes of the last piece, of which no more was written. */
void scratch_shorten(struct scratch *scratch, const void *piece, size_t size);

static inline size_t scratch_left(const struct scratch *scratch)
{
    return scratch->limit - scratch->used;
}

static inline size_t scratch_mark(const struct scratch *scratch)
{
    return scratch->used;
}

/* Gives back what was taken since the mark. */
static inline void scratch_rewind(struct scratch *scratch, size_t mark)
{
    scratch->peak = MAX(scratch->peak, scratch->used);
    scratch->used = mark;
}

static inline void scratch_reset(struct scratch *scratch)
{
    scratch_rewind(scratch, 0);
    scratch->wanted = 0;
}

/* How much memory it really holds. */
static inline size_t scratch_size(const struct scratch *scratch)
{
    return MAX(scratch->resident, scratch->peak);
}
