/* One Example under construction, which protobuf-c serialises. Keys keep the order in which they were added.
 * All zeros is an empty row. Want of memory is remembered, and reported by row_serialise. */
#pragma once

#include "base/buffer.h"
#include "record/example.h"

struct row {
    struct buffer items, names, values, strings; /* what has been added */
    struct buffer messages, payload;
    bool has_failed;
};

void row_deinit(struct row *row);
void row_clear(struct row *row);

/* Starts a feature, to which the next values belong. They must be of its kind, and are copied. */
void row_begin(struct row *row, struct bytes name, enum example_kind kind);
void row_add_integer(struct row *row, int64_t value);
void row_add_float(struct row *row, float value);
void row_add_string(struct row *row, struct bytes value);

/* Adds `count` numbers, or one string of `count` bytes, and returns where to write them; or NULL. */
void *row_add_room(struct row *row, size_t count);

/* Whether a feature before the last has the last one's name. */
bool row_repeats_name(const struct row *row);

/* The payload lasts until the row next changes. */
bool row_serialise(struct row *row, struct bytes *payload);
