/* One dataset's image cache, found by the dataset's fingerprint. It outlives its last user by a minute, so that the
 * next job of a sweep, or the next loader of one program, finds it warm. */
#pragma once

#include "stream/engine.h"

struct image_set {
    struct list link;
    uint64_t fingerprint, idle_since_ms;
    size_t users;
    struct image_cache *cache;
};

/* NULL for want of memory. */
struct image_set *image_set_acquire(struct engine *engine, uint64_t fingerprint);
void image_set_release(struct engine *engine, struct image_set *set);

/* Frees the sets that have been unused too long, or all unused ones. Says whether any unused one is left. */
bool image_sets_expire(struct engine *engine, bool all);

/* Frees about `bytes` of images, unused sets' first. Says whether it freed any. */
bool image_sets_shrink(struct engine *engine, uint64_t bytes);
