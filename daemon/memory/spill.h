/* A nameless file on a local disk, for copied blocks that find no room in memory. They are written once and then
 * read through a mapping, like those of a plain shard, so they are the page cache's and cost the budget nothing. */
#pragma once

#include "base/workers.h"
#include "memory/arena.h"

struct spill {
    struct workers *workers;
    int fd;         /* or -1 */
    uint64_t limit; /* 0 if there is no file */
    uint64_t used;
    uint64_t pause_until_ms;
    struct arena arena;
};

struct spill_run {
    struct spill *spill;
    uint8_t *data; /* read-only */
    size_t size;
    struct job punch;
};

/* Makes the file in the first of the folders that is on a disk and takes one; without one, nothing spills. It takes at
 * most half of the disk's free space. This looks at the disk, so it belongs to the daemon's start. */
void spill_init(struct spill *spill, struct workers *workers, const char *const *folders, size_t count, uint64_t limit);
void spill_deinit(struct spill *spill);

bool spill_is_usable(const struct spill *spill);

/* NULL if there is no room. */
struct spill_run *spill_take(struct spill *spill, size_t size);
void spill_run_free(struct spill_run *run);

/* On a worker. Fails if the disk is nearly full, or broken. */
bool spill_run_write(const struct spill_run *run, const uint8_t *data, size_t size);

/* After a write has failed: nothing more spills for a while. */
void spill_pause(struct spill *spill);
