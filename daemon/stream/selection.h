/* The rows of one batch, as stretches of windows. The loop lists them, which costs little for each row; a job then
 * permutes them and finds their records.
 *
 * A selection is made and freed on the loop. It is immutable, so any job may read it meanwhile. */
#pragma once

#include "base/buffer.h"
#include "stream/window.h"

#define STRETCH_IN_ORDER UINT32_MAX

/* Items first, first + stride, and so on, of one permuted window. */
struct stretch {
    const struct window *window;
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
    struct buffer windows, stretches, tags;
};

struct selection {
    uint64_t seed, epoch; /* of the random steps' draws */
    uint32_t count;
    bool is_in_use; /* its windows' blocks */
    size_t window_count, stretch_count;
    struct window **windows;
    struct stretch *stretches;
    uint32_t *tags;
};

void selection_list_reset(struct selection_list *list, uint64_t serial);
void selection_list_deinit(struct selection_list *list);

/* These fail only for want of memory. A window is listed once, and takes no reference until selection_new. */
bool selection_list_window(struct selection_list *list, struct window *window);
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

/* The rest is for jobs. Rows past the last go round again, which is how filler rows are made. */

/* Finds the places of rows first..first+count-1. It needs no blocks. */
void selection_locate(const struct selection *selection, uint64_t first, size_t count, struct row_place *places);

/* Finds their records. The result lies in `space`; NULL for want of memory. */
struct fill_row *selection_gather(const struct selection *selection, uint64_t first, size_t count,
                                  struct buffer *space);

/* Names the file, record and offset of one of those in a filled error. */
void selection_blame(const struct selection *selection, const struct fill_row *row, tfrd_error *error);
