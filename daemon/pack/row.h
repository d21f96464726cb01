/* One Example under construction, which protobuf-c serialises. Keys keep the order in which they came.
 * All zeros is an empty row. Want of memory is remembered, and reported by row_serialise. One thread. */
#pragma once

#include "base/buffer.h"
#include "record/example.h"

struct row {
    struct buffer items, names, values, strings; /* what has been added */
    size_t gathered_values, gathered_strings;    /* where those of the next feature start */
    struct buffer messages, payload;
    bool has_failed;
};

void row_deinit(struct row *row);
void row_clear(struct row *row);

/* Each of these adds a whole feature. `numbers` are int64 or float32, as `kind` says, and may be unaligned. */
void row_put_numbers(struct row *row, struct bytes name, enum example_kind kind, const void *numbers, size_t count);
void row_put_string(struct row *row, struct bytes name, struct bytes string);

/* These gather values of one kind, and row_put_gathered makes a feature of them. */
void row_gather_numbers(struct row *row, const void *numbers, size_t size);
void row_gather_string(struct row *row, struct bytes string);
void row_put_gathered(struct row *row, struct bytes name, enum example_kind kind);

/* Makes one byte string of the numbers that were gathered. */
void row_put_gathered_raw(struct row *row, struct bytes name);

bool row_has_key(const struct row *row, struct bytes name);

/* The payload lasts until the row next changes. */
bool row_serialise(struct row *row, struct bytes *payload);
