#include "feature/kernel.h"

#include <pthread.h>

#include "record/wire.h"

static void scale_uint8(float *out, const uint8_t *in, size_t count, struct kernel_affine affine)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)in[i] * affine.a + affine.b;
}

static void scale_float(float *out, const loose_float *in, size_t count, struct kernel_affine affine)
{
    for (size_t i = 0; i < count; i++)
        out[i] = in[i] * affine.a + affine.b;
}

static void normalize(float *out, const loose_float *in, size_t count, const float *mean, const float *deviation)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean[i]) / deviation[i];
}

static void copy_cold(void *out, const void *in, size_t size)
{
    memcpy(out, in, size);
}

static void finish_cold(void)
{
}

static size_t varints(int64_t *out, size_t capacity, struct bytes run)
{
    size_t count = 0;
    for (struct wire wire = wire_of(run); wire_left(&wire); count++) {
        uint64_t value;
        if (count == capacity || !wire_varint(&wire, &value))
            return SIZE_MAX;
        out[count] = (int64_t)value;
    }
    return count;
}

static void split3(float *out, const loose_float *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t plane = 0; plane < 3; plane++)
            memcpy(&out[plane * count + i], &in[3 * i + plane], sizeof *out);
    }
}

static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps, size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    for (size_t i = 0; i < count; i++) {
        int32_t sum = 1 << (SHIFT - 1);
        for (size_t t = 0; t < taps; t++)
            sum += rows[t][i] * weights[t];
        out[i] = (int16_t)(sum >> SHIFT);
    }
}

static void blend_columns(uint8_t *out, const int16_t *in, const struct kernel_taps *taps, size_t channels)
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

void kernels_init(struct kernels *kernels, enum cpu_level level)
{
    *kernels = (struct kernels){scale_uint8, scale_float, normalize,  copy_cold,    finish_cold,
                                varints,     split3,      blend_rows, blend_columns};
    if (level >= CPU_AVX2)
        kernels_init_avx2(kernels);
}

static struct kernels best;

static void choose_best(void)
{
    kernels_init(&best, cpu_level());
}

const struct kernels *kernels_best(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_best);
    return &best;
}
