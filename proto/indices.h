/* The option `indices` on the wire: the values in ascending order, each as a varint of its distance from the one
 * before. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_GET_ROWS (1 << 24)

/* Sorts by the bits from `low_bit` up, and keeps the order of numbers that are equal in those. It needs as much spare
 * room as the numbers take, and returns whichever of the two arrays holds the result. */
uint64_t *numbers_sort(uint64_t *numbers, uint64_t *spare, size_t count, unsigned low_bit);

/* Returns bytes for the caller to free, or NULL for want of memory. No value may be negative. */
uint8_t *indices_encode(const int64_t *values, size_t count, size_t *size);

/* Starts with `value` 0. */
struct indices_cursor {
    const uint8_t *at, *end;
    uint64_t value;
};

/* Moves to the next value. Fails at the end, and leaves `at` before the end if the bytes there are malformed. */
static inline bool indices_next(struct indices_cursor *cursor)
{
    uint64_t distance = 0;
    const uint8_t *at = cursor->at;
    for (unsigned shift = 0; at < cursor->end && shift < 63; shift += 7) {
        distance |= (uint64_t)(*at & 0x7f) << shift;
        if (*at++ >= 0x80)
            continue;
        if (cursor->value + distance > INT64_MAX)
            return false;
        cursor->at = at;
        cursor->value += distance;
        return true;
    }
    return false;
}
