#include "memory/block_cache.h"

#include <stdlib.h>

#include "record/frame.h"

#define MAX_MAPPINGS 16000     /* each may take two of the kernel's 65,530 */
#define MAPPING_LIFE (8 * GiB) /* of blocks, after which it is replaced so that its page tables go too */
#define SMALLEST_RUN (4 * ARENA_UNIT)
#define SPARE_RUN_MS 2000

struct mapping {
    struct block_cache *cache;
    struct shard *shard;
    const uint8_t *_Atomic data; /* set by the first job that needs it */
    size_t references;
    uint64_t served;
    struct cleanup cleanup;
};

/* A piece of the arena. A spare one keeps its pages for the next block, which then takes no faults. */
struct arena_run {
    struct block_cache *cache;
    uint8_t *data;
    size_t size;
    bool is_populated;
    uint64_t spare_since_ms;
    struct charge charge;
    struct list spare_link;
    struct cleanup cleanup;
};

static void clear_mapping(struct cleanup *cleanup)
{
    struct mapping *mapping = container_of(cleanup, struct mapping, cleanup);
    if (mapping->data)
        file_unmap(&mapping->shard->file, mapping->data);
}

static void forget_mapping(struct cleanup *cleanup)
{
    struct mapping *mapping = container_of(cleanup, struct mapping, cleanup);
    mapping->cache->mappings--;
    shard_unref(mapping->shard);
    free(mapping);
}

static struct mapping *acquire_mapping(struct block_cache *cache, struct shard *shard, uint64_t bytes)
{
    if (!shard->mapping || shard->mapping->served > MAPPING_LIFE) {
        if (!(shard->mapping = malloc(sizeof *shard->mapping)))
            return NULL;
        *shard->mapping =
            (struct mapping){cache, shard_ref(shard), .cleanup = {.run = clear_mapping, .done = forget_mapping}};
        cache->mappings++;
    }
    shard->mapping->references++;
    shard->mapping->served += bytes;
    return shard->mapping;
}

static void release_mapping(struct mapping *mapping)
{
    if (!mapping || --mapping->references)
        return;
    if (mapping->shard->mapping == mapping)
        mapping->shard->mapping = NULL;
    workers_clean_up(mapping->cache->memory->workers, &mapping->cleanup);
}

static void clear_run(struct cleanup *cleanup)
{
    struct arena_run *run = container_of(cleanup, struct arena_run, cleanup);
    arena_punch(run->data, run->size);
}

static void forget_run(struct cleanup *cleanup)
{
    struct arena_run *run = container_of(cleanup, struct arena_run, cleanup);
    arena_give(&run->cache->arena, run->data, run->size);
    free(run);
}

static bool free_spare_run(struct block_cache *cache)
{
    if (list_is_empty(&cache->spare_runs))
        return false;
    struct arena_run *run = container_of(list_shift(&cache->spare_runs), struct arena_run, spare_link);
    charge_refund(&run->charge);
    workers_clean_up(cache->memory->workers, &run->cleanup);
    return true;
}

static bool expire_spare_runs(struct reclaimer *reclaimer)
{
    struct block_cache *cache = container_of(reclaimer, struct block_cache, spare_reclaimer);
    while (!list_is_empty(&cache->spare_runs)) {
        if (memory_now_ms(cache->memory) -
                list_first(&cache->spare_runs, struct arena_run, spare_link)->spare_since_ms <
            SPARE_RUN_MS)
            return true;
        free_spare_run(cache);
    }
    return false;
}

static struct arena_run *find_spare_run(struct block_cache *cache, size_t size)
{
    size_t tries = 0;
    list_for_each (run, &cache->spare_runs, struct arena_run, spare_link) {
        if (run->size == size) {
            list_remove(&run->spare_link);
            return run;
        }
        if (++tries == 64)
            break;
    }
    return NULL;
}

static bool evict(struct block_cache *cache);

/* Leaves `run` NULL if the arena cannot serve, so that the heap does. Fails if the budget has no room. */
static bool take_run(struct block_cache *cache, size_t size, struct arena_run **run)
{
    while (!(*run = find_spare_run(cache, size)) && budget_lacking(&cache->memory->budget, size) &&
           list_is_empty(&cache->spare_runs) && evict(cache))
        ;
    if (*run)
        return true;
    if (!memory_make_room(cache->memory, size, RECLAIM_DECODED) || !(*run = malloc(sizeof **run)))
        return false;
    **run = (struct arena_run){cache, arena_take(&cache->arena, size), size,
                               .cleanup = {.run = clear_run, .done = forget_run}};
    if ((*run)->data) {
        charge_force(&(*run)->charge, &cache->memory->budget, size);
    } else {
        free(*run);
        *run = NULL;
    }
    return true;
}

static const struct index_block *facts_of(const struct block *block)
{
    return &block->shard->index->blocks[block->number];
}

static void clear_block(struct cleanup *cleanup)
{
    struct block *block = container_of(cleanup, struct block, cleanup);
    if (block->mapping && block->data)
        block_unload(block->data, facts_of(block)->bytes);
    free(block->heap);
    free(block->records);
    free(block->error);
}

static void forget_block(struct cleanup *cleanup)
{
    struct block *block = container_of(cleanup, struct block, cleanup);
    release_mapping(block->mapping);
    shard_unref(block->shard);
    free(block);
}

static void detach(struct block *block)
{
    if (block->shard->blocks[block->number] == block)
        block->shard->blocks[block->number] = NULL;
}

static void free_block(struct block *block)
{
    struct block_cache *cache = block->cache;
    detach(block);
    list_remove(&block->idle_link);
    charge_refund(&block->charge);
    if (block->run) {
        block->run->spare_since_ms = memory_now_ms(cache->memory);
        list_append(&cache->spare_runs, &block->run->spare_link);
        memory_expire_later(cache->memory);
    }
    workers_clean_up(cache->memory->workers, &block->cleanup);
}

/* The block that went idle last has just been read, so it is the one that is needed again latest. */
static bool evict(struct block_cache *cache)
{
    if (list_is_empty(&cache->idle_blocks))
        return false;
    free_block(container_of(cache->idle_blocks.previous, struct block, idle_link));
    return true;
}

static bool is_copied(const struct block_cache *cache, const struct shard *shard)
{
    return shard_is_copied(shard) || (!shard->mapping && cache->mappings >= MAX_MAPPINGS);
}

static uint64_t copy_size(const struct index_block *facts)
{
    uint64_t size = (uint64_t)facts->bytes + FRAME_SLACK;
    return size < SMALLEST_RUN ? size : round_up(size, ARENA_UNIT);
}

/* The table, and the page tables of the bytes. */
static uint64_t overhead(const struct index_block *facts)
{
    return sizeof(struct block) + ((uint64_t)facts->records + 1) * sizeof(struct block_record) + facts->bytes / 512;
}

uint64_t block_cache_cost(const struct block_cache *cache, const struct shard *shard, uint32_t number)
{
    const struct index_block *facts = &shard->index->blocks[number];
    if (shard->blocks[number])
        return 0;
    return overhead(facts) + (is_copied(cache, shard) ? copy_size(facts) : 0);
}

uint64_t block_cache_dataset_cost(const struct dataset *dataset)
{
    uint64_t tables = dataset->blocks.count * sizeof(struct block) +
                      (dataset->records + dataset->blocks.count) * sizeof(struct block_record);
    uint64_t rounding = MIN(dataset->copied_blocks * ARENA_UNIT, dataset->copied_bytes / 4);
    return tables + dataset->bytes / 512 + dataset->copied_bytes + rounding;
}

struct block *block_ref(struct block *block)
{
    if (block->references++ == 0)
        list_remove(&block->idle_link);
    return block;
}

struct block *block_cache_find(struct shard *shard, uint32_t number)
{
    struct block *block = shard->blocks[number];
    return block ? block_ref(block) : NULL;
}

static bool give_room(struct block *block)
{
    struct block_cache *cache = block->cache;
    const struct index_block *facts = facts_of(block);
    bool copies = is_copied(cache, block->shard);
    if (copies && copy_size(facts) >= SMALLEST_RUN && !take_run(cache, copy_size(facts), &block->run))
        return false;
    uint64_t bytes = overhead(facts) + (copies && !block->run ? copy_size(facts) : 0);
    if (!memory_make_room(cache->memory, bytes, RECLAIM_DECODED))
        return false;
    charge_force(&block->charge, &cache->memory->budget, bytes);
    return copies || (block->mapping = acquire_mapping(cache, block->shard, facts->bytes));
}

struct block *block_cache_get(struct block_cache *cache, struct shard *shard, uint32_t number)
{
    struct block *block = block_cache_find(shard, number);
    if (block || !(block = malloc(sizeof *block)))
        return block;
    *block = (struct block){cache, shard_ref(shard), number, .references = 1,
                            .cleanup = {.run = clear_block, .done = forget_block}};
    list_init(&block->idle_link);
    if (give_room(block))
        return shard->blocks[number] = block;
    free_block(block);
    return NULL;
}

void block_unref(struct block *block)
{
    struct shard *shard = block->shard;
    if (--block->references)
        return;
    if (block->state == BLOCK_READY && block->is_worth_keeping && shard->datasets &&
        shard->blocks[block->number] == block)
        list_append(&block->cache->idle_blocks, &block->idle_link);
    else
        free_block(block);
}

void block_cache_forget(struct shard *shard)
{
    for (size_t i = 0; i < shard->index->block_count; i++) {
        if (shard->blocks[i] && shard->blocks[i]->references == 0)
            free_block(shard->blocks[i]);
        shard->blocks[i] = NULL;
    }
}

static int need_mapping(struct mapping *mapping, tfrd_error *error)
{
    const uint8_t *data, *none = NULL;
    if (mapping->data)
        return TFRD_OK;
    int code = file_map(&mapping->shard->file, &data, error);
    if (!code && !atomic_compare_exchange_strong(&mapping->data, &none, data))
        file_unmap(&mapping->shard->file, data);
    return code;
}

static struct block_request request_for(const struct block *block, const struct index_request *shard_request)
{
    struct block_request request = {*shard_request, block->shard->index, block->number,
                                    block->mapping ? block->mapping->data : NULL};
    request.shard.file = &block->shard->file;
    return request;
}

void block_start_reading(struct block *block, const struct index_request *shard_request)
{
    tfrd_error error; /* the load meets it again */
    if (block->mapping && need_mapping(block->mapping, &error) == TFRD_OK) {
        struct block_request request = request_for(block, shard_request);
        block_read_ahead(&request);
    }
}

static int load(struct block *block, const struct index_request *shard_request, tfrd_error *error)
{
    const struct index_block *facts = facts_of(block);
    if (block->mapping && need_mapping(block->mapping, error))
        return error->code;
    struct block_request request = request_for(block, shard_request);
    if (block->run) {
        if (!block->run->is_populated)
            arena_populate(block->run->data, block->run->size);
        block->run->is_populated = true;
        request.copy = block->run->data;
    } else if (!block->mapping) {
        request.copy = block->heap = calloc(1, copy_size(facts));
    }
    request.records = block->records = malloc(((size_t)facts->records + 1) * sizeof *block->records);
    if (!request.records || !(request.mapping || request.copy))
        return error_memory(error);
    int code = block_load(&request, error);
    if (!code)
        block->data = request.mapping ? request.mapping + facts->offset : request.copy;
    return code;
}

void block_read(struct block *block, const struct index_request *shard_request)
{
    tfrd_error error;
    if (load(block, shard_request, &error) && (block->error = malloc(sizeof error)))
        *block->error = error;
}

void block_finish_reading(struct block *block)
{
    struct block_cache *cache = block->cache;
    block->state = block->data ? BLOCK_READY : BLOCK_FAILED;
    if (block->state == BLOCK_FAILED) {
        detach(block);
        shard_unlist(block->shard);
        return;
    }
    cache->blocks_loaded++;
    cache->blocks_inflated += block->shard->index->totals.compression != COMPRESSION_NONE;
    cache->bytes_loaded += facts_of(block)->bytes;
}

static bool reclaim_spare(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return free_spare_run(container_of(reclaimer, struct block_cache, spare_reclaimer));
}

static bool reclaim_idle(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return evict(container_of(reclaimer, struct block_cache, idle_reclaimer));
}

static void on_shard_unused(struct catalogue_listener *listener, struct shard *shard)
{
    (void)listener;
    block_cache_forget(shard);
}

void block_cache_init(struct block_cache *cache, struct catalogue *catalogue)
{
    struct memory *memory = catalogue->memory;
    *cache = (struct block_cache){.memory = memory,
                                  .arena.size = 3 * MIN(memory->budget.limit, memory->machine_bytes),
                                  .idle_reclaimer = {.reclaim = reclaim_idle},
                                  .spare_reclaimer = {.reclaim = reclaim_spare, .expire = expire_spare_runs},
                                  .listener = {on_shard_unused}};
    list_init(&cache->idle_blocks);
    list_init(&cache->spare_runs);
    list_init(&cache->loading_sets);
    memory_add_reclaimer(memory, &cache->spare_reclaimer, RECLAIM_SPARE);
    memory_add_reclaimer(memory, &cache->idle_reclaimer, RECLAIM_CACHED);
    catalogue->listener = &cache->listener;
}

void block_cache_deinit(struct block_cache *cache)
{
    arena_deinit(&cache->arena);
}
