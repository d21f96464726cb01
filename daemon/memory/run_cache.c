#include "memory/run_cache.h"

#include <stdlib.h>

#define SPARE_MS 2000
#define SPARES_SEARCHED 64

static void punch(struct cleanup *cleanup)
{
    struct arena_run *run = container_of(cleanup, struct arena_run, cleanup);
    arena_punch(run->data, run->size);
}

static void on_punched(struct cleanup *cleanup)
{
    struct arena_run *run = container_of(cleanup, struct arena_run, cleanup);
    arena_give(&run->cache->arena, run->data, run->size);
    free(run);
}

static bool free_oldest(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    struct run_cache *cache = container_of(reclaimer, struct run_cache, reclaimer);
    if (list_is_empty(&cache->spare_runs))
        return false;
    struct arena_run *run = container_of(list_shift(&cache->spare_runs), struct arena_run, spare_link);
    charge_refund(&run->charge);
    workers_clean_up(cache->memory->workers, &run->cleanup);
    return true;
}

static bool expire(struct reclaimer *reclaimer)
{
    struct run_cache *cache = container_of(reclaimer, struct run_cache, reclaimer);
    while (!list_is_empty(&cache->spare_runs)) {
        const struct arena_run *oldest = list_first(&cache->spare_runs, struct arena_run, spare_link);
        if (memory_now_ms(cache->memory) - oldest->spare_since_ms < SPARE_MS)
            return true;
        free_oldest(reclaimer, 0);
    }
    return false;
}

void run_cache_init(struct run_cache *cache, struct memory *memory)
{
    *cache = (struct run_cache){.memory = memory,
                                .arena.size = 3 * MIN(memory->budget.limit, memory->machine_bytes),
                                .reclaimer = {.reclaim = free_oldest, .expire = expire}};
    list_init(&cache->spare_runs);
    memory_add_reclaimer(memory, &cache->reclaimer, RECLAIM_SPARE);
}

void run_cache_deinit(struct run_cache *cache)
{
    arena_deinit(&cache->arena);
}

struct arena_run *run_cache_take_spare(struct run_cache *cache, size_t size)
{
    size_t searched = 0;
    list_for_each (run, &cache->spare_runs, struct arena_run, spare_link) {
        if (run->size == size) {
            list_remove(&run->spare_link);
            return run;
        }
        if (++searched == SPARES_SEARCHED)
            break;
    }
    return NULL;
}

struct arena_run *run_cache_take_new(struct run_cache *cache, size_t size)
{
    struct arena_run *run = malloc(sizeof *run);
    uint8_t *data = run ? arena_take(&cache->arena, size) : NULL;
    if (!data) {
        free(run);
        return NULL;
    }
    *run = (struct arena_run){cache, data, size, .cleanup = {.run = punch, .done = on_punched, .bytes = size}};
    charge_force(&run->charge, &cache->memory->passing, size);
    return run;
}

void arena_run_give_up(struct arena_run *run)
{
    run->spare_since_ms = memory_now_ms(run->cache->memory);
    list_append(&run->cache->spare_runs, &run->spare_link);
    memory_expire_later(run->cache->memory);
}
