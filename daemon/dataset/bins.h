/* Puts items into as few rows as it quickly can, without cutting any: the largest first, each into the first row that
 * has room. An item has a length for each packed output, and a row a size for each.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include "base/buffer.h"

#define BINS_MAX_OUTPUTS 16

struct bins_request {
    const uint32_t *sizes; /* `outputs` of them */
    size_t outputs;
    const uint32_t *lengths; /* `outputs` for each item, none above its size */
    size_t items;
};

/* The most working memory that bins_fill takes. */
uint64_t bins_memory(size_t items, size_t outputs);

/* Appends 32-bit numbers to `out`: where each row starts in a list of items, the end, and that list, in which each
 * row's items ascend. Returns the number of rows, or 0 for want of memory. */
size_t bins_fill(const struct bins_request *request, struct buffer *out);
