#include "base/macro.h"
#include "kernel/plain.h"

#define ZERO 0x80 /* as an index of a byte shuffle, on every CPU */

const uint8_t kernel_spread_pixels[4][16] = {
    {0, ZERO, ZERO, ZERO, 1, ZERO, ZERO, ZERO, 2, ZERO, ZERO, ZERO, 3, ZERO, ZERO, ZERO},
    {0, 1, ZERO, ZERO, 2, 3, ZERO, ZERO, 4, 5, ZERO, ZERO, 6, 7, ZERO, ZERO},
    {0, 1, 2, ZERO, 3, 4, 5, ZERO, 6, 7, 8, ZERO, 9, 10, 11, ZERO},
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
};

const uint8_t kernel_gather_pixels[4][16] = {
    {0, 4, 8, 12},
    {0, 1, 4, 5, 8, 9, 12, 13},
    {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
};

void plain_blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps, size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    for (size_t i = 0; i < count; i++) {
        int32_t sum = 1 << (SHIFT - 1);
        for (size_t t = 0; t < taps; t++)
            sum += rows[t][i] * weights[t];
        out[i] = (int16_t)(sum >> SHIFT);
    }
}

void plain_blend_columns(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *taps,
                         size_t channels)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++) {
        for (size_t i = 0; i < taps->count; i++) {
            const int16_t *weights = taps->weights + i * taps->taps;
            const int16_t *pixels = in + y * stride + taps->first[i] * channels;
            for (size_t c = 0; c < channels; c++) {
                int32_t sum = 1 << (SHIFT - 1);
                for (size_t t = 0; t < taps->taps; t++)
                    sum += pixels[t * channels + c] * weights[t];
                *out++ = (uint8_t)(sum >> SHIFT);
            }
        }
    }
}

static uint8_t round_cubic(int32_t sum)
{
    int32_t level = (sum + (1 << (KERNEL_CUBIC_BITS - 1))) >> KERNEL_CUBIC_BITS;
    return (uint8_t)CLAMP(level, 0, UINT8_MAX);
}

void plain_cubic_rows(uint8_t *out, const uint8_t *const *rows, const int32_t *weights, size_t taps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int32_t sum = 0;
        for (size_t t = 0; t < taps; t++)
            sum += rows[t][i] * weights[t];
        out[i] = round_cubic(sum);
    }
}

void plain_cubic_columns(uint8_t *out, const uint8_t *in, const struct kernel_cubic_taps *taps, size_t channels)
{
    for (size_t i = 0; i < taps->count; i++) {
        const int32_t *weights = taps->weights + i * taps->taps;
        const uint8_t *pixels = in + taps->first[i] * channels;
        for (size_t c = 0; c < channels; c++) {
            int32_t sum = 0;
            for (size_t t = 0; t < taps->taps; t++)
                sum += pixels[t * channels + c] * weights[t];
            *out++ = round_cubic(sum);
        }
    }
}

/* Inlined for each common `pixel_size`, so that the copies become single moves. */
static inline void reverse(uint8_t *restrict out, const uint8_t *restrict in, size_t count, size_t pixel_size)
{
    for (size_t x = 0; x < count; x++)
        memcpy(out + x * pixel_size, in + (count - 1 - x) * pixel_size, pixel_size);
}

void plain_reverse_pixels(uint8_t *out, const uint8_t *in, size_t count, size_t pixel_size)
{
    if (pixel_size == 1)
        reverse(out, in, count, 1);
    else if (pixel_size == 3)
        reverse(out, in, count, 3);
    else if (pixel_size == 4)
        reverse(out, in, count, 4);
    else if (pixel_size == 12)
        reverse(out, in, count, 12);
    else
        reverse(out, in, count, pixel_size);
}

void plain_scale_plane(float *out, const uint8_t *in, size_t count, size_t step, const struct kernel_plane *plane)
{
    for (size_t i = 0; i < count; i++) {
        float scaled = (float)in[i * step] * plane->a + plane->b;
        out[i] = plane->normalizes ? (scaled - plane->mean) / plane->deviation : scaled;
    }
}
