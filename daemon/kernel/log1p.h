/* log(1 + x), written once and compiled for each CPU level. A C library may pick its own by the CPU, with other last
 * bits; this one has only basic operations and no branch, so that loops over it become vector code with equal results.
 * Its error is about one unit in the last place of a double. Safe on any thread. */
#pragma once

#include <math.h>

#include "kernel/kernel.h"

static inline uint64_t log1p_bits_of(double number)
{
    return load64(&number);
}

static inline double log1p_number_of(uint64_t bits)
{
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline double log1p_choose(bool condition, double if_true, double if_false)
{
    uint64_t mask = -(uint64_t)condition;
    return log1p_number_of((log1p_bits_of(if_true) & mask) | (log1p_bits_of(if_false) & ~mask));
}

static ALWAYS_INLINE double log1p_of(double x)
{
    /* ln 2 in two parts, the first so short that its product with any exponent is exact. */
    const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;

    /* 1 + x rounds to u, which is 2^k * (1 + f) with 1 + f between the square roots of 1/2 and 2. */
    double u = 1 + x;
    uint64_t exponent = (log1p_bits_of(u) + (log1p_bits_of(1) - log1p_bits_of(M_SQRT1_2))) >> 52;
    double k = log1p_number_of(log1p_bits_of(0x1p52) | exponent) - (0x1p52 + 1023);
    double f = log1p_number_of(log1p_bits_of(u) - ((exponent - 1023) << 52)) - 1;
    double lost = (x - (u - 1)) / u; /* what that rounding takes from the logarithm */

    /* log(1 + f) is 2 atanh(s) = 2s + s * rest, and 2s is f - s * f. */
    double s = f / (2 + f);
    double z = s * s, z2 = z * z, z4 = z2 * z2;
    double low_terms = (2.0 / 3 + z * (2.0 / 5)) + z2 * (2.0 / 7 + z * (2.0 / 9));
    double high_terms = (2.0 / 11 + z * (2.0 / 13)) + z2 * (2.0 / 15 + z * (2.0 / 17));
    double rest = z * (low_terms + z4 * (high_terms + z4 * (2.0 / 19 + z * (2.0 / 21))));
    double result = k * ln2_high + (f - (s * (f - rest) - (k * ln2_low + lost)));

    result = log1p_choose((u == 1) | (x == INFINITY), x, result);
    result = log1p_choose(x == -1, -INFINITY, result);
    return log1p_choose(x >= -1, result, NAN);
}

static ALWAYS_INLINE void log1p_floats(float *out, const loose_float *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)log1p_of(in[i]);
}
