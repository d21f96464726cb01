/* The shards and datasets that are in use, each held once for all loaders. shard.c and dataset.c keep its lists.
 * It belongs to the loop, and so does everything in this folder unless it says otherwise. */
#pragma once

#include "base/limit.h"
#include "base/map.h"
#include "dataset/scan_memory.h"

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
    struct scan_memory scans;
    uint64_t shards_scanned;
};

void catalogue_init(struct catalogue *catalogue, struct memory *memory, struct limits limits, const char *cache_folder);
void catalogue_deinit(struct catalogue *catalogue);
