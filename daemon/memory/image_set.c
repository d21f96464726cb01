#include "memory/image_set.h"

#include <assert.h>
#include <stdlib.h>

#define LINGER_MS 60000

static void image_set_free(struct image_set *set)
{
    assert(set->references == 0);
    list_remove(&set->link);
    image_cache_free(set->cache);
    free(set);
}

static bool expire(struct reclaimer *reclaimer)
{
    struct image_sets *sets = container_of(reclaimer, struct image_sets, reclaimer);
    const struct budget *budget = &sets->memory->budget;

    /* Unused images must not keep out those of a dataset that is in use. */
    bool is_wanted = false, any_left = false;
    list_for_each (set, &sets->list, struct image_set, link)
        is_wanted |= set->references && budget->used > budget->limit / 4 * 3;
    list_for_each (set, &sets->list, struct image_set, link) {
        if (set->references)
            continue;
        if (is_wanted || memory_now_ms(sets->memory) - set->idle_since_ms >= LINGER_MS)
            image_set_free(set);
        else
            any_left = true;
    }
    return any_left;
}

/* Unused sets' images go first. */
static bool reclaim(struct reclaimer *reclaimer, uint64_t bytes)
{
    struct image_sets *sets = container_of(reclaimer, struct image_sets, reclaimer);
    for (int in_use = 0; in_use <= 1; in_use++) {
        list_for_each (set, &sets->list, struct image_set, link) {
            uint64_t freed = (set->references > 0) == in_use ? image_cache_shrink(set->cache, bytes) : 0;
            memory_note_heap_freed(sets->memory, freed);
            if (freed)
                return true;
        }
    }
    return false;
}

void image_sets_update_limit(struct image_sets *sets)
{
    uint64_t limit = sets->memory->budget.limit;
    sets->budget.limit = limit - limit / 8;
}

void image_sets_init(struct image_sets *sets, struct memory *memory)
{
    *sets = (struct image_sets){.memory = memory, .reclaimer = {.reclaim = reclaim, .expire = expire}};
    list_init(&sets->list);
    budget_init(&sets->budget, &memory->passing, 0);
    image_sets_update_limit(sets);
    memory_add_reclaimer(memory, &sets->reclaimer, RECLAIM_DECODED);
}

void image_sets_deinit(struct image_sets *sets)
{
    list_for_each (set, &sets->list, struct image_set, link)
        image_set_free(set);
    budget_deinit(&sets->budget);
}

struct image_set *image_set_get(struct image_sets *sets, uint64_t fingerprint)
{
    list_for_each (set, &sets->list, struct image_set, link) {
        if (set->fingerprint == fingerprint) {
            set->references++;
            return set;
        }
    }
    struct image_set *set = malloc(sizeof *set);
    struct image_cache *cache = set ? image_cache_new(&sets->budget) : NULL;
    if (!cache) {
        free(set);
        return NULL;
    }
    *set = (struct image_set){.sets = sets, .fingerprint = fingerprint, .references = 1, .cache = cache};
    list_append(&sets->list, &set->link);
    expire(&sets->reclaimer);
    return set;
}

void image_set_unref(struct image_set *set)
{
    if (!set || --set->references)
        return;
    set->idle_since_ms = memory_now_ms(set->sets->memory);
    memory_expire_later(set->sets->memory);
}
