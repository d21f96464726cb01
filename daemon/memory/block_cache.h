/* Reference-counted blocks, held once for all trainers whatever their seeds.
 *
 * A block is a table of its records, and their bytes. Those lie in a mapping of the shard, where they are the page
 * cache's and cost the budget nothing. If the shard is compressed, tiny or on a network they are copied: into memory
 * while there is room, and else into the spill file. */
#pragma once

#include "dataset/dataset.h"
#include "memory/mapping.h"
#include "memory/run_cache.h"
#include "memory/spill.h"
#include "shard/block.h"

struct block_cache {
    struct memory *memory;
    struct mappings mappings;
    struct run_cache runs;
    struct spill spill;
    struct list idle_blocks;  /* that nothing refers to, the latest last */
    struct list idle_spilled; /* the same, for those that hold next to no memory */
    struct reclaimer idle_reclaimer, spilled_reclaimer;
    struct catalogue_listener listener;

    struct list loading_sets; /* block_set.c keeps it */
    uint64_t kept_free;       /* of the memory, by a copy that is placed there */

    uint64_t blocks_loaded, blocks_inflated, blocks_spilled, bytes_loaded;
};

enum block_state {
    BLOCK_EMPTY,
    BLOCK_LOADING,
    BLOCK_READY,
    BLOCK_FAILED,
    BLOCK_MISPLACED, /* the spill file would not take it, so it must be got again */
};

struct block {
    struct block_cache *cache;
    struct shard *shard;
    uint32_t number;
    enum block_state state;
    size_t references;
    bool is_worth_keeping; /* when nothing refers to it */
    struct list idle_link, shard_link;
    struct load_job *job; /* while it is BLOCK_LOADING */

    /* While it is BLOCK_LOADING, these belong to its job. */
    const uint8_t *data;
    struct block_record *records;
    tfrd_error *error; /* why it failed; NULL if for want of memory */
    uint8_t *heap;     /* for a copy that is in none of the three below */

    struct mapping *mapping;
    struct arena_run *run;
    struct spill_run *spill_run;
    struct charge charge; /* for all but `run` */
    struct cleanup cleanup;
};

struct block_cost {
    uint64_t tables, copied;
};

/* Where the copy of a new block goes. */
enum placement {
    PLACE_IN_MEMORY,
    PLACE_IN_SPILL,
    PLACE_ANYWHERE, /* in either, and failing that past the memory's limit */
};

void block_cache_init(struct block_cache *cache, struct catalogue *catalogue, uint64_t spill_limit);
void block_cache_deinit(struct block_cache *cache);

/* What getting a block would add to the budget, unless it spills. */
struct block_cost block_cache_cost(const struct block_cache *cache, const struct shard *shard, uint32_t number);

/* About what all of a dataset's blocks would, if the cache were empty. */
struct block_cost block_cache_dataset_cost(const struct dataset *dataset);

/* Returns a reference to the block if it is in the cache, else NULL. */
struct block *block_cache_find(struct shard *shard, uint32_t number);

/* Returns a reference, to a new empty block if need be; NULL if there is no room. Only caches make way for it. */
struct block *block_cache_get(struct block_cache *cache, struct shard *shard, uint32_t number,
                              enum placement placement);

/* Makes later gets read the shard again, and frees its idle blocks. */
void block_cache_forget(struct shard *shard);

struct block *block_ref(struct block *block);
void block_unref(struct block *block);

/* What it costs the budget. */
uint64_t block_memory(const struct block *block);

/* The bytes of its copy, with the slack that readers need after them. */
uint64_t block_copy_bytes(const struct block *block);

/* Ends BLOCK_LOADING, with any other state. */
void block_finish_loading(struct block *block, enum block_state state);

static inline const struct index_block *block_facts(const struct block *block)
{
    return &block->shard->index->blocks[block->number];
}
