/* The shuffle buffer: reference-counted blocks, held once for all trainers whatever their seeds.
 *
 * A block is a table of its records, and their bytes. Those lie in a mapping of the shard, where they are the page
 * cache's and cost the budget nothing; or in the arena, if the shard is compressed, tiny or on a network. */
#pragma once

#include "shard/block.h"
#include "stream/shard.h"

enum block_state { BLOCK_EMPTY, BLOCK_LOADING, BLOCK_READY, BLOCK_FAILED };

struct block {
    struct shard *shard;
    uint32_t number;
    enum block_state state;
    size_t references;
    bool is_worth_keeping; /* when nothing refers to it */
    const uint8_t *data;
    struct block_record *records;
    tfrd_error *error; /* why it failed; NULL if for want of memory */

    struct mapping *mapping;
    struct arena_run *run;
    uint8_t *heap;
    struct charge charge;
    struct litter litter; /* its link also serves the list of idle blocks */
};

/* What pinning a block would add to the budget. */
uint64_t buffer_cost(const struct shard *shard, uint32_t number);

/* The same, as if the buffer were empty. */
uint64_t buffer_full_cost(const struct shard *shard, uint32_t number);

/* Returns a reference to the block if it is in the buffer, else NULL. */
struct block *buffer_find(struct shard *shard, uint32_t number);

/* Returns a reference, to a new empty block if need be; NULL if there is no room. */
struct block *buffer_pin(struct shard *shard, uint32_t number);
void buffer_unpin(struct block *block);

/* Makes later pins read the shard again, and frees its idle blocks. */
void buffer_forget(struct shard *shard);

/* Each frees one thing, and says whether there was one. */
bool buffer_evict(struct engine *engine);
bool buffer_free_spare_run(struct engine *engine);

/* Frees the runs of the arena that no block has wanted for a while. Says whether any is left. */
bool buffer_expire_spare_runs(struct engine *engine);

/* On a worker, for a block that is BLOCK_LOADING: first start the reads of a job's blocks, then load each. */
void buffer_start_reading(struct block *block, const struct index_request *request);
void buffer_load(struct block *block, const struct index_request *request);

/* Back on the loop. */
void buffer_finish_loading(struct block *block);
