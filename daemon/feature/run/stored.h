/* Reads what a record stores under a column's keys. Nothing here reads past the payload and its slack, even if its
 * bytes change meanwhile. Safe on any thread. */
#pragma once

#include "feature/column.h"

/* Gives a value of the key's form, from the row's record. With `is_final` it may be written straight to the target. */
int stored_read(const struct column_key *key, bool is_final, struct value *value, struct row_context *row);

/* The same for all of the column's source keys, side by side along a new last axis. */
int stored_read_stack(const struct column *column, bool is_final, struct value *value, struct row_context *row);

/* Gives just `count` of a key's int64 values, from number `first` on, if they are stored in the usual way. */
bool stored_read_integers(const struct column_key *key, uint64_t first, uint64_t count, struct value *value,
                          struct row_context *row);

/* Decodes `count` packed runs of numbers, of `size` bytes in all, end to end at `out`, which has room for a number for
 * each byte of varints. ends[i] gets `start` plus the numbers up to the end of run i. Sets no error if it fails. */
bool stored_join_runs(enum example_kind kind, const struct bytes *runs, size_t count, uint64_t size, uint8_t *out,
                      int64_t *ends, int64_t start, struct row_context *row);

/* The first four bytes of a Feature that is one short run, as a little-endian word. */
static inline uint32_t stored_short_header(enum example_kind kind, uint32_t run_size)
{
    return (WIRE_TAG(kind, WIRE_BYTES) | 2 << 8 | WIRE_TAG(1, WIRE_BYTES) << 16) + run_size * 0x01000100;
}

/* Whether a Feature is nothing but one run of this kind, and not an empty list. */
static inline bool stored_is_one_run(enum example_kind kind, struct wire feature, struct bytes *run)
{
    enum { SHORT_RUN_MAX = 125 }; /* bytes, so that the list that holds the run has a size of one byte too */
    uint64_t size = wire_left(&feature) - 4;
    if (likely(size - 1 < SHORT_RUN_MAX && load32(feature.at) == stored_short_header(kind, (uint32_t)size))) {
        *run = (struct bytes){feature.at + 4, size};
        return true;
    }
    if (wire_left(&feature) < 4 || *feature.at++ != WIRE_TAG(kind, WIRE_BYTES))
        return false;
    if (!wire_varint(&feature, &size) || size != wire_left(&feature) || size < 2)
        return false;
    if (*feature.at++ != WIRE_TAG(1, WIRE_BYTES) || !wire_varint(&feature, &size) || size != wire_left(&feature))
        return false;
    *run = (struct bytes){feature.at, size};
    return size || kind == EXAMPLE_BYTES;
}
