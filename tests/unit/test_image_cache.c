/* The image cache: its books, what it gives back to the kernel, and workers that meet evictions. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "feature/image/cache.h"
#include "unit.h"

#define LIMIT (8 * MiB)

static size_t size_of(uint64_t record)
{
    return 1 + random_mix(record) % 100000;
}

/* Returns the entry, filled with the record's number; or NULL if there is no room. */
static struct cache_entry *obtain(struct image_cache *cache, uint64_t record)
{
    struct cache_entry *entry = image_cache_claim(cache, (struct cache_key){record, 1}, size_of(record));
    if (entry && entry->state != CACHE_ENTRY_READY) {
        memset(entry->pixels, (int)record, size_of(record));
        image_cache_settle(cache, entry, true);
    }
    return entry;
}

static bool is_mapped(const uint8_t *address)
{
    unsigned char is_resident;
    return mincore((void *)(address - (uintptr_t)address % (uintptr_t)getpagesize()), 1, &is_resident) == 0;
}

START_TEST(evicted_images_leave_memory_once_nobody_reads_them)
{
    struct budget budget;
    budget_init(&budget, NULL, LIMIT);
    struct image_cache *cache = image_cache_new(&budget);
    const uint8_t *pixels[1000];
    uint64_t count = 0, bytes = 0;
    for (struct cache_entry *entry = obtain(cache, 0); entry; entry = obtain(cache, ++count)) {
        pixels[count] = entry->pixels;
        bytes += size_of(count);
        cache_entry_release(entry);
    }
    ck_assert(bytes > LIMIT / 100 * 95 && budget.used >= bytes);

    struct cache_entry *held = obtain(cache, 0);
    ck_assert_uint_ge(image_cache_shrink(cache, UINT64_MAX), bytes);
    ck_assert(held->pixels[0] == 0 && budget.used > 0 && budget.used < LIMIT / 8);
    cache_entry_release(held);
    ck_assert_uint_eq(budget.used, 0);
    for (size_t i = 0; i < count; i++)
        ck_assert(!is_mapped(pixels[i]));
    image_cache_free(cache);
    budget_deinit(&budget);
}

START_TEST(an_image_that_fails_in_every_epoch_takes_its_room_once)
{
    struct budget budget;
    budget_init(&budget, NULL, LIMIT);
    struct image_cache *cache = image_cache_new(&budget);
    struct cache_key key = {0, 1};
    for (int epoch = 0; epoch < 100; epoch++) {
        bool is_claimed;
        struct cache_entry *entry = image_cache_claim(cache, key, MiB);
        ck_assert(entry && !image_cache_find(cache, key, &is_claimed) && is_claimed);
        image_cache_settle(cache, entry, false);
        cache_entry_release(entry);
        ck_assert(!image_cache_find(cache, key, &is_claimed) && !is_claimed);
    }
    image_cache_free(cache);
    budget_deinit(&budget);
}

/* Returns non-null if it saw wrong pixels. */
static void *read_and_evict(void *cache)
{
    static atomic_uint seeds;
    struct random random = {seeds++};
    for (int i = 0; i < 3000; i++) {
        uint64_t record = random_below(&random, 40);
        struct cache_entry *entry = obtain(cache, record);
        if (i % 50 == 0)
            image_cache_shrink(cache, 1);
        if (entry && (entry->pixels[0] != record || entry->pixels[size_of(record) - 1] != record))
            return entry;
        cache_entry_release(entry);
    }
    return NULL;
}

START_TEST(workers_see_whole_images_while_others_evict)
{
    struct budget budget;
    budget_init(&budget, NULL, MiB);
    struct image_cache *cache = image_cache_new(&budget);
    pthread_t threads[4];
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, read_and_evict, cache), 0);
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        ck_assert_ptr_null(wrong);
    }
    image_cache_free(cache);
    ck_assert_uint_eq(budget.used, 0);
    budget_deinit(&budget);
}

int main(void)
{
    const TTest *const tests[] = {
        evicted_images_leave_memory_once_nobody_reads_them,
        an_image_that_fails_in_every_epoch_takes_its_room_once,
        workers_see_whole_images_while_others_evict,
    };
    return unit_run("image_cache", tests, ARRAY_SIZE(tests));
}
