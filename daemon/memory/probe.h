/* Finds the file behind a page fault that does not return. A job that waits for a mapped page cannot say which, so a
 * probe touches the pages of the same blocks, one shard after another, and comes to wait in its turn. */
#pragma once

#include "memory/block_cache.h"

struct probe {
    struct job job;
    struct probe **holder; /* points to it until it is abandoned or done */
    struct buffer blocks;  /* references */
    atomic_bool is_abandoned;
    struct shard *_Atomic current;
    atomic_uint_least64_t progress;
};

/* Takes a list of references to mapped blocks that are ready, which is not empty. Sets `*holder`, unless memory
 * lacks, and clears it when every page has come. */
void probe_start(struct probe **holder, struct workers *workers, struct buffer *blocks);

/* Clears its holder. It frees itself once its job has returned. */
void probe_abandon(struct probe *probe);
