/* Fills one column for the rows of a chunk, by each `enum fill_path`. On a worker, under the SIGBUS guard. */
#pragma once

#include "feature/run/builder.h"
#include "feature/run/chunk.h"

/* Where a column's values for a chunk go. */
struct destination {
    uint8_t *rows; /* of a fixed output: the first row's place in the slot; else NULL */
    bool is_cold;  /* the slot is too large to stay in the CPU's cache */
    struct builder *builder;
    struct builder_room *room;
};

/* The whole chunk, by the column's own path. If that fails, for any reason, it has added nothing to the builder, and
 * the rows are to be taken one by one, which tells what is wrong. */
bool path_fill_chunk(const struct column *column, const struct chunk *chunk, const struct destination *destination,
                     struct row_context *row);

/* Row `i` of the chunk alone. */
int path_fill_cell(const struct column *column, const struct chunk *chunk, size_t i,
                   const struct destination *destination, struct row_context *row);
