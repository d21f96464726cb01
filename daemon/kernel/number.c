#include "kernel/feistel.h"
#include "kernel/half.h"
#include "kernel/integers.h"
#include "kernel/log1p.h"
#include "kernel/plain.h"

void plain_scale_uint8(float *out, const uint8_t *in, size_t count, struct kernel_affine affine)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)in[i] * affine.a + affine.b;
}

void plain_scale_float(float *out, const loose_float *in, size_t count, struct kernel_affine affine)
{
    for (size_t i = 0; i < count; i++)
        out[i] = in[i] * affine.a + affine.b;
}

void plain_normalize(float *out, const loose_float *in, size_t count, const float *mean, const float *deviation)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (in[i] - mean[i]) / deviation[i];
}

void plain_to_halves(uint8_t *out, const loose_float *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half = half_of_double(in[i]);
        memcpy(out + i * sizeof half, &half, sizeof half);
    }
}

void plain_log1p_float(float *out, const loose_float *in, size_t count)
{
    log1p_floats(out, in, count);
}

void plain_log1p_double(double *out, const loose_double *in, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = log1p_of(in[i]);
}

void plain_copy_cold(void *out, const void *in, size_t size, const void *next)
{
    (void)next;
    memcpy(out, in, size);
}

void plain_finish_cold(void)
{
}

void plain_split3(float *out, const loose_float *in, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t plane = 0; plane < 3; plane++)
            memcpy(&out[plane * count + i], &in[3 * i + plane], sizeof *out);
    }
}

bool plain_narrow(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed)
{
    return integers_narrow(out, in, count, size, is_signed);
}

void plain_widen_range(int64_t *min, int64_t *max, const int64_t *in, size_t count)
{
    integers_widen_range(min, max, in, count);
}

void plain_feistel(const struct kernel_feistel *network, uint64_t *numbers, size_t count)
{
    feistel_run(network, numbers, count);
}
