#include "kernel/plain.h"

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

void plain_blend_columns(uint8_t *out, const int16_t *in, const struct kernel_taps *taps, size_t channels)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    for (size_t i = 0; i < taps->count; i++) {
        const int16_t *weights = taps->weights + i * taps->taps, *pixels = in + taps->first[i] * channels;
        for (size_t c = 0; c < channels; c++) {
            int32_t sum = 1 << (SHIFT - 1);
            for (size_t t = 0; t < taps->taps; t++)
                sum += pixels[t * channels + c] * weights[t];
            *out++ = (uint8_t)(sum >> SHIFT);
        }
    }
}
