#include "feature/run/scratch.h"

#include <assert.h>
#include <sys/mman.h>

#define ALIGNMENT 64
#define LEAST_MAPPED (16 * MiB) /* so that limits which differ a little cause no new mapping */

bool scratch_prepare(struct scratch *scratch, size_t limit, uint64_t ceiling)
{
    assert(limit <= ceiling);
    if (!scratch->base || limit > scratch->mapped) {
        scratch_deinit(scratch);
        size_t size = MAX(limit, LEAST_MAPPED);
        void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (base == MAP_FAILED)
            return false;
        madvise(base, size, MADV_NOHUGEPAGE); /* a huge page would hold more than was taken */
        scratch->base = base;
        scratch->mapped = size;
    }
    *scratch = (struct scratch){.base = scratch->base,
                                .mapped = scratch->mapped,
                                .resident = scratch_size(scratch),
                                .limit = limit,
                                .ceiling = ceiling};
    return true;
}

void scratch_deinit(struct scratch *scratch)
{
    if (scratch->base)
        munmap(scratch->base, scratch->mapped);
    *scratch = (struct scratch){0};
}

static uint64_t with_slack(uint64_t bytes)
{
    return round_up(bytes, ALIGNMENT) + ALIGNMENT;
}

void *scratch_take(struct scratch *scratch, uint64_t count, uint64_t size)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > INT64_MAX)
        bytes = INT64_MAX;
    bytes = with_slack(bytes);
    if (unlikely(bytes > scratch_left(scratch))) {
        scratch->wanted = MAX(scratch->wanted, scratch->used + bytes);
        return NULL;
    }
    uint8_t *piece = scratch->base + scratch->used;
    scratch->used += bytes;
    return piece;
}

void scratch_shorten(struct scratch *scratch, const void *piece, size_t size)
{
    size_t end = (size_t)((const uint8_t *)piece - scratch->base) + with_slack(size);
    assert(end <= scratch->used);
    scratch->used = end;
}
