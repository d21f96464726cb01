/* Blocks, of any shards, that a loader wants readable together. The loader says which; this decides when and how.
 *
 * A set is asked for again and again until it is ready. Meanwhile its shards are checked to be the files they were, it
 * waits for its turn at memory, and it loads. Whenever no batch uses it, it may be taken back without notice: the next
 * request then starts over, and the blocks may come to lie elsewhere. */
#pragma once

#include "memory/account.h"
#include "shard/block.h"

struct block_set;

enum block_urgency {
    BLOCKS_AHEAD,  /* loaded only into memory that nobody needs, and the first to be taken back */
    BLOCKS_NEEDED, /* for the next batch; it stays so until it is asked for as BLOCKS_AHEAD or freed */
};

/* One block of a set. `data` and `records` are good while the set is ready, and jobs may then read them. */
struct block_view {
    struct shard *shard;
    uint32_t number;
    const uint8_t *data;
    const struct block_record *records;
};

/* Has room for `capacity` blocks. `on_ready` is called each time the set becomes ready, perhaps from inside a request,
 * and may only read the views. Whenever it is worth asking again, the account's `on_turn` is called.
 * NULL for want of memory. */
struct block_set *block_set_new(struct account *account, size_t capacity, void (*on_ready)(void *context),
                                void *context);

/* No batch may be using it. */
void block_set_free(struct block_set *set);

/* Before the first request. Blocks are numbered as they are added, and one may be added twice. */
void block_set_add(struct block_set *set, struct shard *shard, uint32_t number);

/* TFRD_OK if the set is ready, TFRD_AGAIN, or why it never will be. It is cheap, so ask before each batch.
 * Needed sets that were ready stay so until the loop next waits, whatever else their loader asks for. */
int block_set_request(struct block_set *set, enum block_urgency urgency, tfrd_error *error);

struct block_view block_set_view(const struct block_set *set, size_t place);

/* Keep a ready set from being taken back, while a batch is made of it. */
void block_set_use(struct block_set *set);
void block_set_unuse(struct block_set *set);

/* Grows while it loads. */
uint64_t block_set_progress(const struct block_set *set);

/* Looks for a mapped page that does not come, in the sets that the account's jobs are reading. */
void block_sets_probe(struct account *account);

/* A shard whose reading holds up one of an account's needed sets, or its probe; or NULL. */
const struct shard *block_sets_awaited_shard(const struct account *account);
