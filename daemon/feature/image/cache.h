/* Decoded images of one dataset, kept while memory lasts. Safe on any thread.
 *
 * Every epoch reads every image once in a new order, so evicting one to admit another gains nothing: the cache keeps
 * what came first, and a dataset that is larger than it gets hits in proportion.
 *
 * Images lie end to end in segments, each a mapping of its own, and leave a segment at a time. So what the budget is
 * refunded is what the kernel gets back. */
#pragma once

#include "base/budget.h"
#include "base/map.h"

struct image_cache;

struct cache_key {
    uint64_t record, recipe; /* @index; and a hash of the key, the place in its list and the steps so far */
};

enum cache_entry_state {
    CACHE_ENTRY_EMPTY, /* its decoding failed, and whoever claims it next tries again */
    CACHE_ENTRY_CLAIMED,
    CACHE_ENTRY_READY,
};

struct cache_entry {
    struct map_node node;
    struct cache_key key;
    struct cache_segment *segment;
    size_t size; /* with this header */
    bool is_listed;
    enum cache_entry_state state;
    const char *mending;           /* what the decoder had to make good, or NULL */
    _Alignas(64) uint8_t pixels[]; /* with 64 readable bytes after them */
};

struct cache_counters {
    atomic_uint_least64_t hits, decodes;
};

struct image_cache *image_cache_new(struct budget *budget);

/* Nobody may be using it. */
void image_cache_free(struct image_cache *cache);

/* Evicts images until `bytes` have gone, and returns how many did. What a worker is reading goes when it has done. */
uint64_t image_cache_shrink(struct image_cache *cache, uint64_t bytes);

/* Returns a reference to a ready entry, or NULL. `is_claimed` tells whether another worker is decoding the image. */
struct cache_entry *image_cache_find(struct image_cache *cache, struct cache_key key, bool *is_claimed);

/* Returns a reference to the entry, after waiting for whoever is decoding it; or NULL if there is no room. If it is not
 * ready, the caller must fill its `bytes` of pixels and call image_cache_settle, and must not fault in between. */
struct cache_entry *image_cache_claim(struct image_cache *cache, struct cache_key key, size_t bytes);
void image_cache_settle(struct image_cache *cache, struct cache_entry *entry, bool is_good);

/* Takes NULL too. */
void cache_entry_release(struct cache_entry *entry);
