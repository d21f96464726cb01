#include "stream/fetcher.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "memory/block_cache.h"
#include "proto/quantity.h"
#include "record/frame.h"

#define SORTED_AT_ONCE 1024    /* on the loop */
#define ROUND_BYTES (32 * MiB) /* of blocks that are copied into memory */
#define SMALL_SHARE 16         /* of the memory */

enum fetcher_state { FETCHER_IDLE, FETCHER_SORTING, FETCHER_LOADING, FETCHER_COPYING, FETCHER_FILLING };

struct fetcher {
    enum fetcher_state state;
    struct account account;
    struct deferred advance;
    struct job job;
    atomic_bool cancel;
    fetch_callback *callback;
    void *context;
    struct fill_workspace *workspace;
    uint64_t progress;
    struct fetch fetch;
};

static struct workers *workers_of(const struct fetcher *fetcher)
{
    return fetcher->account.accounts->memory->workers;
}

static void run_job(struct job *job, void **local)
{
    (void)local;
    struct fetcher *fetcher = container_of(job, struct fetcher, job);
    struct fetch *fetch = &fetcher->fetch;
    if (fetcher->state == FETCHER_SORTING)
        fetch_sort(fetch);
    if (fetcher->state == FETCHER_COPYING)
        fetch_copy_round(fetch);
    if (fetcher->state != FETCHER_SORTING && !fetch->code && fetch->end == fetch->count)
        fetch_fill(fetch, fetcher->workspace, &fetcher->cancel);
}

static void fetch_deinit(struct fetch *fetch)
{
    assert(!fetch->blocks);
    free(fetch->plan);
    free(fetch->key_room);
    free(fetch->rows);
    free(fetch->frames_at);
    free(fetch->slot);
    free(fetch->extents);
    buffer_deinit(&fetch->frames);
}

static void drop_blocks(struct fetcher *fetcher)
{
    if (fetcher->fetch.blocks)
        block_set_free(fetcher->fetch.blocks);
    fetcher->fetch.blocks = NULL;
    account_settle(&fetcher->account);
}

static void release(struct fetcher *fetcher)
{
    account_refund_working(&fetcher->account, &fetcher->fetch.charge, fetcher->fetch.charge.bytes);
    account_note_rest(&fetcher->account);
}

/* The callback may start another request, or free the fetcher. */
static void finish(struct fetcher *fetcher)
{
    drop_blocks(fetcher);
    list_remove(&fetcher->advance.link);
    release(fetcher);
    struct fetch fetch = fetcher->fetch;
    if (fetcher->cancel && !fetch.code)
        fetch.code = error_set(&fetch.error, TFRD_ERROR_USAGE, "the request was cancelled");
    fetcher->state = FETCHER_IDLE;
    struct bytes data = {(uint8_t *)round_up((uintptr_t)fetch.slot, OUTPUT_ALIGNMENT), fetch.result.bytes};
    struct fetched fetched = {fetch.plan, fetch.extents, data, fetch.result.skipped};

    fetcher->callback(fetcher->context, fetch.code ? NULL : &fetched, &fetch.error);
    fetch_deinit(&fetch);
}

/* A small request is never refused for a neighbour's sake: it may pass the limit for the moment that it takes. */
static int take_memory(struct fetcher *fetcher, uint64_t bytes, tfrd_error *error)
{
    struct account *account = &fetcher->account;
    struct memory *memory = account->accounts->memory;
    struct charge *charge = &fetcher->fetch.charge;
    memory_make_room(memory, bytes, RECLAIM_IDLE);
    bool is_small = charge->bytes + bytes <= MIN(memory->budget.limit, account->budget->limit) / SMALL_SHARE;
    if (is_small || !budget_lacking(account->budget, bytes)) {
        account_charge_working(account, charge, bytes);
        return TFRD_OK;
    }
    return error_set(error, TFRD_ERROR_LIMIT,
                     "get: %zu records do not fit what is left of the daemon's memory\n  ask for fewer at a time",
                     fetcher->fetch.count);
}

static int widen_slot(struct fetcher *fetcher, uint64_t bytes, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    if (bytes > fetch->request.most_bytes)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "get: the batch would take %s, and one message holds %s\n"
                         "  ask for fewer at a time, or raise max_message_size in the daemon's configuration",
                         quantity_size(bytes).text, quantity_size(fetch->request.most_bytes).text);
    int code = take_memory(fetcher, bytes - fetch->slot_bytes, error);
    fetch->slot_bytes = bytes;
    return code;
}

static void submit(struct fetcher *fetcher, enum fetcher_state state)
{
    fetcher->state = state;
    workers_submit(workers_of(fetcher), WORK_FILL, &fetcher->job);
}

static void on_blocks_ready(void *context)
{
    (void)context;
}

static int begin_round(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    const struct dataset *dataset = fetch->request.dataset;
    uint64_t bytes = 0, most_bytes = MIN(ROUND_BYTES, fetcher->account.accounts->memory->budget.limit / 16);
    size_t most = MIN(fetch->count - fetch->end, ROUND_BLOCKS), count = 0;
    fetch->blocks = block_set_new(&fetcher->account, most, on_blocks_ready, NULL);
    if (!fetch->blocks)
        return error_memory(error);
    uint64_t block_end = 0; /* the @index after the last block that was added */
    for (fetch->first = fetch->end; fetch->end < fetch->count; fetch->end++) {
        uint64_t index = key_index(fetch->keys[fetch->end]);
        if (index < block_end)
            continue;
        if (count == most || bytes >= most_bytes)
            break;
        struct record_place place = dataset_locate(dataset, index);
        if (place.is_damaged)
            continue;
        struct shard *shard = dataset->shards[place.shard];
        block_set_add(fetch->blocks, shard, place.block);
        block_end = index - place.record + shard->index->blocks[place.block].records;
        struct block_cost cost = block_cache_cost(fetcher->account.accounts->blocks, shard, place.block);
        bytes += cost.tables + cost.copied;
        fetch->block_starts[count++] = index - place.record;
    }
    fetch->block_count = count;
    return TFRD_OK;
}

/* Points the round's rows into its blocks, and returns the size of their frames. */
static uint64_t find_rows(struct fetch *fetch)
{
    uint64_t bytes = 0;
    size_t at = fetch->first;
    for (size_t b = 0; b < fetch->block_count; b++) {
        struct block_view block = block_set_view(fetch->blocks, b);
        uint64_t start = fetch->block_starts[b], end = start + block.shard->index->blocks[block.number].records;
        for (; at < fetch->end && key_index(fetch->keys[at]) < end; at++) {
            struct fill_row *row = &fetch->rows[key_row(fetch->keys[at])];
            if (row->index < start)
                continue;
            const struct block_record *record = &block.records[row->index - start];
            row->frame = block.data + record->offset;
            row->length = record[1].offset - record->offset - FRAME_OVERHEAD;
            row->crc = record->crc;
            bytes += row->length + FRAME_OVERHEAD;
        }
    }
    return bytes;
}

static int load_round(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    int code = fetch->blocks ? TFRD_OK : begin_round(fetcher, error);
    if (!code && fetch->block_count)
        code = block_set_request(fetch->blocks, BLOCKS_NEEDED, error);
    account_settle(&fetcher->account);
    if (code)
        return code;
    if (fetch->block_count)
        block_set_use(fetch->blocks);
    code = take_memory(fetcher, find_rows(fetch), error);
    if (!code)
        submit(fetcher, FETCHER_COPYING);
    else if (fetch->block_count)
        block_set_unuse(fetch->blocks);
    return code;
}

static void advance(struct deferred *deferred)
{
    struct fetcher *fetcher = container_of(deferred, struct fetcher, advance);
    if (fetcher->state != FETCHER_LOADING)
        return;
    int code = fetcher->cancel ? TFRD_OK : load_round(fetcher, &fetcher->fetch.error);
    if (fetcher->cancel || (code && code != TFRD_AGAIN)) {
        fetcher->fetch.code = code;
        finish(fetcher);
    }
}

static void go_on_loading(struct fetcher *fetcher)
{
    fetcher->state = FETCHER_LOADING;
    workers_defer(workers_of(fetcher), &fetcher->advance);
}

static void on_job_done(struct job *job)
{
    struct fetcher *fetcher = container_of(job, struct fetcher, job);
    struct fetch *fetch = &fetcher->fetch;
    fetcher->progress++;
    if (fetcher->state == FETCHER_COPYING) {
        if (fetch->block_count)
            block_set_unuse(fetch->blocks);
        account_note_batch(&fetcher->account);
        drop_blocks(fetcher);
    }
    bool has_outgrown = fetch->result.bytes > fetch->slot_bytes;
    if (!fetch->code && has_outgrown)
        fetch->code = widen_slot(fetcher, fetch->result.bytes, &fetch->error);
    if (fetch->code || fetcher->cancel || (fetch->end == fetch->count && !has_outgrown))
        finish(fetcher);
    else if (has_outgrown)
        submit(fetcher, FETCHER_FILLING);
    else
        go_on_loading(fetcher);
}

static void on_turn(struct account *account)
{
    struct fetcher *fetcher = container_of(account, struct fetcher, account);
    if (fetcher->state == FETCHER_LOADING)
        go_on_loading(fetcher);
}

struct fetcher *fetcher_new(struct accounts *accounts, struct budget *budget, bool caches, fetch_callback *callback,
                            void *context)
{
    struct fetcher *fetcher = malloc(sizeof *fetcher);
    if (!fetcher)
        return NULL;
    *fetcher = (struct fetcher){.job = {.run = run_job, .done = on_job_done},
                                .callback = callback,
                                .context = context,
                                .workspace = fill_workspace_new()};
    if (!fetcher->workspace) {
        free(fetcher);
        return NULL;
    }
    deferred_init(&fetcher->advance, advance);
    account_init(&fetcher->account, accounts, budget, caches, on_turn);
    return fetcher;
}

void fetcher_free(struct fetcher *fetcher)
{
    if (!fetcher)
        return;
    assert(fetcher->state == FETCHER_IDLE);
    account_deinit(&fetcher->account);
    fill_workspace_free(fetcher->workspace);
    free(fetcher);
}

static int make_keys(struct fetch *fetch, tfrd_error *error)
{
    const struct dataset *dataset = fetch->request.dataset;
    uint64_t records = MIN(dataset->first_index[dataset->shard_count], key_index(UINT64_MAX));
    for (size_t row = 0; row < fetch->count; row++) {
        uint64_t index = load64(fetch->request.indices.data + row * sizeof index);
        if (index >= records)
            return error_set(error, TFRD_ERROR_USAGE,
                             "get: %" PRId64 " is out of range, since there are %" PRIu64 " records\n"
                             "  give @index values, which count from 0 through the source or its named splits",
                             (int64_t)index, records);
        fetch->key_room[row] = index << ROW_BITS | row;
    }
    return TFRD_OK;
}

static int prepare(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    size_t count = fetch->count;
    int code = take_memory(fetcher, count * (3 * sizeof(uint64_t) + sizeof *fetch->rows), error);
    if (!code)
        code = plan_resize(&fetch->plan, fetch->request.plan, count, error);
    if (code)
        return code;
    fetch->key_room = calloc(2 * count, sizeof *fetch->key_room);
    fetch->rows = calloc(count, sizeof *fetch->rows);
    fetch->frames_at = calloc(count, sizeof *fetch->frames_at);
    fetch->extents = calloc(fetch->plan->extent_count + 1, sizeof *fetch->extents);
    if (!fetch->key_room || !fetch->rows || !fetch->frames_at || !fetch->extents)
        return error_memory(error);
    uint64_t guess = MIN(fetch->plan->slot_bytes, fetch->request.most_bytes);
    code = widen_slot(fetcher, MAX(guess, fetch->plan->fixed_bytes), error);
    return code ? code : make_keys(fetch, error);
}

int fetcher_start(struct fetcher *fetcher, const struct fetch_request *request, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    *fetch = (struct fetch){.request = *request, .count = request->indices.size / sizeof(uint64_t)};
    assert(fetcher->state == FETCHER_IDLE && fetch->count > 0 && fetch->count <= MAX_GET_ROWS);
    fetcher->cancel = false;
    fetcher->account.run++;
    int code = prepare(fetcher, error);
    if (code) {
        release(fetcher);
        fetch_deinit(fetch);
    } else if (fetch->count > SORTED_AT_ONCE) {
        submit(fetcher, FETCHER_SORTING);
    } else {
        fetch_sort(fetch);
        go_on_loading(fetcher);
    }
    return code;
}

void fetcher_cancel(struct fetcher *fetcher)
{
    fetcher->cancel = true;
    on_turn(&fetcher->account);
}

uint64_t fetcher_progress(const struct fetcher *fetcher)
{
    bool is_loading = fetcher->state == FETCHER_LOADING && fetcher->fetch.blocks;
    return fetcher->progress + (is_loading ? block_set_progress(fetcher->fetch.blocks) : 0);
}
