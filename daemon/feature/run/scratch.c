#include "feature/run/scratch.h"

#include <stdlib.h>

#include "base/macro.h"

#define ALIGNMENT 64
#define LARGEST_KEPT (8 * MiB)

struct scratch_extra {
    struct scratch_extra *next;
};

void *scratch_take(struct scratch *scratch, uint64_t count, uint64_t size)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > scratch->limit ||
        scratch->used + scratch->extra_bytes > scratch->limit - bytes)
        return NULL;
    bytes = round_up(bytes, ALIGNMENT) + ALIGNMENT;
    if (bytes <= scratch->capacity - scratch->used) {
        scratch->used += bytes;
        return scratch->block + scratch->used - bytes;
    }
    struct scratch_extra *extra = aligned_alloc(ALIGNMENT, ALIGNMENT + bytes);
    if (!extra)
        return NULL;
    extra->next = scratch->extras;
    scratch->extras = extra;
    scratch->extra_bytes += bytes;
    return (uint8_t *)extra + ALIGNMENT;
}

static void free_extras(struct scratch *scratch)
{
    for (struct scratch_extra *extra; (extra = scratch->extras); free(extra))
        scratch->extras = extra->next;
    scratch->extra_bytes = 0;
}

/* The block grows to hold next time what did not fit this time. */
void scratch_release_extras(struct scratch *scratch)
{
    size_t wanted = MIN(2 * (scratch->used + scratch->extra_bytes), LARGEST_KEPT);
    free_extras(scratch);
    if (wanted <= scratch->capacity)
        return;
    free(scratch->block);
    scratch->block = aligned_alloc(ALIGNMENT, wanted);
    scratch->capacity = scratch->block ? wanted : 0;
}

void scratch_deinit(struct scratch *scratch)
{
    free_extras(scratch);
    free(scratch->block);
}
