#include "stream/image_set.h"

#include <stdlib.h>

#define LINGER_MS 60000

struct image_set *image_set_acquire(struct engine *engine, uint64_t fingerprint)
{
    list_for_each (set, &engine->image_sets, struct image_set, link) {
        if (set->fingerprint == fingerprint) {
            set->users++;
            return set;
        }
    }
    struct image_set *set = malloc(sizeof *set);
    struct image_cache *cache = set ? image_cache_new(&engine->image_budget) : NULL;
    if (!cache) {
        free(set);
        return NULL;
    }
    *set = (struct image_set){.fingerprint = fingerprint, .users = 1, .cache = cache};
    list_append(&engine->image_sets, &set->link);
    image_sets_expire(engine, false);
    return set;
}

void image_set_release(struct engine *engine, struct image_set *set)
{
    if (!set || --set->users)
        return;
    set->idle_since_ms = uv_now(engine->loop);
    engine_tidy_later(engine);
}

bool image_sets_expire(struct engine *engine, bool all)
{
    /* Unused images must not keep out those of a dataset that is in use. */
    bool is_wanted = false, any_left = false;
    list_for_each (set, &engine->image_sets, struct image_set, link)
        is_wanted |= set->users && engine->budget.used > engine->budget.limit / 4 * 3;
    list_for_each (set, &engine->image_sets, struct image_set, link) {
        if (set->users)
            continue;
        if (!all && !is_wanted && uv_now(engine->loop) - set->idle_since_ms < LINGER_MS) {
            any_left = true;
            continue;
        }
        list_remove(&set->link);
        image_cache_free(set->cache);
        free(set);
    }
    return any_left;
}

bool image_sets_shrink(struct engine *engine, uint64_t bytes)
{
    for (int in_use = 0; in_use <= 1; in_use++) {
        list_for_each (set, &engine->image_sets, struct image_set, link) {
            if ((set->users > 0) == in_use && image_cache_shrink(set->cache, bytes))
                return true;
        }
    }
    return false;
}
