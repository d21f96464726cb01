/* IEEE's float16, as its bits. Safe on any thread. */
#pragma once

#include <math.h>

#include "base/bytes.h"

#define HALF_SIGN 0x8000
#define HALF_NAN 0x7e00 /* the only one that is made, with either sign */

/* Rounds once, to nearest and even. */
static inline uint16_t half_of_double(double value)
{
    uint64_t bits = load64(&value);
    uint16_t sign = bits >> 48 & HALF_SIGN;
    double size = fabs(value);
    if (!(size < 65520))
        return sign | (isnan(value) ? HALF_NAN : 0x7c00);
    if (size < 0x1p-14)
        return sign | (uint16_t)(size * 0x1p24 + 0x1p52 - 0x1p52);
    bits = (bits & INT64_MAX) - ((uint64_t)(1023 - 15) << 52);
    return sign | (uint16_t)((bits + (UINT64_C(1) << 41) - 1 + (bits >> 42 & 1)) >> 42);
}
