/* The shards and datasets that are in use, each held once for all loaders. shard.c, shard_list.c and dataset.c
 * keep its lists. It belongs to the loop, and so does everything in this folder unless it says otherwise. */
#pragma once

#include "base/limit.h"
#include "base/map.h"
#include "dataset/scan_memory.h"
#include "proto/error.h"

struct shard;

/* For whoever keeps something of a shard's. */
struct catalogue_listener {
    void (*on_shard_unused)(struct catalogue_listener *listener, struct shard *shard); /* no dataset has it now */
};

struct catalogue {
    struct workers *workers;
    struct memory *memory;
    struct limits limits;
    const char *cache_folder;            /* or NULL; borrowed */
    struct catalogue_listener *listener; /* or NULL */

    struct map shards;
    struct list datasets;
    struct reclaimer idle_datasets;
    struct list dropped_lists;
    struct deferred drop_more;
    struct reclaimer dropped_reclaimer;
    struct scan_memory scans;
    uint64_t shards_scanned;
};

void catalogue_init(struct catalogue *catalogue, struct memory *memory, struct limits limits, const char *cache_folder);
void catalogue_deinit(struct catalogue *catalogue);

/* For `bytes` of indexes or tables that memory_allow_lasting has refused; the error already says what they are for.
 * Its code becomes TFRD_AGAIN if other loaders may be in the way, and else a LimitError. */
int catalogue_refuse(const struct catalogue *catalogue, uint64_t bytes, tfrd_error *error);
