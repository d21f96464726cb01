/* Works out only what a packed row takes of a record, so that a long record does not cost its whole length again in
 * each row that has a piece of it.
 *
 * A column's last operations often treat each item alone, or add one at an end. The value is narrowed before those, and
 * the row's cut is moved to match. Safe on any thread. */
#pragma once

#include "feature/column.h"

/* Sets `column->piece`, while the cut is still to be added. */
void piece_plan(struct column *column);

static inline bool piece_is_partial(const struct column *column, const struct row_context *row)
{
    return row->cut && column->pack_length && row->cut->count < row->cut->length;
}

/* Both give a narrowed value for the operations from `column->piece.first_op` on, or else change nothing. */

/* Decodes it from the record, and says whether it could. */
bool piece_read(const struct column *column, struct value *value, struct row_context *row);

/* Takes the value that the earlier operations have given. */
void piece_narrow(const struct column *column, struct value *value, struct row_context *row);
