/* A few records that have been checked, and whose keys have been found, so that a column can be filled for all of them
 * at once. It belongs to one worker. */
#pragma once

#include "feature/run/locate.h"

#define CHUNK_MAX_ROWS 64

struct lookahead;

struct chunk {
    const struct fill_row *rows;
    size_t count;
    struct lookahead *ahead; /* at the rows that follow */
    size_t valid_rows;       /* later ones only repeat records of the batch */
    uint64_t fillers;        /* a bit for each row that is skipped */
    struct found *found;     /* `stride` of them for each row */
    size_t stride;
};

static inline bool chunk_is_filler(const struct chunk *chunk, size_t row)
{
    return chunk->fillers >> row & 1;
}

static inline bool chunk_is_valid(const struct chunk *chunk, size_t row)
{
    return row < chunk->valid_rows && !chunk_is_filler(chunk, row);
}
