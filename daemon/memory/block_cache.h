/* Reference-counted blocks, held once for all trainers whatever their seeds.
 *
 * A block is a table of its records, and their bytes. Those lie in a mapping of the shard, where they are the page
 * cache's and cost the budget nothing; or in the arena, if the shard is compressed, tiny or on a network. */
#pragma once

#include "dataset/dataset.h"
#include "memory/arena.h"
#include "shard/block.h"

struct block_cache {
    struct memory *memory;
    struct arena arena;
    size_t mappings; /* of shards */
    struct list idle_blocks, spare_runs, loading_sets;
    struct reclaimer idle_reclaimer, spare_reclaimer;
    struct catalogue_listener listener;
    uint64_t blocks_loaded, blocks_inflated, bytes_loaded;
};

enum block_state { BLOCK_EMPTY, BLOCK_LOADING, BLOCK_READY, BLOCK_FAILED };

struct block {
    struct block_cache *cache;
    struct shard *shard;
    uint32_t number;
    enum block_state state;
    size_t references;
    bool is_worth_keeping; /* when nothing refers to it */
    struct list idle_link;
    const uint8_t *data;
    struct block_record *records;
    tfrd_error *error; /* why it failed; NULL if for want of memory */

    struct mapping *mapping;
    struct arena_run *run;
    uint8_t *heap;
    struct charge charge;
    struct cleanup cleanup;
};

void block_cache_init(struct block_cache *cache, struct catalogue *catalogue);
void block_cache_deinit(struct block_cache *cache);

/* What getting a block would add to the budget. */
uint64_t block_cache_cost(const struct block_cache *cache, const struct shard *shard, uint32_t number);

/* About what all of a dataset's blocks would, if the cache were empty. */
uint64_t block_cache_dataset_cost(const struct dataset *dataset);

/* Returns a reference to the block if it is in the cache, else NULL. */
struct block *block_cache_find(struct shard *shard, uint32_t number);

/* Returns a reference, to a new empty block if need be; NULL if there is no room. */
struct block *block_cache_get(struct block_cache *cache, struct shard *shard, uint32_t number);

/* Makes later gets read the shard again, and frees its idle blocks. */
void block_cache_forget(struct shard *shard);

struct block *block_ref(struct block *block);
void block_unref(struct block *block);

/* On a worker, for a block that is BLOCK_LOADING: first start the reads of a job's blocks, then read each. */
void block_start_reading(struct block *block, const struct index_request *request);
void block_read(struct block *block, const struct index_request *request);

/* Back on the loop. */
void block_finish_reading(struct block *block);
