/* A thread that needs both locks takes its stripe's before the cache's. */
#include "feature/image/cache.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"

#define STRIPES 64      /* so that many workers seldom meet at one lock */
#define BUCKET_BYTES 16 /* an entry's share of its stripe's table */
#define ALIGNMENT 64

/* A new segment is a sixteenth of what the cache holds, so an eviction takes little more than was asked for. */
#define SEGMENT_SHARE 16
#define LEAST_SEGMENT (256 * KiB)
#define LARGEST_SEGMENT (64 * MiB)

/* A hit reads a random image, which costs far fewer page walks on huge pages. */
#define LEAST_HUGE_SEGMENT (16 * MiB)

/* The head of a mapping. Only the pages that its entries reach are touched, and only those are charged. */
struct cache_segment {
    struct cache_segment *older;
    atomic_size_t references; /* the cache's, and one for each reference to an entry */
    size_t size, used, page;
    struct charge charge;
    _Alignas(ALIGNMENT) uint8_t entries[];
};

struct stripe {
    pthread_mutex_t lock;
    pthread_cond_t settled;
    struct map entries;
};

struct image_cache {
    struct budget *budget;
    pthread_mutex_t lock; /* for the list of segments, and the end of the newest */
    struct cache_segment *newest;
    uint64_t bytes; /* charged for all listed segments */
    struct stripe stripes[STRIPES];
};

static size_t segment_touched(size_t used, size_t page)
{
    return round_up(used + ALIGNMENT, page);
}

static struct cache_segment *segment_new(struct image_cache *cache, size_t entry_size)
{
    size_t least = sizeof(struct cache_segment) + entry_size + ALIGNMENT;
    size_t size = MAX(CLAMP(cache->bytes / SEGMENT_SHARE, LEAST_SEGMENT, LARGEST_SEGMENT), least);
    size_t page = size >= LEAST_HUGE_SEGMENT ? HUGE_PAGE : (size_t)getpagesize();
    size = round_up(size, page);

    /* The mapping need not start on a huge page, so one more may be touched than its entries fill. */
    size_t spare = page == HUGE_PAGE ? HUGE_PAGE : 0;
    if (budget_lacking(cache->budget, round_up(least, page) + spare + BUCKET_BYTES))
        return NULL;
    struct charge charge = {0};
    if (!charge_take(&charge, cache->budget, page + spare))
        return NULL;
    struct cache_segment *segment = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (segment == MAP_FAILED) {
        charge_refund(&charge);
        return NULL;
    }
    madvise(segment, size, page == HUGE_PAGE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    *segment = (struct cache_segment){
        .older = cache->newest, .references = 1, .size = size, .used = sizeof *segment, .page = page, .charge = charge};
    cache->newest = segment;
    cache->bytes += charge.bytes;
    return segment;
}

static void segment_unref(struct cache_segment *segment)
{
    if (atomic_fetch_sub(&segment->references, 1) > 1)
        return;
    struct charge charge = segment->charge;
    munmap(segment, segment->size);
    charge_refund(&charge);
}

/* Adds an entry that is not yet listed to the newest segment. NULL if there is no room. */
static struct cache_entry *append_entry(struct image_cache *cache, struct cache_key key, size_t size)
{
    struct cache_segment *segment = cache->newest;
    if (!segment || segment->used + size + ALIGNMENT > segment->size)
        segment = segment_new(cache, size);
    if (!segment)
        return NULL;
    size_t cost = segment_touched(segment->used + size, segment->page) - segment_touched(segment->used, segment->page);
    if (!charge_take(&segment->charge, cache->budget, cost + BUCKET_BYTES))
        return NULL;
    cache->bytes += cost + BUCKET_BYTES;
    struct cache_entry *entry = (struct cache_entry *)((uint8_t *)segment + segment->used);
    *entry = (struct cache_entry){.key = key, .segment = segment, .size = size};
    segment->used += size;
    return entry;
}

struct image_cache *image_cache_new(struct budget *budget)
{
    struct image_cache *cache = malloc(sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (struct image_cache){.budget = budget, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; i < STRIPES; i++)
        cache->stripes[i] = (struct stripe){.lock = PTHREAD_MUTEX_INITIALIZER, .settled = PTHREAD_COND_INITIALIZER};
    return cache;
}

void image_cache_free(struct image_cache *cache)
{
    /* With the tables gone too, no entry has to be taken out of them. */
    while (cache->newest) {
        struct cache_segment *segment = cache->newest;
        assert(segment->references == 1);
        cache->newest = segment->older;
        segment_unref(segment);
    }
    for (size_t i = 0; i < STRIPES; i++)
        map_deinit(&cache->stripes[i].entries);
    free(cache);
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

static struct cache_segment *take_newest(struct image_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    struct cache_segment *segment = cache->newest;
    if (segment) {
        cache->newest = segment->older;
        cache->bytes -= segment->charge.bytes;
    }
    pthread_mutex_unlock(&cache->lock);
    return segment;
}

/* The segment has left the list, so it gains no entries. */
static void unlist_entries(struct image_cache *cache, struct cache_segment *segment)
{
    for (size_t at = sizeof *segment; at < segment->used;) {
        struct cache_entry *entry = (struct cache_entry *)((uint8_t *)segment + at);
        struct stripe *stripe = lock_stripe(cache, entry->key);
        if (entry->is_listed)
            map_remove(&stripe->entries, &entry->node);
        if (stripe->entries.count == 0)
            map_deinit(&stripe->entries);
        pthread_mutex_unlock(&stripe->lock);
        at += entry->size;
    }
}

uint64_t image_cache_shrink(struct image_cache *cache, uint64_t bytes)
{
    uint64_t freed = 0;
    while (freed < bytes) {
        struct cache_segment *segment = take_newest(cache);
        if (!segment)
            break;
        freed += segment->charge.bytes;
        unlist_entries(cache, segment);
        segment_unref(segment);
    }
    return freed;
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

/* Under the stripe's lock, which an eviction must pass before it gives up the cache's reference. */
static void entry_ref(struct cache_entry *entry)
{
    assert(entry->is_listed);
    entry->segment->references++;
}

void cache_entry_release(struct cache_entry *entry)
{
    if (entry)
        segment_unref(entry->segment);
}

struct cache_entry *image_cache_find(struct image_cache *cache, struct cache_key key, bool *is_claimed)
{
    struct stripe *stripe = lock_stripe(cache, key);
    struct cache_entry *entry = look_up(stripe, key);
    *is_claimed = entry && entry->state == CACHE_ENTRY_CLAIMED;
    if (entry && entry->state == CACHE_ENTRY_READY)
        entry_ref(entry);
    else
        entry = NULL;
    pthread_mutex_unlock(&stripe->lock);
    return entry;
}

static struct cache_entry *admit(struct image_cache *cache, struct stripe *stripe, struct cache_key key, size_t bytes)
{
    pthread_mutex_lock(&cache->lock);
    struct cache_entry *entry = append_entry(cache, key, sizeof *entry + round_up(bytes, ALIGNMENT));
    pthread_mutex_unlock(&cache->lock);
    if (!entry)
        return NULL;
    entry->is_listed = map_insert(&stripe->entries, &entry->node, hash_of(key));
    return entry->is_listed ? entry : NULL;
}

struct cache_entry *image_cache_claim(struct image_cache *cache, struct cache_key key, size_t bytes)
{
    struct stripe *stripe = lock_stripe(cache, key);
    struct cache_entry *entry = look_up(stripe, key);
    while (entry && entry->state == CACHE_ENTRY_CLAIMED) {
        pthread_cond_wait(&stripe->settled, &stripe->lock);
        entry = look_up(stripe, key);
    }
    if (!entry)
        entry = admit(cache, stripe, key, bytes);
    if (entry) {
        assert(sizeof *entry + bytes <= entry->size);
        entry_ref(entry);
        if (entry->state == CACHE_ENTRY_EMPTY)
            entry->state = CACHE_ENTRY_CLAIMED;
    }
    pthread_mutex_unlock(&stripe->lock);
    return entry;
}

void image_cache_settle(struct image_cache *cache, struct cache_entry *entry, bool is_good)
{
    struct stripe *stripe = lock_stripe(cache, entry->key);
    assert(entry->state == CACHE_ENTRY_CLAIMED);
    entry->state = is_good ? CACHE_ENTRY_READY : CACHE_ENTRY_EMPTY;
    pthread_cond_broadcast(&stripe->settled);
    pthread_mutex_unlock(&stripe->lock);
}
