/* The framing of one record: length (8 bytes), masked CRC of the length (4), payload, masked CRC of the payload (4). */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "record/crc.h"

#define FRAME_HEADER 12
#define FRAME_FOOTER 4
#define FRAME_OVERHEAD (FRAME_HEADER + FRAME_FOOTER)

/* Parsers load whole words and vectors. Whoever hands one a payload keeps this many bytes readable after it. */
#define FRAME_SLACK 64

static inline bool frame_header_is_valid(const uint8_t *frame)
{
    return crc_payload(frame, 8) == load32(frame + 8);
}

static inline void frame_write_header(uint8_t *frame, uint64_t length)
{
    store64(frame, length);
    store32(frame + 8, crc_payload(frame, 8));
}
