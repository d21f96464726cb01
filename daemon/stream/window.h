/* The records that are mixed together: a set of blocks, and the permutation that reads them. While a batch uses it, it
 * is immutable, and that batch's jobs may read it. */
#pragma once

#include "feature/fill.h"
#include "memory/block_set.h"
#include "order/order.h"
#include "order/permutation.h"

/* A piece, as a job wants it. */
struct window_span {
    uint64_t first; /* among the window's records */
    const struct block_record *records;
    const uint8_t *data;
    uint64_t index; /* of the first record */
};

struct window_owner {
    struct dataset *dataset;
    struct account *account;
    uint64_t made;
    size_t live; /* windows that are not yet freed */
};

struct window {
    struct window_owner *owner;
    struct list link;
    size_t references;
    uint64_t epoch, lanes;
    uint64_t serial;       /* among its owner's */
    uint64_t start, count; /* in the dealt sequence */
    uint64_t last_used;    /* for the owner */

    size_t piece_count;
    struct piece *pieces;
    struct block_set *blocks; /* one for each piece */
    struct charge charge;

    struct window_span *spans;
    uint32_t *guide; /* the span that holds record i << guide_shift */
    unsigned guide_shift;
    bool shuffles;
    struct permutation permutation;
};

/* Returns a reference, or NULL for want of memory. */
struct window *window_new(struct window_owner *owner, const struct deal *deal, size_t number);
struct window *window_ref(struct window *window);
void window_unref(struct window *window);

/* These two are for jobs. */

/* Fills in the rows for items first..first+count-1 of the permuted window. */
void window_rows(const struct window *window, uint64_t first, size_t count, struct fill_row *rows);

/* Names the file, record and offset of a row in a filled error, if the row is one of this window's. */
bool window_blame(const struct window *window, const struct fill_row *row, tfrd_error *error);
