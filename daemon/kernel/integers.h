/* Loops over integers that the compiler turns into vector code, written once and compiled for each CPU level.
 * Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

static ALWAYS_INLINE bool integers_narrow_to(uint8_t *out, const loose_int64 *in, size_t count, size_t size,
                                             bool is_signed)
{
    uint64_t bias = is_signed ? UINT64_C(1) << (8 * size - 1) : 0;
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        bits |= (uint64_t)in[i] + bias;
        if (size == sizeof(uint32_t))
            store32(out + i * size, (uint32_t)in[i]);
        else if (size == sizeof(uint16_t))
            memcpy(out + i * size, &(uint16_t){(uint16_t)in[i]}, sizeof(uint16_t));
        else
            out[i] = (uint8_t)in[i];
    }
    return bits >> 8 * size == 0;
}

/* The kernel `narrow`. */
static ALWAYS_INLINE bool integers_narrow(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed)
{
    if (size == sizeof(uint32_t))
        return integers_narrow_to(out, in, count, sizeof(uint32_t), is_signed);
    if (size == sizeof(uint16_t))
        return integers_narrow_to(out, in, count, sizeof(uint16_t), is_signed);
    return integers_narrow_to(out, in, count, sizeof(uint8_t), is_signed);
}

/* The kernel `widen_range`. */
static ALWAYS_INLINE void integers_widen_range(int64_t *min, int64_t *max, const int64_t *in, size_t count)
{
    int64_t least = *min, most = *max;
    for (size_t i = 0; i < count; i++) {
        least = MIN(least, in[i]);
        most = MAX(most, in[i]);
    }
    *min = least;
    *max = most;
}
