/* Fills packed rows: it runs the plan of the pieces on a few at a time, in a small slot of its own, and joins them.
 * A piece that is skipped leaves no trace but more padding, and a filler row is all padding. Each worker has its own
 * workspace. */
#pragma once

#include "feature/fill.h"
#include "feature/pack/plan.h"

/* All zeros is an empty one. */
struct pack_workspace {
    /* The caller lists the pieces of a task's rows here, row after row. Every row has one at least, and a filler row
     * needs no more. */
    struct buffer records; /* a struct fill_row for each piece */
    struct buffer cuts;    /* a struct fill_cut for each, or empty if every piece is a whole record */
    struct buffer ends;    /* a uint32_t for each row: where its pieces end */

    struct buffer slot, extents;
    struct fill_assembly *assembly; /* for tasks that are whole batches; or NULL */
};

void pack_workspace_deinit(struct pack_workspace *workspace);

/* Like fill_run, with the pieces in place of the task's rows. The result's `failed_row` and `skipped` count pieces. */
int pack_fill(const struct plan *plan, struct fill_workspace *workspace, struct pack_workspace *own,
              const struct fill_task *task, struct fill_result *result, tfrd_error *error);
