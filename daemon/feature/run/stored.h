/* Reads what a record stores under a column's key. Nothing here reads past the payload and its slack, even if its bytes
 * change meanwhile. Safe on any thread. */
#pragma once

#include "feature/column.h"
#include "feature/run/locate.h"

struct stored {
    const struct locator *locator;
    struct bytes payload;
    struct found found;
};

/* Gives a value of the column's `stored` form. With `is_final` it may be written straight to the target. */
int stored_read(const struct column *column, struct stored stored, bool is_final, struct value *value,
                struct row_context *row);

/* Where the numbers of a column with an `array_count` lie. NULL leaves it to stored_read. */
const uint8_t *stored_find_array(const struct column *column, const uint8_t *payload, struct found found);

/* Read one number from each of `count` records, whose entries in `found` are `stride` apart. They fail, leaving it to
 * stored_read, on anything but one value in the usual encoding or a null that has a default. */
bool stored_read_floats(const struct column *column, const uint8_t *const *payloads, const struct found *found,
                        size_t stride, size_t count, float *out);
bool stored_read_integers(const struct column *column, const uint8_t *const *payloads, const struct found *found,
                          size_t stride, size_t count, int64_t *out);
