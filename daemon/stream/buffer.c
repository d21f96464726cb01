#include "stream/buffer.h"

#include <stdlib.h>

#include "record/frame.h"

#define TINY_SHARD (256 * KiB) /* is copied, to spare a mapping */
#define MAX_MAPPINGS 16000     /* each may take two of the kernel's 65,530 */
#define MAPPING_LIFE (8 * GiB) /* of blocks, after which it is replaced so that its page tables go too */
#define SMALLEST_RUN (4 * ARENA_UNIT)
#define SPARE_RUN_MS 2000

struct mapping {
    struct shard *shard;
    const uint8_t *_Atomic data; /* set by the first job that needs it */
    size_t references;
    uint64_t served;
    struct litter litter;
};

/* A piece of the arena. A spare one keeps its pages for the next block, which then takes no faults. */
struct arena_run {
    struct engine *engine;
    uint8_t *data;
    size_t size;
    bool is_populated;
    uint64_t spare_since_ms;
    struct charge charge;
    struct litter litter; /* its link also serves the list of spare runs */
};

static void clear_mapping(struct litter *litter)
{
    struct mapping *mapping = container_of(litter, struct mapping, litter);
    if (mapping->data)
        file_unmap(&mapping->shard->file, mapping->data);
}

static void forget_mapping(struct litter *litter)
{
    struct mapping *mapping = container_of(litter, struct mapping, litter);
    mapping->shard->engine->mappings--;
    shard_release(mapping->shard);
    free(mapping);
}

static struct mapping *acquire_mapping(struct shard *shard, uint64_t bytes)
{
    if (!shard->mapping || shard->mapping->served > MAPPING_LIFE) {
        if (!(shard->mapping = malloc(sizeof *shard->mapping)))
            return NULL;
        *shard->mapping = (struct mapping){shard, .litter = {.clear = clear_mapping, .forget = forget_mapping}};
        shard->references++;
        shard->engine->mappings++;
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
    engine_discard(mapping->shard->engine, &mapping->litter);
}

static void clear_run(struct litter *litter)
{
    struct arena_run *run = container_of(litter, struct arena_run, litter);
    arena_punch(run->data, run->size);
}

static void forget_run(struct litter *litter)
{
    struct arena_run *run = container_of(litter, struct arena_run, litter);
    arena_give(&run->engine->arena, run->data, run->size);
    free(run);
}

bool buffer_free_spare_run(struct engine *engine)
{
    if (list_is_empty(&engine->spare_runs))
        return false;
    struct arena_run *run = container_of(list_shift(&engine->spare_runs), struct arena_run, litter.link);
    charge_refund(&run->charge);
    engine_discard(engine, &run->litter);
    return true;
}

bool buffer_expire_spare_runs(struct engine *engine)
{
    while (!list_is_empty(&engine->spare_runs)) {
        if (uv_now(engine->loop) - list_first(&engine->spare_runs, struct arena_run, litter.link)->spare_since_ms <
            SPARE_RUN_MS)
            return true;
        buffer_free_spare_run(engine);
    }
    return false;
}

static struct arena_run *find_spare_run(struct engine *engine, size_t size)
{
    size_t tries = 0;
    list_for_each (run, &engine->spare_runs, struct arena_run, litter.link) {
        if (run->size == size) {
            list_remove(&run->litter.link);
            return run;
        }
        if (++tries == 64)
            break;
    }
    return NULL;
}

/* Leaves `run` NULL if the arena cannot serve, so that the heap does. Fails if the budget has no room. */
static bool take_run(struct engine *engine, size_t size, struct arena_run **run)
{
    while (!(*run = find_spare_run(engine, size)) && budget_lacking(&engine->budget, size) &&
           list_is_empty(&engine->spare_runs) && buffer_evict(engine))
        ;
    if (*run)
        return true;
    if (!engine_make_room(engine, size) || !(*run = malloc(sizeof **run)))
        return false;
    **run = (struct arena_run){engine, arena_take(&engine->arena, size), size,
                               .litter = {.clear = clear_run, .forget = forget_run}};
    if ((*run)->data) {
        charge_force(&(*run)->charge, &engine->budget, size);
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

static void clear_block(struct litter *litter)
{
    struct block *block = container_of(litter, struct block, litter);
    if (block->mapping && block->data)
        block_unload(block->data, facts_of(block)->bytes);
    free(block->heap);
    free(block->records);
    free(block->error);
}

static void forget_block(struct litter *litter)
{
    struct block *block = container_of(litter, struct block, litter);
    release_mapping(block->mapping);
    shard_release(block->shard);
    free(block);
}

static void detach(struct block *block)
{
    if (block->shard->blocks[block->number] == block)
        block->shard->blocks[block->number] = NULL;
}

static void free_block(struct block *block)
{
    struct engine *engine = block->shard->engine;
    detach(block);
    list_remove(&block->litter.link);
    charge_refund(&block->charge);
    if (block->run) {
        block->run->spare_since_ms = uv_now(engine->loop);
        list_append(&engine->spare_runs, &block->run->litter.link);
        engine_tidy_later(engine);
    }
    engine_discard(engine, &block->litter);
}

/* The block that went idle last has just been read, so it is the one that is needed again latest. */
bool buffer_evict(struct engine *engine)
{
    if (list_is_empty(&engine->idle_blocks))
        return false;
    free_block(container_of(engine->idle_blocks.previous, struct block, litter.link));
    return true;
}

static bool is_copied(const struct shard *shard)
{
    return shard->index->totals.compression != COMPRESSION_NONE || shard->file.is_remote ||
           shard->file.identity.size <= TINY_SHARD || (!shard->mapping && shard->engine->mappings >= MAX_MAPPINGS);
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

uint64_t buffer_full_cost(const struct shard *shard, uint32_t number)
{
    const struct index_block *facts = &shard->index->blocks[number];
    return overhead(facts) + (is_copied(shard) ? copy_size(facts) : 0);
}

uint64_t buffer_cost(const struct shard *shard, uint32_t number)
{
    return shard->blocks[number] ? 0 : buffer_full_cost(shard, number);
}

struct block *buffer_find(struct shard *shard, uint32_t number)
{
    struct block *block = shard->blocks[number];
    if (block && block->references++ == 0)
        list_remove(&block->litter.link);
    return block;
}

static bool give_room(struct block *block)
{
    struct engine *engine = block->shard->engine;
    const struct index_block *facts = facts_of(block);
    bool copies = is_copied(block->shard);
    if (copies && copy_size(facts) >= SMALLEST_RUN && !take_run(engine, copy_size(facts), &block->run))
        return false;
    uint64_t bytes = overhead(facts) + (copies && !block->run ? copy_size(facts) : 0);
    if (!engine_make_room(engine, bytes))
        return false;
    charge_force(&block->charge, &engine->budget, bytes);
    return copies || (block->mapping = acquire_mapping(block->shard, facts->bytes));
}

struct block *buffer_pin(struct shard *shard, uint32_t number)
{
    struct block *block = buffer_find(shard, number);
    if (block || !(block = malloc(sizeof *block)))
        return block;
    *block = (struct block){shard, number, .references = 1, .litter = {.clear = clear_block, .forget = forget_block}};
    list_init(&block->litter.link);
    shard->references++;
    if (give_room(block))
        return shard->blocks[number] = block;
    free_block(block);
    return NULL;
}

void buffer_unpin(struct block *block)
{
    struct shard *shard = block->shard;
    if (--block->references)
        return;
    if (block->state == BLOCK_READY && block->is_worth_keeping && shard->datasets &&
        shard->blocks[block->number] == block)
        list_append(&shard->engine->idle_blocks, &block->litter.link);
    else
        free_block(block);
}

void buffer_forget(struct shard *shard)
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

void buffer_start_reading(struct block *block, const struct index_request *shard_request)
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

void buffer_load(struct block *block, const struct index_request *shard_request)
{
    tfrd_error error;
    if (load(block, shard_request, &error) && (block->error = malloc(sizeof error)))
        *block->error = error;
}

void buffer_finish_loading(struct block *block)
{
    struct engine *engine = block->shard->engine;
    block->state = block->data ? BLOCK_READY : BLOCK_FAILED;
    if (block->state == BLOCK_FAILED) {
        detach(block);
        shard_unlist(block->shard);
        return;
    }
    engine->blocks_loaded++;
    engine->blocks_inflated += block->shard->index->totals.compression != COMPRESSION_NONE;
    engine->bytes_loaded += facts_of(block)->bytes;
}
