/* One dataset's image cache, found by the dataset's fingerprint. It outlives its last user by a minute, so that the
 * next job of a sweep, or the next loader of one program, finds it warm. */
#pragma once

#include "base/memory.h"
#include "feature/image/cache.h"

struct image_sets {
    struct memory *memory;
    struct budget budget; /* smaller than the daemon's, so that images never crowd out everything else */
    struct list list;
    struct reclaimer reclaimer;
    struct cache_counters counters;
};

struct image_set {
    struct list link;
    struct image_sets *sets;
    uint64_t fingerprint, idle_since_ms;
    size_t references;
    struct image_cache *cache;
};

void image_sets_init(struct image_sets *sets, struct memory *memory);
void image_sets_deinit(struct image_sets *sets);

/* After the daemon's limit has changed. */
void image_sets_update_limit(struct image_sets *sets);

/* Returns a reference, or NULL for want of memory. */
struct image_set *image_set_get(struct image_sets *sets, uint64_t fingerprint);
void image_set_unref(struct image_set *set);
