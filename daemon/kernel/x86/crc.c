#include "kernel/x86/x86.h"

#define SHORT_RUN 320 /* above this, ISA-L's several streams repay their set-up */

/* The states that k zero bytes turn into the usual first one, so that a run can be padded in front to whole words. */
static const uint32_t state_before_zeros[8] = {0xffffffff, 0xa942e6bc, 0x2804363b, 0x96db52a8,
                                               0x641f6454, 0xcbaa9b55, 0x08de2648, 0xf145ff88};

TARGET_AVX2 static uint32_t crc(const uint8_t *data, size_t size)
{
    if (size == 0 || size > SHORT_RUN)
        return plain_crc(data, size);
    size_t zeros = -size & 7;
    uint64_t state = _mm_crc32_u64(state_before_zeros[zeros], load64(data) << 8 * zeros);
    for (size_t at = 8 - zeros; at < size; at += 8)
        state = _mm_crc32_u64(state, load64(data + at));
    return ~(uint32_t)state;
}

void x86_init_crc(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2)
        kernels->crc = crc;
}
