#include "stream/window.h"

#include <stdlib.h>

#include "record/frame.h"

static void window_free(struct window *window)
{
    block_set_free(window->blocks);
    charge_refund(&window->charge);
    permutation_deinit(&window->permutation);
    free(window->pieces);
    free(window->spans);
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
    if (--window->references)
        return;
    window->owner->live--;
    window_free(window);
}

static void on_blocks_ready(void *context)
{
    struct window *window = context;
    const struct dataset *dataset = window->owner->dataset;
    uint64_t first = 0, mark = 0;
    for (size_t i = 0; i < window->piece_count; i++) {
        struct block_view block = block_set_view(window->blocks, i);
        struct piece piece = window->pieces[i];
        uint64_t index = dataset->first_index[dataset->shard_of_block[piece.block]] +
                         block.shard->index->blocks[block.number].first_number + piece.first;
        window->spans[i] = (struct window_span){first, block.records + piece.first, block.data, index};
        for (first += piece.count; mark << window->guide_shift < first; mark++)
            window->guide[mark] = (uint32_t)i;
    }
    window->spans[window->piece_count].first = first;
}

static void add_blocks(struct window *window)
{
    const struct dataset *dataset = window->owner->dataset;
    for (size_t i = 0; i < window->piece_count; i++) {
        uint32_t block = window->pieces[i].block, shard = dataset->shard_of_block[block];
        block_set_add(window->blocks, dataset->shards[shard], block - dataset->first_block[shard]);
    }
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
                              .blocks = block_set_new(owner->account, pieces, on_blocks_ready, window),
                              .spans = calloc(pieces + 1, sizeof *window->spans),
                              .shuffles = deal->order->shuffles};
    list_init(&window->link);
    while (window->count >> window->guide_shift > 2 * pieces)
        window->guide_shift++;
    window->guide = calloc((window->count >> window->guide_shift) + 1, sizeof *window->guide);
    if (!window->pieces || !window->blocks || !window->spans || !window->guide ||
        (window->shuffles && !permutation_init(&window->permutation, window->count, deal_window_key(deal, number)))) {
        window_free(window);
        return NULL;
    }
    size_t piece_bytes = sizeof(struct piece) + sizeof(struct window_span) + 2 * sizeof *window->guide;
    charge_force(&window->charge, owner->account->budget, pieces * piece_bytes);
    deal_pieces(deal, number, window->pieces);
    add_blocks(window);
    owner->live++;
    return window;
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
        struct block_view block = block_set_view(window->blocks, i);
        const struct index_block *facts = &block.shard->index->blocks[block.number];
        error_locate(error, block.shard->file.path,
                     (int64_t)(facts->first_number + window->pieces[i].first + row->index - span->index),
                     (int64_t)facts->offset + (row->frame - span->data));
        return true;
    }
    return false;
}
