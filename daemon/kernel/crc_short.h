/* The CRC of a short run by a CPU's own instruction, written once for all that have one. Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

#define CRC_SHORT_RUN 320 /* above this, ISA-L's several streams repay their set-up */

/* Moves a state on by eight bytes. */
typedef uint32_t crc_add_word(uint32_t state, uint64_t word);

/* Moves a state on by 1 to 8 bytes, with no branch. Zeros in front of them change nothing of a state of zero. */
static ALWAYS_INLINE uint32_t crc_add_bytes(uint32_t state, const uint8_t *data, size_t size, crc_add_word *add_word)
{
    uint32_t shifted_out = (uint32_t)((uint64_t)state >> 8 >> (8 * size - 8));
    return add_word(0, (load64(data) ^ state) << (64 - 8 * size)) ^ shifted_out;
}

/* How many bytes of a run that is not empty to take first, so that whole words follow. */
static inline size_t crc_odd_bytes(size_t size)
{
    return (size - 1) % 8 + 1;
}

/* The kernel `crc`. */
static ALWAYS_INLINE uint32_t crc_by_words(uint32_t crc, const uint8_t *data, size_t size, crc_add_word *add_word)
{
    if (size == 0 || size > CRC_SHORT_RUN)
        return crc_extend(crc, data, size);
    uint32_t state = crc_add_bytes(~crc, data, crc_odd_bytes(size), add_word);
    for (size_t at = crc_odd_bytes(size); at < size; at += 8)
        state = add_word(state, load64(data + at));
    return ~state;
}
