/* The shards of one source, in order, as an open gathers them and a dataset keeps them. There may be a million, so the
 * loop never passes over all of them in one turn: sums are kept as the list grows, and it is let go of in slices. */
#pragma once

#include "dataset/shard.h"

#define SHARDS_A_TURN 1024 /* that the loop goes through before it serves others again */

/* All zeros is empty, and has no room. */
struct shard_list {
    struct shard **all; /* references */
    size_t count;
    uint64_t blocks, index_bytes; /* of those that shard_list_count has seen */
};

/* False for want of memory. */
bool shard_list_init(struct shard_list *list, size_t capacity);

/* Leaves the list empty at once. The last of its shards may be let go of in a later turn. */
void shard_list_deinit(struct shard_list *list, struct catalogue *catalogue);

/* Takes the reference. */
void shard_list_add(struct shard_list *list, struct shard *shard);

/* Once for each place, when the shard there has its index. */
void shard_list_count(struct shard_list *list, size_t place);

/* Readies the catalogue to let go of lists, and to hurry with that when memory is short. */
void shard_lists_init(struct catalogue *catalogue);
