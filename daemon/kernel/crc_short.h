/* The CRC of a short run by a CPU's own instruction, written once for all that have one. Safe on any thread. */
#pragma once

#include "kernel/plain.h"

#define CRC_SHORT_RUN 320 /* above this, ISA-L's several streams repay their set-up */

/* The states that k zero bytes turn into the usual first one, so that a run can be padded in front to whole words. */
static const uint32_t crc_state_before_zeros[8] = {0xffffffff, 0xa942e6bc, 0x2804363b, 0x96db52a8,
                                                   0x641f6454, 0xcbaa9b55, 0x08de2648, 0xf145ff88};

/* The kernel `crc`. `add_word` moves a state on by eight bytes. */
static inline __attribute__((always_inline)) uint32_t crc_by_words(const uint8_t *data, size_t size,
                                                                   uint32_t (*add_word)(uint32_t, uint64_t))
{
    if (size == 0 || size > CRC_SHORT_RUN)
        return plain_crc(data, size);
    size_t zeros = -size & 7;
    uint32_t state = add_word(crc_state_before_zeros[zeros], load64(data) << 8 * zeros);
    for (size_t at = 8 - zeros; at < size; at += 8)
        state = add_word(state, load64(data + at));
    return ~state;
}
