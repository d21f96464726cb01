/* What a worker is told of one row of a batch. */
#pragma once

#include "record/frame.h"

/* A record as the scan saw it. `frame` may lie in a mapping that changes or is cut at any moment. */
struct fill_row {
    const uint8_t *frame; /* FRAME_OVERHEAD + length bytes, then FRAME_SLACK */
    uint32_t length;      /* of the payload */
    uint32_t crc;         /* masked, of the payload */
    uint64_t index;       /* @index */
    uint32_t part;        /* @part */
    uint32_t repeat;      /* each value gives the record other random draws in the same epoch */
};

static inline struct bytes fill_row_payload(const struct fill_row *row)
{
    return (struct bytes){row->frame + FRAME_HEADER, row->length};
}
