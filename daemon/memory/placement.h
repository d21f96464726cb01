/* Finds room for all the blocks of a set, or for none: in memory while there is some, and then in the spill file. */
#pragma once

#include "memory/account.h"
#include "memory/block_cache.h"

struct wanted_block {
    struct shard *shard;
    uint32_t number;
    struct block *block; /* a reference, or NULL */
};

struct placer {
    struct account *account;

    /* With a spill file, memory goes to whoever is at work. But a set that has lost its memory once does not take
     * another's, or slow trainers would take it from each other for ever. */
    bool may_take_from_idle;
    bool may_overdraw;
    uint64_t most_copied; /* into memory, beyond which the spill file is preferred */

    /* The outcome */
    uint64_t copied;
    bool has_spilled;
};

/* What the blocks that are not in the cache would cost. */
struct block_cost placement_cost(const struct block_cache *cache, const struct wanted_block *wanted, size_t count);

/* Replaces each `block` by a reference to the one that is in the cache now, which may be new and empty. If any spills,
 * there is then room for SPILL_STAGING too. After a failure some may be NULL, and the caller lets go of the rest. */
bool placement_get_blocks(struct placer *placer, struct wanted_block *wanted, size_t count);
