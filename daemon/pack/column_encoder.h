/* Encodes the rows of whole columns as Examples, in the very bytes that protobuf-c gives a struct row.
 *
 * This is the one input that arrives already typed, so here protobuf-c would take most of the time. Pure. */
#pragma once

#include "base/buffer.h"
#include "record/example.h"

/* Offsets are unaligned 64-bit numbers that ascend, and stay inside what they point into. */
struct value_column {
    struct bytes name;
    enum example_kind kind;
    uint64_t width;              /* values in each row, if there are no row offsets */
    struct bytes presence;       /* a byte for each row, 0 where the key is absent; or nothing */
    struct bytes row_offsets;    /* among the values; or nothing */
    struct bytes string_offsets; /* among `data`, for strings */
    struct bytes data;
};

static inline uint64_t offset_at(struct bytes offsets, uint64_t i)
{
    return load64(offsets.data + i * sizeof(uint64_t));
}

/* The payload lies in `space`. Fails only for want of memory. */
bool columns_encode_row(const struct value_column *columns, size_t count, uint64_t row, struct buffer *space,
                        struct bytes *payload);
