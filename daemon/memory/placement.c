#include "memory/placement.h"

#define UNSPILLABLE_SHARE 16

struct block_cost placement_cost(const struct block_cache *cache, const struct wanted_block *wanted, size_t count)
{
    struct block_cost sum = {0};
    for (size_t i = 0; i < count; i++) {
        struct block_cost cost = block_cache_cost(cache, wanted[i].shard, wanted[i].number);
        sum.tables += cost.tables;
        sum.copied += cost.copied;
    }
    return sum;
}

/* Slots, working space and tables cannot spill, and a loader's windows cannot take memory from each other. So copies
 * leave some to those, unless the loader is alone and reads one lane, which it was promised in memory. */
static uint64_t room_to_leave(const struct account *account)
{
    const struct accounts *accounts = account->accounts;
    const struct block_need *need = &account->promise.blocks;
    bool is_alone = accounts->list.next == accounts->list.previous;
    if (is_alone && need->lanes_cost == need->cost)
        return 0;
    uint64_t tables = need->lanes_cost - MIN(need->lanes_cost, need->lanes_copied);
    return tables + MAX(accounts->memory->budget.limit / UNSPILLABLE_SHARE, SPILL_STAGING);
}

static struct block *get_copy(struct placer *placer, const struct wanted_block *wanted, uint64_t tables_to_come)
{
    struct accounts *accounts = placer->account->accounts;
    struct block_cache *cache = accounts->blocks;
    if (!placer->has_spilled && placer->copied < placer->most_copied) {
        struct block *block;
        cache->kept_free = tables_to_come + room_to_leave(placer->account);
        do
            block = block_cache_get(cache, wanted->shard, wanted->number, PLACE_IN_MEMORY);
        while (!block && placer->may_take_from_idle && account_take_from_idle(placer->account));
        cache->kept_free = 0;
        if (block)
            return block;
    }
    struct block *block = block_cache_get(cache, wanted->shard, wanted->number, PLACE_IN_SPILL);
    placer->has_spilled |= block != NULL;
    return block ? block : block_cache_get(cache, wanted->shard, wanted->number, PLACE_IN_MEMORY);
}

bool placement_get_blocks(struct placer *placer, struct wanted_block *wanted, size_t count)
{
    struct block_cache *cache = placer->account->accounts->blocks;

    /* Those that are there first, so that making room for the others cannot evict them. */
    for (size_t i = 0; i < count; i++) {
        struct block *earlier = wanted[i].block;
        wanted[i].block = block_cache_find(wanted[i].shard, wanted[i].number);
        if (earlier)
            block_unref(earlier);
    }
    uint64_t tables_to_come = placement_cost(cache, wanted, count).tables;
    for (struct wanted_block *one = wanted; one < wanted + count; one++) {
        if (one->block)
            continue;
        struct block_cost cost = block_cache_cost(cache, one->shard, one->number);
        tables_to_come -= MIN(tables_to_come, cost.tables);
        if (placer->may_overdraw)
            one->block = block_cache_get(cache, one->shard, one->number, PLACE_ANYWHERE);
        else if (cost.copied && spill_is_usable(&cache->spill))
            one->block = get_copy(placer, one, tables_to_come);
        else
            one->block = block_cache_get(cache, one->shard, one->number, PLACE_IN_MEMORY);
        if (!one->block)
            return false;
        placer->copied += one->block->spill_run ? 0 : cost.copied;
    }
    return !placer->has_spilled || memory_make_room(cache->memory, SPILL_STAGING, RECLAIM_DECODED);
}
