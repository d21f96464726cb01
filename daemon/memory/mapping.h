/* A mapping of a whole shard, shared by the blocks that lie in it. The first job that needs it makes it. */
#pragma once

#include "dataset/shard.h"

/* Of all shards. */
struct mappings {
    struct workers *workers;
    size_t count;
};

struct mapping {
    struct mappings *mappings;
    struct shard *shard;
    const uint8_t *_Atomic data; /* or NULL */
    size_t references;
    uint64_t served_bytes;
    struct cleanup cleanup;
};

/* False if the shard is not to be mapped, or the kernel's mappings are running out. */
bool mappings_allow(const struct mappings *mappings, const struct shard *shard);

/* Returns a reference, for a block of `bytes`; or NULL for want of memory. */
struct mapping *mapping_get(struct mappings *mappings, struct shard *shard, uint64_t bytes);
void mapping_unref(struct mapping *mapping);

/* On a worker: sets `data`, if it is not set. */
int mapping_make(struct mapping *mapping, tfrd_error *error);
