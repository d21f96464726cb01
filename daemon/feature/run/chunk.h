/* A few records that have been checked, and whose keys have been found, so that a column can be filled for all of them
 * at once. It belongs to one worker. */
#pragma once

#include "feature/run/locate.h"

#define CHUNK_MAX_ROWS 64

/* A record as the scan saw it. `frame` may lie in a mapping that changes or is cut at any moment. */
struct fill_row {
    const uint8_t *frame; /* FRAME_OVERHEAD + length bytes, then FRAME_SLACK */
    uint32_t length;      /* of the payload */
    uint32_t crc;         /* masked, of the payload */
    uint64_t index;       /* @index */
    uint32_t part;        /* @part */
    uint32_t repeat;      /* each value gives the record other random draws in the same epoch */
};

struct chunk {
    const struct fill_row *rows;
    size_t count;
    size_t later_rows; /* that follow in `rows` */
    size_t valid_rows; /* later ones only repeat records of the batch */
    uint64_t fillers;  /* a bit for each row that is skipped */
    const uint8_t *payloads[CHUNK_MAX_ROWS];
    struct found *found; /* `stride` of them for each row */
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
