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
#define OVERDRAFT_SHARE 32     /* of the memory, by which all small requests together may pass it */
#define LEAST_WORKING (64 * KiB)

enum fetcher_state {
    FETCHER_IDLE,
    FETCHER_STARTING, /* waits for memory */
    FETCHER_SORTING,
    FETCHER_LOADING, /* waits for a round's blocks, and for memory to copy into */
    FETCHER_COPYING,
    FETCHER_GROWING, /* waits for the memory that the fill lacked */
    FETCHER_FILLING,
    FETCHER_DONE, /* until it is released */
};

struct fetcher {
    enum fetcher_state state;
    struct account account;
    struct deferred advance;
    struct queue queue; /* of its own, so that a long request holds up no other */
    struct job job;
    atomic_bool cancel;
    fetch_callback *callback;
    void *context;
    struct fill_workspace *workspace;
    uint64_t progress;
    struct stall_watch watch;
    struct fetch fetch;
};

static struct workers *workers_of(const struct fetcher *fetcher)
{
    return fetcher->account.accounts->memory->workers;
}

static void run_job(struct job *job)
{
    struct fetcher *fetcher = container_of(job, struct fetcher, job);
    struct fetch *fetch = &fetcher->fetch;
    if (fetcher->state == FETCHER_SORTING)
        fetch_sort(fetch);
    if (fetcher->state == FETCHER_COPYING)
        fetch_copy_round(fetch);
    if (fetcher->state != FETCHER_SORTING && !fetch->code && fetch->end == fetch->count)
        fetch_fill(fetch, fetcher->workspace, &fetcher->cancel);
}

static uint64_t list_bytes(const struct fetch *fetch)
{
    return fetch->count * (3 * sizeof(uint64_t) + sizeof *fetch->rows);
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

static void refund(struct fetcher *fetcher, uint64_t bytes)
{
    account_refund_working(&fetcher->account, &fetcher->fetch.charge, bytes);
}

/* Keeps only the batch. The callback may free the fetcher. */
static void finish(struct fetcher *fetcher)
{
    struct fetch *fetch = &fetcher->fetch;
    drop_blocks(fetcher);
    list_remove(&fetcher->advance.link);
    account_note_rest(&fetcher->account);
    fetcher->account.waiter.goes_first = false;
    buffer_deinit(&fetch->frames);
    refund(fetcher, fetch->charge.bytes - MIN(fetch->charge.bytes, fetch->slot_bytes + list_bytes(fetch)));
    if (fetcher->cancel && !fetch->code)
        fetch->code = error_set(&fetch->error, TFRD_ERROR_USAGE, "the request was cancelled");
    fetcher->state = FETCHER_DONE;
    struct bytes data = {(uint8_t *)round_up((uintptr_t)fetch->slot, OUTPUT_ALIGNMENT), fetch->result.bytes};
    struct fetched fetched = {fetch->plan, fetch->extents, data, fetch->result.skipped};
    fetcher->callback(fetcher->context, fetch->code ? NULL : &fetched, &fetch->error);
}

void fetcher_release(struct fetcher *fetcher)
{
    assert(fetcher->state == FETCHER_DONE);
    refund(fetcher, fetcher->fetch.charge.bytes);
    fetch_deinit(&fetcher->fetch);
    fetcher->state = FETCHER_IDLE;
}

static uint64_t small_bytes(const struct account *account)
{
    return MIN(account->accounts->memory->budget.limit, account->budget->limit) / SMALL_SHARE;
}

static uint64_t round_bytes(const struct account *account)
{
    return MIN(ROUND_BYTES, account->accounts->memory->budget.limit / SMALL_SHARE);
}

/* TFRD_AGAIN while it waits its turn, which comes when `spare` bytes more are free too. A small request is never
 * refused, and takes nothing from a busy trainer as long as the limit is passed only by a little. */
static int take_memory(struct fetcher *fetcher, uint64_t bytes, uint64_t spare, tfrd_error *error)
{
    struct account *account = &fetcher->account;
    struct memory *memory = account->accounts->memory;
    struct charge *charge = &fetcher->fetch.charge;
    uint64_t limit = memory->budget.limit, total = charge->bytes + bytes, small = small_bytes(account);
    if (bytes == 0)
        return TFRD_OK;
    if (total > small && total > account_most_beside(account))
        return error_set(error, TFRD_ERROR_LIMIT,
                         "get: %zu records need at least %s, and the daemon's memory has %s beside its loaders' slots\n"
                         "  ask for fewer at a time",
                         fetcher->fetch.count, quantity_size(total).text,
                         quantity_size(account_most_beside(account)).text);

    memory_make_room(memory, bytes, RECLAIM_DECODED);
    bool slips_in = total <= small && memory->budget.used + bytes <= limit + limit / OVERDRAFT_SHARE;
    if (!slips_in && !account_need(account, bytes + spare, LACK_WORKING_SPACE))
        return TFRD_AGAIN;
    account_charge_working(account, charge, bytes);
    account->waiter.goes_first = total > small;
    return TFRD_OK;
}

/* Requests that each hold a part of what they need would wait for each other. So a large one starts only when there is
 * also room for frames of the usual size, which it takes, and for a round of blocks. */
static int take_first_memory(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    const struct dataset *dataset = fetch->request.dataset;
    uint64_t frames = fetch->count * divide_up(dataset->bytes, dataset->records);
    if (fetch->owed_bytes + frames <= small_bytes(&fetcher->account))
        return take_memory(fetcher, fetch->owed_bytes, 0, error);
    bool is_patient = fetcher->watch.beats * BEAT_MS < fetch->request.patience_ms;
    if (is_patient && account_await_closes(&fetcher->account, fetch->owed_bytes + frames))
        return TFRD_AGAIN;
    uint64_t most = account_most_beside(&fetcher->account);
    uint64_t left = most - MIN(most, fetch->owed_bytes);
    uint64_t spare = MIN(round_bytes(&fetcher->account) + SPILL_STAGING, left);
    fetch->prepaid_bytes = MIN(frames, left - spare);
    return take_memory(fetcher, fetch->owed_bytes + fetch->prepaid_bytes, spare, error);
}

static int pay_for_frames(struct fetcher *fetcher, uint64_t bytes, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    uint64_t prepaid = MIN(bytes, fetch->prepaid_bytes);
    int code = take_memory(fetcher, bytes - prepaid, 0, error);
    if (code)
        return code;
    fetch->prepaid_bytes -= prepaid;
    if (fetch->end == fetch->count)
        refund(fetcher, fetch->prepaid_bytes);
    return TFRD_OK;
}

static int widen_slot(struct fetcher *fetcher, uint64_t bytes, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    if (bytes > fetch->request.most_bytes)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "get: the batch would take %s, and one message holds %s\n"
                         "  ask for fewer at a time, or raise max_message_size in the daemon's configuration",
                         quantity_size(bytes).text, quantity_size(fetch->request.most_bytes).text);
    fetch->owed_bytes += bytes - fetch->slot_bytes;
    fetch->slot_bytes = bytes;
    return TFRD_OK;
}

static void widen_working_space(struct fetch *fetch, uint64_t bytes)
{
    fetch->owed_bytes += bytes - fetch->working_bytes;
    fetch->working_bytes = bytes;
}

static void submit(struct fetcher *fetcher, enum fetcher_state state)
{
    fetcher->state = state;
    queue_submit(&fetcher->queue, &fetcher->job);
}

static void on_blocks_ready(void *context)
{
    (void)context;
}

static int begin_round(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    const struct dataset *dataset = fetch->request.dataset;
    uint64_t bytes = 0, most_bytes = round_bytes(&fetcher->account);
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
    if (code)
        return code;
    if (fetch->block_count)
        block_set_use(fetch->blocks);
    code = pay_for_frames(fetcher, find_rows(fetch), error);
    if (!code)
        submit(fetcher, FETCHER_COPYING);
    else if (fetch->block_count)
        block_set_unuse(fetch->blocks);
    return code;
}

static void go_on(struct fetcher *fetcher, enum fetcher_state state)
{
    fetcher->state = state;
    workers_defer(workers_of(fetcher), &fetcher->advance);
}

static int pay_and_go_on(struct fetcher *fetcher, tfrd_error *error)
{
    struct fetch *fetch = &fetcher->fetch;
    bool is_first = fetcher->state == FETCHER_STARTING;
    int code = is_first ? take_first_memory(fetcher, error) : take_memory(fetcher, fetch->owed_bytes, 0, error);
    if (code)
        return code;
    fetch->owed_bytes = 0;
    if (fetcher->state == FETCHER_GROWING) {
        submit(fetcher, FETCHER_FILLING);
    } else if (fetch->count > SORTED_AT_ONCE) {
        submit(fetcher, FETCHER_SORTING);
    } else {
        fetch_sort(fetch);
        go_on(fetcher, FETCHER_LOADING);
    }
    return TFRD_OK;
}

static bool is_waiting(const struct fetcher *fetcher)
{
    return fetcher->state == FETCHER_STARTING || fetcher->state == FETCHER_LOADING || fetcher->state == FETCHER_GROWING;
}

static void advance(struct deferred *deferred)
{
    struct fetcher *fetcher = container_of(deferred, struct fetcher, advance);
    if (!is_waiting(fetcher))
        return;
    if (fetcher->cancel) {
        finish(fetcher);
        return;
    }
    tfrd_error *error = &fetcher->fetch.error;
    int code = fetcher->state == FETCHER_LOADING ? load_round(fetcher, error) : pay_and_go_on(fetcher, error);
    account_settle(&fetcher->account);
    if (code && code != TFRD_AGAIN) {
        fetcher->fetch.code = code;
        finish(fetcher);
    }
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
    if (!fetch->code && fetch->result.bytes > fetch->slot_bytes)
        fetch->code = widen_slot(fetcher, fetch->result.bytes, &fetch->error);
    if (fetch->result.working_bytes > fetch->working_bytes)
        widen_working_space(fetch, fetch->result.working_bytes + fetch->result.working_bytes / 4);
    if (fetch->code || fetcher->cancel || (fetch->end == fetch->count && !fetch->owed_bytes))
        finish(fetcher);
    else
        go_on(fetcher, fetch->owed_bytes ? FETCHER_GROWING : FETCHER_LOADING);
}

static void on_turn(struct account *account)
{
    struct fetcher *fetcher = container_of(account, struct fetcher, account);
    if (is_waiting(fetcher))
        go_on(fetcher, fetcher->state);
}

struct fetcher *fetcher_new(struct account *owner, fetch_callback *callback, void *context)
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
    account_init_beside(&fetcher->account, owner, on_turn);
    queue_init(&fetcher->queue, &workers_of(fetcher)->pools[WORK_FILL], 1);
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
    fetch->owed_bytes = list_bytes(fetch);
    int code = plan_resize(&fetch->plan, fetch->request.plan, count, error);
    if (code)
        return code;
    fetch->key_room = calloc(2 * count, sizeof *fetch->key_room);
    fetch->rows = calloc(count, sizeof *fetch->rows);
    fetch->frames_at = calloc(count, sizeof *fetch->frames_at);
    fetch->extents = calloc(fetch->plan->extent_count + 1, sizeof *fetch->extents);
    if (!fetch->key_room || !fetch->rows || !fetch->frames_at || !fetch->extents)
        return error_memory(error);
    uint64_t limit = MIN(fetcher->account.accounts->memory->budget.limit, fetcher->account.budget->limit);
    widen_working_space(fetch, MAX(MIN(fetch->plan->working_bytes, limit / OVERDRAFT_SHARE), LEAST_WORKING));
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
    fetcher->watch = (struct stall_watch){0};
    fetcher->account.run++;
    int code = prepare(fetcher, error);
    if (code)
        fetch_deinit(fetch);
    else
        go_on(fetcher, FETCHER_STARTING);
    return code;
}

void fetcher_cancel(struct fetcher *fetcher)
{
    fetcher->cancel = true;
    on_turn(&fetcher->account);
}

bool fetcher_beat(struct fetcher *fetcher, uint64_t *progress, tfrd_error *stall)
{
    struct account *account = &fetcher->account;
    bool is_loading = fetcher->state == FETCHER_LOADING && fetcher->fetch.blocks;
    uint64_t work = fetcher->progress + (is_loading ? block_set_progress(fetcher->fetch.blocks) : 0);
    uint64_t beats = stall_watch_beat(&fetcher->watch, account, work);
    if (account->lack == LACK_PROMISE)
        on_turn(account);
    if (stall_report(account, beats, stall)) {
        account_note_rest(account);
        return true;
    }
    *progress += work + (stall_is_waiting(account) ? beats : 0);
    return false;
}

bool fetcher_describe_wait(const struct fetcher *fetcher, char *text, size_t size)
{
    return stall_describe(&fetcher->account, text, size);
}
