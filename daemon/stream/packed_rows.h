/* Fills rows of a selection whose table packs: finds each row's pieces and their records, and has them joined.
 * For jobs. */
#pragma once

#include "memory/workspaces.h"
#include "stream/selection.h"

/* Like fill_run for a task with no `rows`. It names the file and the record in an error itself, so the result has no
 * `failed_row`. */
int packed_rows_fill(const struct selection *selection, const struct plan *plan, struct workspace *workspace,
                     const struct fill_task *task, struct fill_result *result, tfrd_error *error);
