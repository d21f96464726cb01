#include "memory/arena.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static void *map_memory(size_t size)
{
    int fd = memfd_create("tfrd-shuffle-buffer", MFD_CLOEXEC);
    if (fd < 0)
        return MAP_FAILED;
    void *base = MAP_FAILED;
    if (ftruncate(fd, (off_t)size) == 0)
        base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    close(fd);
    if (base != MAP_FAILED)
        madvise(base, size, MADV_HUGEPAGE);
    return base;
}

static bool create(struct arena *arena)
{
    arena->size = round_up(arena->size, ARENA_UNIT);
    arena->is_taken = calloc(arena->size / ARENA_UNIT, 1);
    void *base = MAP_FAILED;
    if (arena->is_taken)
        base = arena->is_file ? mmap(NULL, arena->size, PROT_READ, MAP_SHARED, arena->fd, 0) : map_memory(arena->size);
    arena->has_failed = base == MAP_FAILED;
    if (arena->has_failed)
        return false;
    arena->base = base;
    madvise(base, arena->size, MADV_DONTDUMP);
    return true;
}

void arena_deinit(struct arena *arena)
{
    if (arena->base)
        munmap(arena->base, arena->size);
    free(arena->is_taken);
}

static uint8_t *take_from(struct arena *arena, size_t start, size_t units)
{
    uint8_t *end = arena->is_taken + arena->size / ARENA_UNIT;
    uint8_t *at = arena->is_taken + start;
    for (;;) {
        at = memchr(at, 0, (size_t)(end - at));
        if (!at || units > (size_t)(end - at))
            return NULL;
        uint8_t *obstacle = memrchr(at, 1, units);
        if (!obstacle) {
            memset(at, 1, units);
            arena->next = (size_t)(at - arena->is_taken) + units;
            return arena->base + (size_t)(at - arena->is_taken) * ARENA_UNIT;
        }
        at = obstacle;
    }
}

uint8_t *arena_take(struct arena *arena, size_t size)
{
    if (arena->has_failed || (!arena->base && !create(arena)))
        return NULL;
    uint8_t *data = take_from(arena, arena->next, size / ARENA_UNIT);
    return data ? data : take_from(arena, 0, size / ARENA_UNIT);
}

void arena_give(struct arena *arena, const uint8_t *data, size_t size)
{
    size_t first = (size_t)(data - arena->base) / ARENA_UNIT;
    memset(arena->is_taken + first, 0, size / ARENA_UNIT);
    arena->next = MIN(arena->next, first); /* low addresses first, so that page tables stay few */
}

void arena_populate(uint8_t *data, size_t size)
{
    madvise(data, size, MADV_POPULATE_WRITE);
}

void arena_punch(uint8_t *data, size_t size)
{
    madvise(data, size, MADV_REMOVE);
}
