#include "feature/cache.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/random.h"

#define STRIPES 64 /* so that many workers seldom meet at one lock */
#define ENTRY_OVERHEAD (sizeof(struct cache_entry) + 32)

struct stripe {
    pthread_mutex_t lock;
    pthread_cond_t settled;
    struct map entries;
};

struct image_cache {
    struct budget *budget;
    struct stripe stripes[STRIPES];
};

struct image_cache *image_cache_new(struct budget *budget)
{
    struct image_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    cache->budget = budget;
    for (size_t i = 0; i < STRIPES; i++)
        cache->stripes[i] = (struct stripe){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return cache;
}

void image_cache_free(struct image_cache *cache)
{
    image_cache_shrink(cache, UINT64_MAX);
    for (size_t i = 0; i < STRIPES; i++)
        map_deinit(&cache->stripes[i].entries);
    free(cache);
}

void cache_entry_release(struct cache_entry *entry)
{
    if (entry && atomic_fetch_sub(&entry->references, 1) == 1) {
        charge_refund(&entry->charge);
        free(entry);
    }
}

static uint64_t shrink_stripe(struct stripe *stripe, uint64_t bytes)
{
    uint64_t freed = 0;
    pthread_mutex_lock(&stripe->lock);
    for (size_t i = 0; i < stripe->entries.bucket_count && freed < bytes; i++) {
        for (struct map_node *node = stripe->entries.buckets[i], *next; node; node = next) {
            struct cache_entry *entry = container_of(node, struct cache_entry, node);
            next = node->next;
            if (!entry->is_ready)
                continue;
            freed += entry->charge.bytes;
            map_remove(&stripe->entries, node);
            cache_entry_release(entry);
        }
    }
    pthread_mutex_unlock(&stripe->lock);
    return freed;
}

uint64_t image_cache_shrink(struct image_cache *cache, uint64_t bytes)
{
    uint64_t freed = 0;
    for (size_t i = 0; i < STRIPES && freed < bytes; i++)
        freed += shrink_stripe(&cache->stripes[i], bytes - freed);
    return freed;
}

static uint64_t hash_of(struct cache_key key)
{
    return random_derive(key.recipe, key.record);
}

static struct stripe *lock_stripe(struct image_cache *cache, struct cache_key key)
{
    struct stripe *stripe = &cache->stripes[(hash_of(key) >> 48) % STRIPES];
    pthread_mutex_lock(&stripe->lock);
    return stripe;
}

static struct cache_entry *look_up(const struct stripe *stripe, struct cache_key key)
{
    for (struct map_node *node = map_first(&stripe->entries, hash_of(key)); node; node = map_next(node)) {
        struct cache_entry *entry = container_of(node, struct cache_entry, node);
        if (entry->key.record == key.record && entry->key.recipe == key.recipe)
            return entry;
    }
    return NULL;
}

struct cache_entry *image_cache_find(struct image_cache *cache, struct cache_key key)
{
    struct stripe *stripe = lock_stripe(cache, key);
    struct cache_entry *entry = look_up(stripe, key);
    if (entry && entry->is_ready)
        entry->references++;
    else
        entry = NULL;
    pthread_mutex_unlock(&stripe->lock);
    return entry;
}

static struct cache_entry *admit(struct image_cache *cache, struct stripe *stripe, struct cache_key key, size_t bytes)
{
    struct charge charge = {0};
    if (!charge_take(&charge, cache->budget, bytes + ENTRY_OVERHEAD))
        return NULL;
    struct cache_entry *entry = malloc(sizeof *entry + bytes);
    if (entry) {
        *entry = (struct cache_entry){.key = key, .references = 1, .charge = charge};
        if (map_insert(&stripe->entries, &entry->node, hash_of(key)))
            return entry;
    }
    free(entry);
    charge_refund(&charge);
    return NULL;
}

struct cache_entry *image_cache_claim(struct image_cache *cache, struct cache_key key, size_t bytes)
{
    struct stripe *stripe = lock_stripe(cache, key);
    struct cache_entry *entry;
    while ((entry = look_up(stripe, key)) && !entry->is_ready)
        pthread_cond_wait(&stripe->settled, &stripe->lock);
    if (entry || (entry = admit(cache, stripe, key, bytes)))
        entry->references++;
    pthread_mutex_unlock(&stripe->lock);
    return entry;
}

void image_cache_settle(struct image_cache *cache, struct cache_entry *entry, bool is_good)
{
    struct stripe *stripe = lock_stripe(cache, entry->key);
    entry->is_ready = is_good;
    if (!is_good) {
        map_remove(&stripe->entries, &entry->node);
        entry->references--; /* the caller still has one */
    }
    pthread_cond_broadcast(&stripe->settled);
    pthread_mutex_unlock(&stripe->lock);
}
