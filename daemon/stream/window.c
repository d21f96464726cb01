#include "stream/window.h"

#include <assert.h>
#include <stdlib.h>

#include "record/frame.h"

static void window_free(struct window *window)
{
    block_set_free(window->blocks);
    charge_refund(&window->charge);
    permutation_deinit(&window->permutation);
    free(window->pieces);
    free(window->spans);
    free(window->choices);
    free(window->guide);
    free(window);
}

struct window *window_ref(struct window *window)
{
    window->references++;
    return window;
}

void window_unref(struct window *window)
{
    assert(window->references > 0);
    if (--window->references > 0)
        return;
    window->owner->live--;
    window_free(window);
}

/* Blocks may lie elsewhere each time. */
static void on_blocks_ready(void *context)
{
    struct window *window = context;
    for (size_t i = 0; i < window->piece_count; i++) {
        const struct span_choice *choice = &window->choices[i];
        struct block_view block = block_set_view(window->blocks, choice->first_block);
        uint32_t record = window->has_choice ? 0 : choice->blocks->first + choice->first_row;
        window->spans[i].records = block.records + record;
        window->spans[i].data = block.data;
        window->spans[i].index = dataset_block_index(window->owner->dataset, choice->blocks->block) + record;
    }
}

static void describe_pieces(struct window *window)
{
    const struct rows *rows = window->owner->rows;
    uint64_t first = 0;
    uint64_t mark = 0;
    for (size_t i = 0; i < window->piece_count; i++) {
        struct piece piece = window->pieces[i];
        size_t block_count;
        const struct chosen_block *blocks = rows_blocks(rows, piece.block, &block_count);
        window->choices[i] = (struct span_choice){blocks, piece.first, (uint32_t)window->block_count};
        window->block_count += block_count;
        window->has_choice |= blocks->form != CHOSEN_RUN || rows->packing != PACKING_NONE;
        window->spans[i].first = first;
        first += piece.count;
        for (; mark << window->guide_shift < first; mark++)
            window->guide[mark] = (uint32_t)i;
    }
    assert(first == window->count);
    window->spans[window->piece_count].first = first;
}

static bool list_blocks(struct window *window)
{
    const struct dataset *dataset = window->owner->dataset;
    window->blocks = block_set_new(window->owner->account, window->block_count, on_blocks_ready, window);
    if (!window->blocks)
        return false;
    for (size_t i = 0; i < window->piece_count; i++) {
        size_t count;
        const struct chosen_block *blocks = rows_blocks(window->owner->rows, window->pieces[i].block, &count);
        for (const struct chosen_block *chosen = blocks; chosen < blocks + count; chosen++) {
            uint32_t shard = dataset->shard_of_block[chosen->block];
            block_set_add(window->blocks, dataset->shards[shard], chosen->block - dataset->first_block[shard]);
        }
    }
    return true;
}

static bool lay_out(struct window *window, const struct deal *deal)
{
    size_t count = deal_pieces(deal, window->number, NULL);
    while (window->count >> window->guide_shift > 2 * count)
        window->guide_shift++;
    window->piece_count = count;
    window->pieces = calloc(count, sizeof *window->pieces);
    window->spans = calloc(count + 1, sizeof *window->spans);
    window->choices = calloc(count, sizeof *window->choices);
    window->guide = calloc((window->count >> window->guide_shift) + 1, sizeof *window->guide);
    if (!window->pieces || !window->spans || !window->choices || !window->guide)
        return false;
    size_t piece_bytes =
        sizeof *window->pieces + sizeof *window->spans + sizeof *window->choices + 2 * sizeof *window->guide;
    charge_force(&window->charge, window->owner->account->budget, sizeof *window + count * piece_bytes);
    deal_pieces(deal, window->number, window->pieces);
    describe_pieces(window);
    return list_blocks(window);
}

struct window *window_new(struct window_owner *owner, const struct deal *deal, size_t number, bool has_permutation)
{
    struct window *window = malloc(sizeof *window);
    if (!window)
        return NULL;
    *window = (struct window){
        .owner = owner,
        .references = 1,
        .epoch = deal->epoch,
        .lanes = deal->lanes,
        .buffer = deal->order->buffer,
        .number = number,
        .start = deal->cuts[number],
        .count = deal->cuts[number + 1] - deal->cuts[number],
        .has_permutation = has_permutation,
    };
    list_init(&window->link);
    uint64_t key = order_window_key(deal->order->seed, deal->epoch, number);
    if (!lay_out(window, deal) || (has_permutation && !permutation_init(&window->permutation, window->count, key))) {
        window_free(window);
        return NULL;
    }
    owner->live++;
    return window;
}

/* Rows are found in two passes, so that the misses on the blocks' tables overlap. This is the first. */
static inline const struct block_record *begin_row(const struct window *window, uint64_t place, bool has_choice,
                                                   uint32_t repeat, struct fill_row *row)
{
    size_t piece = window_piece_at(window, place);
    const struct window_span *span = &window->spans[piece];
    struct row_record found = {.record = (uint32_t)(place - span->first)};
    if (has_choice) {
        const struct span_choice *choice = &window->choices[piece];
        found = rows_record(window->owner->rows, choice->blocks, choice->first_row + found.record);
    }
    __builtin_prefetch(&span->records[found.record]);
    __builtin_prefetch(&span->records[found.record + 1]); /* which tells its length */
    row->frame = span->data;
    row->index = span->index + found.record;
    row->part = window->owner->part;
    row->repeat = repeat + found.repeat;
    return &span->records[found.record];
}

/* Under a choice, the record's number is one more miss before that. */
static ALWAYS_INLINE void prefetch_choice(const struct window *window, uint64_t place)
{
    size_t piece = window_piece_at(window, place);
    const struct span_choice *choice = &window->choices[piece];
    rows_prefetch(window->owner->rows, choice->blocks,
                  choice->first_row + (uint32_t)(place - window->spans[piece].first));
}

static void finish_rows(const struct block_record *const *records, size_t count, struct fill_row *rows)
{
    for (size_t i = 0; i < count; i++) {
        const struct block_record *record = records[i];
        rows[i].frame += record->offset;
        rows[i].length = record[1].offset - record->offset - FRAME_OVERHEAD;
        rows[i].crc = record->crc;
    }
}

void window_find_rows(const struct window *window, const uint64_t *places, size_t count, struct fill_row *restrict rows)
{
    assert(count <= PERMUTATION_BATCH);
    const struct block_record *records[PERMUTATION_BATCH];
    if (window->has_choice) {
        for (size_t i = 0; i < count; i++)
            prefetch_choice(window, places[i]);
        for (size_t i = 0; i < count; i++)
            records[i] = begin_row(window, places[i], true, 0, &rows[i]);
    } else {
        for (size_t i = 0; i < count; i++)
            records[i] = begin_row(window, places[i], false, 0, &rows[i]);
    }
    finish_rows(records, count, rows);
}

void windows_find_rows(const struct row_place *places, size_t count, struct fill_row *restrict rows)
{
    assert(count <= PERMUTATION_BATCH);
    const struct block_record *records[PERMUTATION_BATCH];
    for (size_t i = 0; i < count; i++) {
        const struct window *window = places[i].window;
        records[i] = begin_row(window, places[i].place, window->has_choice, places[i].repeat, &rows[i]);
    }
    finish_rows(records, count, rows);
}

bool window_blame(const struct window *window, const struct fill_row *row, tfrd_error *error)
{
    if (row->part != window->owner->part)
        return false;
    const struct dataset *dataset = window->owner->dataset;
    for (size_t i = 0; i < window->piece_count; i++) {
        const struct span_choice *choice = &window->choices[i];
        size_t count;
        rows_blocks(window->owner->rows, window->pieces[i].block, &count);
        for (size_t b = 0; b < count; b++) {
            struct block_view block = block_set_view(window->blocks, choice->first_block + b);
            const struct index_block *facts = &block.shard->index->blocks[block.number];
            uint64_t record = row->index - dataset_block_index(dataset, choice->blocks[b].block);
            if (record >= facts->records)
                continue;
            error_locate(error, block.shard->file.path, (int64_t)(facts->first_number + record),
                         (int64_t)(facts->offset + block.records[record].offset));
            return true;
        }
    }
    return false;
}
