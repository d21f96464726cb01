/* The rows that are mixed together: some pieces of a table of rows, and the set of blocks that hold them. It belongs to
 * the loop. While a batch uses its blocks it is immutable, and that batch's jobs may read it. */
#pragma once

#include "feature/fill.h"
#include "memory/block_set.h"
#include "order/order.h"
#include "order/permutation.h"

/* What the windows of one source share. A mix has one for each part. */
struct window_owner {
    const struct dataset *dataset;
    const struct rows *rows;
    uint32_t part;
    struct account *account;
    size_t live; /* windows that are not yet freed */
};

/* A piece, as a job wants it. If the window has a choice, the last three are of the block's first record. */
struct window_span {
    uint64_t first; /* among the window's rows */
    const struct block_record *records;
    const uint8_t *data;
    uint64_t index;
};

/* What a job needs of a piece whose rows are not consecutive records. */
struct span_choice {
    const struct chosen_block *blocks; /* of its unit */
    uint32_t first_row;                /* in the unit */
    uint32_t first_block;              /* in the window's set, which has the unit's blocks in order */
};

struct window {
    struct window_owner *owner;
    struct list link;
    size_t references;
    struct charge charge;

    uint64_t epoch, lanes, buffer; /* of its deal; in a mix, the epoch is the part's cycle */
    size_t number;                 /* in the deal */
    uint64_t start, count;         /* in the dealt sequence */
    uint64_t listed_in;            /* the serial of the last selection that has it */
    bool has_permutation;          /* else whoever reads it permutes, or nobody does */
    struct permutation permutation;

    size_t piece_count, block_count;
    struct piece *pieces; /* their "block" is a unit of the table */
    struct block_set *blocks;
    struct window_span *spans;
    struct span_choice *choices;
    bool has_choice; /* else the rows of every piece are consecutive records, and `choices` need not be read */
    uint32_t *guide; /* the span that holds row i << guide_shift */
    unsigned guide_shift;
};

/* One row, whether or not its blocks are loaded. */
struct row_place {
    const struct window *window;
    uint64_t place;  /* in the window, before it is permuted */
    uint32_t repeat; /* added to the record's own, so that each cycle of a part draws anew */
};

/* Returns a reference, or NULL for want of memory. */
struct window *window_new(struct window_owner *owner, const struct deal *deal, size_t number, bool has_permutation);
struct window *window_ref(struct window *window);
void window_unref(struct window *window);

/* The rest is for jobs. */

/* The number of the piece that holds a place. */
static inline size_t window_piece_at(const struct window *window, uint64_t place)
{
    size_t piece = window->guide[place >> window->guide_shift];
    piece += window->spans[piece + 1].first <= place;
    while (unlikely(window->spans[piece + 1].first <= place))
        piece++;
    return piece;
}

/* What bucket_by gives for the row at a place. It needs no blocks. */
static inline float window_row_size(const struct window *window, uint64_t place)
{
    size_t number = window_piece_at(window, place);
    struct piece piece = window->pieces[number];
    return rows_size(window->owner->rows, piece.block, piece.first + (uint32_t)(place - window->spans[number].first));
}

/* These two find the records of at most PERMUTATION_BATCH rows: of one window, and of any. */
void window_find_rows(const struct window *window, const uint64_t *places, size_t count, struct fill_row *rows);
void windows_find_rows(const struct row_place *places, size_t count, struct fill_row *rows);

/* Names the file, record and offset of a row in a filled error, if the row lies in one of this window's blocks. */
bool window_blame(const struct window *window, const struct fill_row *row, tfrd_error *error);
