/* One worker's memory for the values between steps: taken piece by piece, and given back all at once. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All zeros is ready for use, once `limit` is set. */
struct scratch {
    uint64_t limit; /* on what is taken between two resets */
    uint8_t *block;
    size_t used, capacity;
    struct scratch_extra *extras; /* what did not fit the block */
    uint64_t extra_bytes;
};

/* Room for `count` things of `size` bytes, aligned to 64, with 64 readable bytes after it. NULL at the limit. */
void *scratch_take(struct scratch *scratch, uint64_t count, uint64_t size);

void scratch_release_extras(struct scratch *scratch);
void scratch_deinit(struct scratch *scratch);

static inline void scratch_reset(struct scratch *scratch)
{
    if (scratch->extras)
        scratch_release_extras(scratch);
    scratch->used = 0;
}
