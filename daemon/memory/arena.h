/* Room for copied and inflated blocks: one sparse memfd or file, mapped whole and handed out in runs of units.
 * It belongs to the loop, but for arena_populate and arena_punch. It does no accounting. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"

#define ARENA_UNIT (64 * KiB)

/* All zeros, with `size` set, is ready for use: the memfd is made when it is first needed. */
struct arena {
    uint64_t size; /* of the address range, which is well above what is ever in use */
    bool is_file;  /* then `fd` is mapped instead, and only for reading */
    int fd;
    uint8_t *base;
    uint8_t *is_taken; /* a byte for each unit */
    size_t next;       /* where the search for room starts */
    bool has_failed;
};

void arena_deinit(struct arena *arena);

/* `size` is a multiple of ARENA_UNIT. NULL if there is no room, or no arena can be made. */
uint8_t *arena_take(struct arena *arena, size_t size);
void arena_give(struct arena *arena, const uint8_t *data, size_t size);

/* Bring in the pages of a run all at once, and give them back to the kernel. Slow; safe on any thread. */
void arena_populate(uint8_t *data, size_t size);
void arena_punch(uint8_t *data, size_t size);
