#include "memory/block_load.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#define JOB_BYTES (4 * MiB)
#define REQUEST_BYTES (16 * MiB)
#define FEWEST_DISTANT_BLOCKS 4 /* that are worth a request, if they follow each other */

uint64_t load_job_memory(const struct block *block)
{
    if (block->mapping)
        return 0;
    return BLOCK_LOAD_MEMORY + (block->spill_run ? MAX(JOB_BYTES, block_copy_bytes(block)) : 0);
}

/* A small set is still spread over many connections. */
size_t load_job_blocks(const struct block *block, size_t count)
{
    unsigned depth = file_queue_depth(&block->shard->file);
    return depth ? CLAMP(divide_up(count, depth), FEWEST_DISTANT_BLOCKS, LOAD_JOB_BLOCKS) : LOAD_JOB_BLOCKS;
}

/* Each compressed block is a request of its own, and what goes to the spill file must fit the staging. */
static uint64_t most_bytes(const struct block *block)
{
    bool is_one_request = file_queue_depth(&block->shard->file) && !block->shard->index->points && !block->spill_run;
    return is_one_request ? REQUEST_BYTES : JOB_BYTES;
}

/* A job's requests would wait for each other, so a job for a URL makes only one. */
static bool needs_another_request(const struct block *last, const struct block *block)
{
    return file_queue_depth(&block->shard->file) && (block->shard != last->shard || block->number != last->number + 1);
}

bool load_job_add(struct load_job *load, struct block *block)
{
    assert(block->state == BLOCK_EMPTY);
    if (load->count) {
        const struct block *first = load->blocks[0];
        if (load->count == load->most_blocks || load->bytes + block_copy_bytes(block) > most_bytes(first) ||
            file_queue(&block->shard->file) != file_queue(&first->shard->file) ||
            load_job_memory(block) != load_job_memory(first) ||
            needs_another_request(load->blocks[load->count - 1], block))
            return false;
    }
    block->state = BLOCK_LOADING;
    block->job = load;
    load->bytes += block_copy_bytes(block);
    load->outcomes[load->count] = BLOCK_EMPTY;
    load->blocks[load->count++] = block_ref(block);
    load->current = load->blocks[0]->shard;
    return true;
}

/* `staging` is where a block goes on its way to the spill file. */
static int prepare(struct block *block, uint8_t *staging, struct block_request *request, tfrd_error *error)
{
    request->shard.file = &block->shard->file;
    request->index = block->shard->index;
    request->block = block->number;
    if (!block->records)
        block->records = malloc(((size_t)block_facts(block)->records + 1) * sizeof *block->records);
    request->records = block->records;

    if (block->mapping) {
        if (mapping_make(block->mapping, error))
            return error->code;
        request->mapping = block->mapping->data;
        block_read_ahead(request);
    } else if (block->run) {
        if (!block->run->is_populated)
            arena_populate(block->run->data, block_copy_bytes(block));
        block->run->is_populated = true;
        request->copy = block->run->data;
    } else if (block->spill_run) {
        request->copy = staging;
    } else {
        if (!block->heap)
            block->heap = calloc(1, block_copy_bytes(block));
        request->copy = block->heap;
    }
    return request->records && (request->mapping || request->copy) ? TFRD_OK : error_memory(error);
}

static enum block_state settle(struct block *block, const struct block_request *request)
{
    if (block->mapping)
        block->data = request->mapping + block_facts(block)->offset;
    else if (!block->spill_run)
        block->data = request->copy;
    else if (spill_run_write(block->spill_run, request->copy, block_copy_bytes(block)))
        block->data = block->spill_run->data;
    return block->data ? BLOCK_READY : BLOCK_MISPLACED;
}

/* A shard at a time, so that one which stalls can be named. Returns how many were loaded. */
static size_t load_runs(struct load_job *load, const struct block_request *requests, size_t count, tfrd_error *error)
{
    size_t loaded = 0;
    for (size_t end = 0; loaded == end && end < count;) {
        struct shard *shard = load->blocks[end]->shard;
        while (end < count && load->blocks[end]->shard == shard)
            end++;
        load->current = shard;
        loaded += block_load_run(requests + loaded, end - loaded, error);
    }
    return loaded;
}

static void load_blocks(struct load_job *load, uint8_t *staging)
{
    struct block_request requests[LOAD_JOB_BLOCKS];
    tfrd_error error;
    size_t prepared = 0;
    for (; prepared < load->count; prepared++) {
        load->current = load->blocks[prepared]->shard;
        requests[prepared] = (struct block_request){load->request};
        if (prepare(load->blocks[prepared], staging, &requests[prepared], &error))
            break;
        if (staging)
            staging += block_copy_bytes(load->blocks[prepared]);
    }
    tfrd_error load_error;
    size_t loaded = load_runs(load, requests, prepared, &load_error);
    for (size_t i = 0; i < loaded; i++)
        load->outcomes[i] = settle(load->blocks[i], &requests[i]);
    if (loaded == load->count || *load->request.cancel)
        return;
    struct block *failed = load->blocks[loaded];
    load->outcomes[loaded] = BLOCK_FAILED;
    failed->error = malloc(sizeof *failed->error);
    if (failed->error)
        *failed->error = loaded < prepared ? load_error : error;
}

void load_job_run(struct job *job)
{
    struct load_job *load = container_of(job, struct load_job, job);
    if (*load->request.cancel)
        return;
    if (!load->blocks[0]->spill_run) {
        load_blocks(load, NULL);
        return;
    }
    /* Not from malloc, which might keep it. */
    void *staging = mmap(NULL, load->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    load_blocks(load, staging == MAP_FAILED ? NULL : staging);
    if (staging != MAP_FAILED)
        munmap(staging, load->bytes);
}

void load_job_finish(struct load_job *load)
{
    for (size_t i = 0; i < load->count; i++) {
        block_finish_loading(load->blocks[i], load->outcomes[i]);
        block_unref(load->blocks[i]);
    }
}
