#include "stream/window.h"

#include <stdlib.h>

#include "record/frame.h"

#define JOB_BYTES (4 * MiB)
#define JOB_BLOCKS 64

struct checked_shard {
    struct shard *shard;
    int64_t modified_ns;
};

struct check_job {
    struct job job;
    struct window *window;
    int code;
    tfrd_error error;
    size_t count;
    struct checked_shard shards[];
};

struct load_job {
    struct job job;
    struct window *window;
    struct index_request request;
    size_t count;
    struct block *blocks[JOB_BLOCKS];
};

static struct engine *engine_of(const struct window *window)
{
    return window->owner->dataset->engine;
}

static struct shard *shard_of(const struct window *window, size_t piece, uint32_t *number)
{
    const struct dataset *dataset = window->owner->dataset;
    uint32_t block = window->pieces[piece].block, shard = dataset->shard_of_block[block];
    *number = block - dataset->first_block[shard];
    return dataset->shards[shard];
}

static void unpin_all(struct window *window)
{
    for (size_t i = 0; window->blocks && i < window->piece_count; i++) {
        if (window->blocks[i])
            buffer_unpin(window->blocks[i]);
        window->blocks[i] = NULL;
    }
}

static void window_free(struct window *window)
{
    list_remove(&window->loading_link);
    unpin_all(window);
    charge_refund(&window->charge);
    permutation_deinit(&window->permutation);
    free(window->pieces);
    free(window->blocks);
    free(window->spans);
    free(window->guide);
    free(window->error);
    free(window);
}

void window_release(struct window *window)
{
    if (--window->references)
        return;
    struct window_owner *owner = window->owner;
    window_free(window);
    engine_note_freed(owner->dataset->engine);
    owner->live--;
    owner->on_change(owner);
}

void window_abandon(struct window *window)
{
    list_remove(&window->link);
    list_remove(&window->loading_link);
    window_release(window);
}

static void fail(struct window *window, const tfrd_error *error)
{
    list_remove(&window->loading_link);
    window->state = WINDOW_FAILED;
    if (error && (window->error = malloc(sizeof *error)))
        *window->error = *error;
}

static int compare_shards(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct checked_shard *)left)->shard;
    uintptr_t b = (uintptr_t)((const struct checked_shard *)right)->shard;
    return (a > b) - (a < b);
}

static void run_check(struct job *job, void **local)
{
    (void)local;
    struct check_job *check = container_of(job, struct check_job, job);
    qsort(check->shards, check->count, sizeof *check->shards, compare_shards);
    for (size_t i = 0; !check->code && i < check->count; i++) {
        struct checked_shard *one = &check->shards[i];
        if (i && one->shard == one[-1].shard)
            one->modified_ns = one[-1].modified_ns;
        else
            check->code = file_check(&one->shard->file, &one->modified_ns, &check->error);
    }
}

static void on_checked(struct job *job)
{
    struct check_job *check = container_of(job, struct check_job, job);
    struct window *window = check->window;
    window->state = WINDOW_CHECKED;
    if (check->code)
        fail(window, &check->error);

    /* A shard that was written to may only have grown. Loading its blocks again tells. */
    for (size_t i = 0; !check->code && i < check->count; i++) {
        struct shard *shard = check->shards[i].shard;
        if (shard->modified_ns != check->shards[i].modified_ns)
            buffer_forget(shard);
        shard->modified_ns = check->shards[i].modified_ns;
    }
    free(check);
    window->owner->on_change(window->owner);
    window_release(window);
}

static void start_check(struct window *window, struct check_job *check)
{
    *check = (struct check_job){{.run = run_check, .done = on_checked}, window};
    for (size_t i = 0; i < window->piece_count; i++) {
        uint32_t number;
        struct shard *shard = shard_of(window, i, &number);
        if (!check->count || check->shards[check->count - 1].shard != shard)
            check->shards[check->count++].shard = shard;
    }
    window->references++;
    pool_submit(&engine_of(window)->loaders, &check->job);
}

struct window *window_new(struct window_owner *owner, const struct deal *deal, size_t number)
{
    struct window *window = malloc(sizeof *window);
    if (!window)
        return NULL;
    size_t pieces = deal_pieces(deal, number, NULL);
    *window = (struct window){.owner = owner,
                              .references = 1,
                              .epoch = deal->epoch,
                              .lanes = deal->lanes,
                              .serial = owner->made++,
                              .start = deal->cuts[number],
                              .count = deal->cuts[number + 1] - deal->cuts[number],
                              .piece_count = pieces,
                              .pieces = calloc(pieces, sizeof *window->pieces),
                              .blocks = calloc(pieces, sizeof *window->blocks),
                              .spans = calloc(pieces + 1, sizeof *window->spans),
                              .shuffles = deal->order->shuffles};
    list_init(&window->link);
    list_init(&window->loading_link);
    while (window->count >> window->guide_shift > 2 * pieces)
        window->guide_shift++;
    window->guide = calloc((window->count >> window->guide_shift) + 1, sizeof *window->guide);
    struct check_job *check = malloc(sizeof *check + pieces * sizeof *check->shards);
    if (!window->pieces || !window->blocks || !window->spans || !window->guide || !check ||
        (window->shuffles && !permutation_init(&window->permutation, window->count, deal_window_key(deal, number)))) {
        free(check);
        window_free(window);
        return NULL;
    }
    charge_force(&window->charge, owner->budget, pieces * (sizeof(struct piece) + sizeof(struct window_span) + 16));
    deal_pieces(deal, number, window->pieces);
    owner->live++;
    start_check(window, check);
    return window;
}

static void become_ready(struct window *window)
{
    const struct dataset *dataset = window->owner->dataset;
    uint64_t first = 0, mark = 0;
    for (size_t i = 0; i < window->piece_count; i++) {
        const struct block *block = window->blocks[i];
        struct piece piece = window->pieces[i];
        uint64_t index = dataset->first_index[dataset->shard_of_block[piece.block]] +
                         block->shard->index->blocks[block->number].first_number + piece.first;
        window->spans[i] = (struct window_span){first, block->records + piece.first, block->data, index};
        for (first += piece.count; mark << window->guide_shift < first; mark++)
            window->guide[mark] = (uint32_t)i;
    }
    window->spans[window->piece_count].first = first;
    window->state = WINDOW_READY;
    list_remove(&window->loading_link);
}

static void run_load(struct job *job, void **local)
{
    (void)local;
    struct load_job *load = container_of(job, struct load_job, job);
    for (size_t i = 0; i < load->count; i++)
        buffer_start_reading(load->blocks[i], &load->request);
    for (size_t i = 0; i < load->count; i++)
        buffer_load(load->blocks[i], &load->request);
}

static void on_loaded(struct job *job);

/* Claims the next blocks that nobody is loading. */
static bool start_load(struct window *window)
{
    struct load_job *load = malloc(sizeof *load);
    if (!load)
        return false;
    *load = (struct load_job){{.run = run_load, .done = on_loaded}, window};
    for (uint64_t bytes = 0; window->claimed < window->piece_count && load->count < JOB_BLOCKS && bytes < JOB_BYTES;) {
        struct block *block = window->blocks[window->claimed++];
        if (block->state != BLOCK_EMPTY)
            continue;
        block->state = BLOCK_LOADING;
        bytes += block->shard->index->blocks[block->number].bytes;
        load->blocks[load->count++] = block;
    }
    if (!load->count) {
        free(load);
        return true;
    }
    load->request = shard_index_request(load->blocks[0]->shard);
    window->references++;
    window->jobs++;
    pool_submit(&engine_of(window)->loaders, &load->job);
    return true;
}

static void advance(struct window *window)
{
    while (window->loaded < window->piece_count && window->blocks[window->loaded]->state == BLOCK_READY)
        window->loaded++;
    if (window->loaded == window->piece_count) {
        become_ready(window);
        return;
    }
    const struct block *next = window->blocks[window->loaded];
    if (next->state == BLOCK_FAILED) {
        fail(window, next->error);
        return;
    }
    /* Inflating wants a core for each job, and a disk wants several reads at a time. */
    size_t most = engine_of(window)->settings.threads + (next->shard->index->points ? 0 : 2);
    while (window->state == WINDOW_LOADING && window->claimed < window->piece_count && window->jobs < most) {
        if (!start_load(window))
            fail(window, NULL);
    }
}

static void on_loaded(struct job *job)
{
    struct load_job *load = container_of(job, struct load_job, job);
    struct window *window = load->window;
    struct engine *engine = engine_of(window);
    for (size_t i = 0; i < load->count; i++)
        buffer_finish_loading(load->blocks[i]);
    free(load);
    window->jobs--;

    /* Any window may have been waiting for these blocks. */
    list_for_each (other, &engine->loading_windows, struct window, loading_link) {
        advance(other);
        if (other->state != WINDOW_LOADING)
            other->owner->on_change(other->owner);
    }
    window_release(window);
}

uint64_t window_cost(const struct window *window)
{
    uint64_t cost = 0;
    for (size_t i = 0; i < window->piece_count; i++) {
        uint32_t number;
        const struct shard *shard = shard_of(window, i, &number);
        cost += buffer_cost(shard, number);
    }
    return cost;
}

bool window_pin(struct window *window)
{
    /* Those that are there first, so that making room for the others cannot evict them. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < window->piece_count; i++) {
            uint32_t number;
            struct shard *shard = shard_of(window, i, &number);
            if (!window->blocks[i] && !(window->blocks[i] = (pass ? buffer_pin : buffer_find)(shard, number)) && pass) {
                unpin_all(window);
                return false;
            }
        }
    }
    struct engine *engine = engine_of(window);
    bool is_small = window->owner->dataset->bytes <= engine->budget.limit;
    for (size_t i = 0; i < window->piece_count; i++)
        window->blocks[i]->is_worth_keeping |= window->blocks[i]->mapping ? is_small : window->owner->caches;
    window->state = WINDOW_LOADING;
    list_append(&engine->loading_windows, &window->loading_link);
    advance(window);
    return true;
}

/* In two passes, so that the misses on the blocks' tables overlap. */
static void find_rows(const struct window *window, const uint64_t *places, size_t count, struct fill_row *rows)
{
    const struct block_record *records[PERMUTATION_BATCH];
    for (size_t i = 0; i < count; i++) {
        const struct window_span *span = &window->spans[window->guide[places[i] >> window->guide_shift]];
        span += span[1].first <= places[i];
        while (unlikely(span[1].first <= places[i]))
            span++;
        records[i] = span->records + (places[i] - span->first);
        __builtin_prefetch(records[i]);
        rows[i].frame = span->data;
        rows[i].index = span->index + (places[i] - span->first);
    }
    for (size_t i = 0; i < count; i++) {
        rows[i].frame += records[i]->offset;
        rows[i].length = records[i][1].offset - records[i]->offset - FRAME_OVERHEAD;
        rows[i].crc = records[i]->crc;
    }
}

void window_rows(const struct window *window, uint64_t first, size_t count, struct fill_row *rows)
{
    uint64_t places[PERMUTATION_BATCH];
    for (size_t done = 0; done < count; done += PERMUTATION_BATCH) {
        size_t part = MIN(count - done, PERMUTATION_BATCH);
        if (window->shuffles)
            permutation_map(&window->permutation, first + done, part, places);
        for (size_t i = 0; !window->shuffles && i < part; i++)
            places[i] = first + done + i;
        find_rows(window, places, part, rows + done);
    }
}

bool window_blame(const struct window *window, const struct fill_row *row, tfrd_error *error)
{
    for (size_t i = 0; i < window->piece_count; i++) {
        const struct window_span *span = &window->spans[i];
        if (row->index - span->index >= window->pieces[i].count)
            continue;
        const struct block *block = window->blocks[i];
        const struct index_block *facts = &block->shard->index->blocks[block->number];
        error_locate(error, block->shard->file.path,
                     (int64_t)(facts->first_number + window->pieces[i].first + row->index - span->index),
                     (int64_t)facts->offset + (row->frame - span->data));
        return true;
    }
    return false;
}
