/* What the kernels for images work on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A triangle filter's weights sum to 1 << KERNEL_WEIGHT_BITS, and between its two passes a sample has
 * KERNEL_MIDDLE_BITS of fraction. A cubic's weights sum to about 1 << KERNEL_CUBIC_BITS. */
enum { KERNEL_WEIGHT_BITS = 14, KERNEL_MIDDLE_BITS = 7, KERNEL_CUBIC_BITS = 22 };

/* A pass across takes this many rows at once, and may read this many samples after the last tap of each. */
enum { KERNEL_STRIP_ROWS = 8, KERNEL_STRIP_SLACK = 64 };

/* Output i is a weighted sum of `taps` inputs from first[i] on. `taps` is even; spare weights are 0.
 * `first` never falls, or never rises. */
struct kernel_taps {
    size_t count, taps;
    const uint32_t *first;
    const int16_t *weights;
};

struct kernel_cubic_taps {
    size_t count, taps;
    const uint32_t *first;
    const int32_t *weights;
};

/* x * a + b, and then perhaps (x - mean) / deviation, rounded after each operation. */
struct kernel_plane {
    float a, b, mean, deviation;
    bool normalizes;
    bool is_cold; /* the output is too large to stay in the cache */
};

/* How a row of a PNG is predicted from the pixels to the left and above. */
enum kernel_filter {
    KERNEL_FILTER_NONE,
    KERNEL_FILTER_LEFT,
    KERNEL_FILTER_UP,
    KERNEL_FILTER_AVERAGE,
    KERNEL_FILTER_PAETH,
};

/* For byte shuffles, by the size of a pixel less 1: four pixels into a 32-bit lane each, and back again. */
extern const uint8_t kernel_spread_pixels[4][16], kernel_gather_pixels[4][16];
