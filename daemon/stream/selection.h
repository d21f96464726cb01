/* The rows of one batch, as stretches of windows. The loop lists them, which costs little for each row; a job then
 * permutes them and finds their records. Under bucket_by a stretch may instead be of a pool, which is a larger
 * selection read in a sorted order.
 *
 * A selection is made and freed on the loop. It is immutable, so any job may read it meanwhile. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "order/bucket.h"
#include "stream/window.h"

#define STRETCH_IN_ORDER UINT32_MAX

/* One lane's rows of a pool. The first job that reads it sorts it, while any other that does so waits. */
struct row_pool {
    struct list link;
    size_t references;
    struct account *account;
    struct charge charge;
    uint64_t epoch, first_position, listed_in; /* for its reader */

    struct selection *rows; /* in the order that they would have had */
    struct pool_order order;
    pthread_mutex_t lock;
    atomic_bool is_sorted;
    struct row_place *places; /* of those rows */
    uint32_t *sorted;         /* which of them comes at each place */
    uint64_t *spare;          /* until it is sorted */
};

/* Items first, first + stride, and so on, of one permuted window or of one pool. */
struct stretch {
    const struct window *window;
    struct row_pool *pool;
    uint64_t first;
    uint32_t stride, count;
    uint32_t at;      /* the first row of the selection that they are, if they are consecutive there */
    uint32_t tags_at; /* else where their rows are listed, ascending; or STRETCH_IN_ORDER */

    /* For a part of a mix. */
    uint64_t key; /* of the permutation */
    bool is_permuted_by_key;
    uint32_t repeat;
};

/* A selection in the making. All zeros is an empty one. */
struct selection_list {
    uint64_t serial; /* not 0, and another for each list that a window may be in */
    uint32_t count;  /* of rows */
    struct buffer windows, pools, stretches, tags;
};

struct selection {
    uint64_t seed, epoch; /* of the random steps' draws */
    uint32_t count;
    bool is_in_use; /* its windows' blocks */
    size_t window_count, pool_count, stretch_count;
    struct window **windows; /* its pools' too */
    struct row_pool **pools;
    struct stretch *stretches;
    uint32_t *tags;
};

void selection_list_reset(struct selection_list *list, uint64_t serial);
void selection_list_deinit(struct selection_list *list);

/* These fail only for want of memory. Windows and pools get no reference until selection_new. */
bool selection_list_window(struct selection_list *list, struct window *window);
bool selection_list_pool(struct selection_list *list, struct row_pool *pool);
bool selection_list_stretch(struct selection_list *list, const struct stretch *stretch);

static inline struct window **listed_windows(const struct selection_list *list, size_t *count)
{
    *count = list->windows.size / sizeof(struct window *);
    return (struct window **)list->windows.data;
}

/* NULL for want of memory. */
struct selection *selection_new(const struct selection_list *list);
void selection_free(struct selection *selection); /* takes NULL too */

/* Keeps its blocks, which are ready, in memory until it is freed. */
void selection_use(struct selection *selection);

/* Makes a pool of a list's rows. Returns a reference, or NULL for want of memory. */
struct row_pool *row_pool_new(const struct selection_list *list, const struct pool_order *order,
                              struct account *account);
void row_pool_unref(struct row_pool *pool);

/* The most that a pool of so many rows takes. */
uint64_t row_pool_bytes(uint64_t rows);

/* The rest is for jobs. Rows past the last go round again, which is how filler rows are made. */

/* Finds the places of rows first..first+count-1. It needs no blocks. */
void selection_locate(const struct selection *selection, uint64_t first, size_t count, struct row_place *places);

/* Finds their records. The result lies in `space`; NULL for want of memory. */
struct fill_row *selection_gather(const struct selection *selection, uint64_t first, size_t count,
                                  struct buffer *space);

/* Names the file, record and offset of one of those in a filled error. */
void selection_blame(const struct selection *selection, const struct fill_row *row, tfrd_error *error);
