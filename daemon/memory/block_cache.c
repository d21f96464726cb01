#include "memory/block_cache.h"

#include <assert.h>
#include <stdlib.h>

#include "record/frame.h"

#define PAGE_TABLE_SHARE 512    /* of the bytes that are mapped */
#define SPILL_FOLDER "/var/tmp" /* if the cache's will not do */
#define TURN_MS 3000
#define TURN_WITH_SPILL_MS 100 /* whoever loses blocks then gets them back for good, in the spill file */

static void clear_block(struct cleanup *cleanup)
{
    struct block *block = container_of(cleanup, struct block, cleanup);
    if (block->mapping && block->data)
        block_unload(block->data, block_facts(block)->bytes);
    free(block->heap);
    free(block->records);
    free(block->error);
}

static void on_block_cleared(struct cleanup *cleanup)
{
    struct block *block = container_of(cleanup, struct block, cleanup);
    memory_note_heap_freed(block->cache->memory, cleanup->bytes);
    mapping_unref(block->mapping);
    shard_unref(block->shard);
    free(block);
}

static bool is_findable(const struct block *block)
{
    return block->shard->blocks[block->number] == block;
}

static void detach(struct block *block)
{
    if (is_findable(block))
        block->shard->blocks[block->number] = NULL;
    list_remove(&block->shard_link);
}

static void free_block(struct block *block)
{
    detach(block);
    list_remove(&block->idle_link);
    block->cleanup.bytes = block->data ? block->charge.bytes : 0;
    charge_refund(&block->charge);
    if (block->run)
        arena_run_give_up(block->run);
    if (block->spill_run)
        spill_run_free(block->spill_run);
    workers_clean_up(block->cache->memory->workers, &block->cleanup);
}

/* The block that went idle last has just been read, so it is the one that is needed again latest. */
static bool evict(struct list *idle)
{
    if (list_is_empty(idle))
        return false;
    free_block(container_of(idle->previous, struct block, idle_link));
    return true;
}

static uint64_t copy_size(const struct index_block *facts)
{
    uint64_t size = (uint64_t)facts->bytes + FRAME_SLACK;
    return size < SMALLEST_RUN ? size : round_up(size, ARENA_UNIT);
}

static uint64_t table_size(uint64_t blocks, uint64_t records, uint64_t bytes)
{
    return blocks * sizeof(struct block) + (records + blocks) * sizeof(struct block_record) + bytes / PAGE_TABLE_SHARE;
}

struct block_cost block_cache_cost(const struct block_cache *cache, const struct shard *shard, uint32_t number)
{
    const struct index_block *facts = &shard->index->blocks[number];
    if (shard->blocks[number])
        return (struct block_cost){0};
    return (struct block_cost){table_size(1, facts->records, facts->bytes),
                               mappings_allow(&cache->mappings, shard) ? 0 : copy_size(facts)};
}

struct block_cost block_cache_dataset_cost(const struct dataset *dataset)
{
    bool are_in_runs = dataset->copied_bytes >= dataset->copied_blocks * SMALLEST_RUN;
    uint64_t rounding = dataset->copied_blocks * (are_in_runs ? ARENA_UNIT : FRAME_SLACK);
    return (struct block_cost){table_size(dataset->blocks.count, dataset->records, dataset->bytes),
                               dataset->copied_bytes + rounding};
}

uint64_t block_memory(const struct block *block)
{
    return block->charge.bytes + (block->run ? block->run->size : 0);
}

uint64_t block_copy_bytes(const struct block *block)
{
    return (uint64_t)block_facts(block)->bytes + FRAME_SLACK;
}

struct block *block_ref(struct block *block)
{
    if (block->references++ == 0)
        list_remove(&block->idle_link);
    return block;
}

void block_unref(struct block *block)
{
    assert(block->references > 0);
    if (--block->references)
        return;
    if (block->state != BLOCK_READY || !block->is_worth_keeping || !block->shard->datasets || !is_findable(block)) {
        free_block(block);
        return;
    }
    bool is_light = block->spill_run && block->charge.bytes < block->spill_run->size / 16;
    list_append(is_light ? &block->cache->idle_spilled : &block->cache->idle_blocks, &block->idle_link);
}

struct block *block_cache_find(struct shard *shard, uint32_t number)
{
    struct block *block = shard->blocks[number];
    return block ? block_ref(block) : NULL;
}

/* If the budget is full, an idle block's run may be of just this size, and its pages then need not be made again. */
static struct arena_run *reuse_run(struct block_cache *cache, size_t size)
{
    struct arena_run *run = run_cache_take_spare(&cache->runs, size);
    while (!run && budget_lacking(&cache->memory->budget, cache->kept_free + size) &&
           list_is_empty(&cache->runs.spare_runs) && evict(&cache->idle_blocks))
        run = run_cache_take_spare(&cache->runs, size);
    return run;
}

static bool place_in_memory(struct block *block, size_t size, bool may_overdraw)
{
    struct block_cache *cache = block->cache;
    if (size >= SMALLEST_RUN)
        block->run = reuse_run(cache, size);
    if (!memory_make_room(cache->memory, cache->kept_free + (block->run ? 0 : size), RECLAIM_DECODED) && !may_overdraw)
        return false;
    if (!block->run && size >= SMALLEST_RUN)
        block->run = run_cache_take_new(&cache->runs, size);
    if (!block->run)
        charge_force(&block->charge, &cache->memory->passing, size);
    return true;
}

static bool place_in_spill(struct block *block, size_t size)
{
    struct block_cache *cache = block->cache;
    if (!spill_is_usable(&cache->spill))
        return false;
    block->spill_run = spill_take(&cache->spill, size);
    while (!block->spill_run && evict(&cache->idle_spilled))
        block->spill_run = spill_take(&cache->spill, size);
    return block->spill_run;
}

static bool place(struct block *block, struct block_cost cost, enum placement placement)
{
    struct block_cache *cache = block->cache;
    bool may_overdraw = placement == PLACE_ANYWHERE;
    if (!memory_make_room(cache->memory, cost.tables, RECLAIM_DECODED) && !may_overdraw)
        return false;
    charge_force(&block->charge, &cache->memory->passing, cost.tables);
    if (cost.copied == 0) {
        block->mapping = mapping_get(&cache->mappings, block->shard, block_facts(block)->bytes);
        return block->mapping;
    }
    if (placement == PLACE_IN_SPILL)
        return place_in_spill(block, cost.copied);
    return place_in_memory(block, cost.copied, false) ||
           (may_overdraw && (place_in_spill(block, cost.copied) || place_in_memory(block, cost.copied, true)));
}

struct block *block_cache_get(struct block_cache *cache, struct shard *shard, uint32_t number, enum placement placement)
{
    struct block *block = block_cache_find(shard, number);
    if (block)
        return block;
    block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = (struct block){cache, shard_ref(shard), number, .references = 1,
                            .cleanup = {.run = clear_block, .done = on_block_cleared}};
    list_init(&block->idle_link);
    list_append(&shard->cached_blocks, &block->shard_link);
    if (!place(block, block_cache_cost(cache, shard, number), placement)) {
        free_block(block);
        return NULL;
    }
    shard->blocks[number] = block;
    return block;
}

void block_cache_forget(struct shard *shard)
{
    list_for_each (block, &shard->cached_blocks, struct block, shard_link) {
        if (block->references == 0)
            free_block(block);
        else
            detach(block);
    }
}

void block_finish_loading(struct block *block, enum block_state state)
{
    struct block_cache *cache = block->cache;
    assert(block->state == BLOCK_LOADING && state != BLOCK_LOADING);
    block->state = state;
    if (state == BLOCK_FAILED)
        shard_unlist(block->shard);
    if (state == BLOCK_MISPLACED)
        spill_pause(&cache->spill);
    if (state == BLOCK_FAILED || state == BLOCK_MISPLACED)
        detach(block);
    if (state != BLOCK_READY)
        return;
    cache->blocks_loaded++;
    cache->blocks_inflated += block->shard->index->totals.compression != COMPRESSION_NONE;
    cache->blocks_spilled += block->spill_run != NULL;
    cache->bytes_loaded += block_facts(block)->bytes;
}

static bool reclaim_idle(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return evict(&container_of(reclaimer, struct block_cache, idle_reclaimer)->idle_blocks);
}

static bool reclaim_spilled(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return evict(&container_of(reclaimer, struct block_cache, spilled_reclaimer)->idle_spilled);
}

static void on_shard_unused(struct catalogue_listener *listener, struct shard *shard)
{
    (void)listener;
    block_cache_forget(shard);
}

void block_cache_init(struct block_cache *cache, struct catalogue *catalogue, uint64_t spill_limit)
{
    struct memory *memory = catalogue->memory;
    *cache = (struct block_cache){.memory = memory,
                                  .mappings = {memory->workers},
                                  .idle_reclaimer = {.reclaim = reclaim_idle},
                                  .spilled_reclaimer = {.reclaim = reclaim_spilled},
                                  .listener = {on_shard_unused}};
    list_init(&cache->idle_blocks);
    list_init(&cache->idle_spilled);
    list_init(&cache->loading_sets);
    run_cache_init(&cache->runs, memory);
    const char *folders[] = {catalogue->cache_folder, SPILL_FOLDER};
    spill_init(&cache->spill, memory->workers, folders, ARRAY_SIZE(folders), spill_limit);
    memory->turn_ms = cache->spill.limit ? TURN_WITH_SPILL_MS : TURN_MS;
    memory_add_reclaimer(memory, &cache->idle_reclaimer, RECLAIM_CACHED);
    memory_add_reclaimer(memory, &cache->spilled_reclaimer, RECLAIM_BUSY);
    catalogue->listener = &cache->listener;
}

void block_cache_deinit(struct block_cache *cache)
{
    assert(list_is_empty(&cache->idle_blocks) && list_is_empty(&cache->idle_spilled));
    run_cache_deinit(&cache->runs);
    spill_deinit(&cache->spill);
}
