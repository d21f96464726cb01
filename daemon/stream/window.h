/* The records that are mixed together: their blocks, pinned in the buffer, and the permutation that reads them.
 *
 * A window first has a job check that its shards are still the files they were. Its owner then pins it when memory
 * allows, and it loads. From then on it is immutable, and any job that holds a reference may read it. */
#pragma once

#include "feature/fill.h"
#include "order/permutation.h"
#include "stream/buffer.h"
#include "stream/dataset.h"

enum window_state { WINDOW_CHECKING, WINDOW_CHECKED, WINDOW_LOADING, WINDOW_READY, WINDOW_FAILED };

/* A piece, as a job wants it. */
struct window_span {
    uint64_t first; /* among the window's records */
    const struct block_record *records;
    const uint8_t *data;
    uint64_t index; /* of the first record */
};

struct window_owner {
    struct dataset *dataset;
    struct budget *budget;
    bool caches;
    uint64_t made;
    size_t live;                                   /* windows that are not yet freed */
    void (*on_change)(struct window_owner *owner); /* one has moved on, or been freed; it must only take note */
};

struct window {
    struct window_owner *owner;
    struct list link, loading_link;
    size_t references;
    enum window_state state;
    tfrd_error *error; /* why it failed; NULL if for want of memory */
    uint64_t epoch, lanes;
    uint64_t serial;       /* among its owner's */
    uint64_t start, count; /* in the dealt sequence */
    uint64_t last_used;    /* for the owner */

    size_t piece_count;
    struct piece *pieces;
    struct block **blocks;
    size_t claimed, loaded, jobs; /* of the blocks, those before these places are being loaded, and are ready */
    struct charge charge;

    struct window_span *spans;
    uint32_t *guide; /* the span that holds record i << guide_shift */
    unsigned guide_shift;
    bool shuffles;
    struct permutation permutation;
};

/* Returns a reference, or NULL for want of memory. */
struct window *window_new(struct window_owner *owner, const struct deal *deal, size_t number);
void window_release(struct window *window);

/* For its owner's own reference: also stops it from loading any more. */
void window_abandon(struct window *window);

/* What pinning it would add to the budget now. */
uint64_t window_cost(const struct window *window);

/* For a WINDOW_CHECKED one: pins every block and starts loading, or pins none and fails. */
bool window_pin(struct window *window);

/* These two are for jobs. */

/* Fills in the rows for items first..first+count-1 of the permuted window. */
void window_rows(const struct window *window, uint64_t first, size_t count, struct fill_row *rows);

/* Names the file, record and offset of a row in a filled error, if the row is one of this window's. */
bool window_blame(const struct window *window, const struct fill_row *row, tfrd_error *error);
