/* Reads what a record stores under a column's keys. Nothing here reads past the payload and its slack, even if its
 * bytes change meanwhile. Safe on any thread. */
#pragma once

#include "feature/column.h"

/* Gives a value of the key's form, from the row's record. With `is_final` it may be written straight to the target. */
int stored_read(const struct column_key *key, bool is_final, struct value *value, struct row_context *row);

/* The same for all of the column's source keys, side by side along a new last axis. */
int stored_read_stack(const struct column *column, bool is_final, struct value *value, struct row_context *row);

/* Whether a Feature is nothing but one run of this kind, and not an empty list. */
static inline bool stored_is_one_run(enum example_kind kind, struct wire feature, struct bytes *run)
{
    uint64_t size;
    if (wire_left(&feature) < 4 || *feature.at++ != WIRE_TAG(kind, WIRE_BYTES))
        return false;
    if (!wire_varint(&feature, &size) || size != wire_left(&feature) || size < 2)
        return false;
    if (*feature.at++ != WIRE_TAG(1, WIRE_BYTES) || !wire_varint(&feature, &size) || size != wire_left(&feature))
        return false;
    *run = (struct bytes){feature.at, size};
    return size || kind == EXAMPLE_BYTES;
}
