/* The NEON forms of the kernels for images. A pixel of up to four channels takes the four lanes of a vector. */
#include "kernel/arm/arm.h"

static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps, size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    if (count < 16) {
        plain_blend_rows(out, rows, weights, taps, count);
        return;
    }
    for (size_t next = 0; next < count; next += 16) {
        size_t i = MIN(next, count - 16); /* the last vector overlaps the one before */
        int32x4_t sums[4] = {{0}};
        for (size_t t = 0; t < taps; t++) {
            uint8x16_t bytes = vld1q_u8(rows[t] + i);
            int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes)));
            int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(bytes));
            sums[0] = vmlal_n_s16(sums[0], vget_low_s16(low), weights[t]);
            sums[1] = vmlal_high_n_s16(sums[1], low, weights[t]);
            sums[2] = vmlal_n_s16(sums[2], vget_low_s16(high), weights[t]);
            sums[3] = vmlal_high_n_s16(sums[3], high, weights[t]);
        }
        vst1q_s16(out + i, vrshrn_high_n_s32(vrshrn_n_s32(sums[0], SHIFT), sums[1], SHIFT));
        vst1q_s16(out + i + 8, vrshrn_high_n_s32(vrshrn_n_s32(sums[2], SHIFT), sums[3], SHIFT));
    }
}

/* Writes all four lanes where there is `room` for them, since what lies there is written later. */
static inline void store_pixel(uint8_t *out, int32x4_t levels, size_t room)
{
    uint16x4_t words = vqmovun_s32(levels);
    uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vqmovn_u16(vcombine_u16(words, words))), 0);
    if (likely(room >= sizeof bytes))
        store32(out, bytes);
    else
        memcpy(out, &bytes, room);
}

/* One pixel of every row of the strip at a time. */
static void blend_columns(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *shared,
                          size_t channels)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    if (channels > 4) {
        plain_blend_columns(out, in, stride, shared, channels);
        return;
    }
    struct kernel_taps taps = *shared; /* a copy, which no store can alias */
    size_t row_size = taps.count * channels;
    for (size_t i = 0, at = 0; i < taps.count; i++, at += channels) {
        const int16_t *weights = taps.weights + i * taps.taps;
        const int16_t *pixels = in + taps.first[i] * channels;
        int32x4_t sums[KERNEL_STRIP_ROWS] = {{0}};
        for (size_t t = 0; t < taps.taps; t++, pixels += channels) {
            for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++)
                sums[y] = vmlal_n_s16(sums[y], vld1_s16(pixels + y * stride), weights[t]);
        }
        for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++)
            store_pixel(out + y * row_size + at, vrshrq_n_s32(sums[y], SHIFT), row_size - at);
    }
}

/* The first four of eight bytes. */
static inline int32x4_t load_four(const uint8_t *bytes)
{
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(bytes)))));
}

static void cubic_rows(uint8_t *out, const uint8_t *const *rows, const int32_t *weights, size_t taps, size_t count)
{
    if (count < 8) {
        plain_cubic_rows(out, rows, weights, taps, count);
        return;
    }
    for (size_t next = 0; next < count; next += 8) {
        size_t i = MIN(next, count - 8);
        int32x4_t low = {0}, high = {0};
        for (size_t t = 0; t < taps; t++) {
            uint16x8_t samples = vmovl_u8(vld1_u8(rows[t] + i));
            low = vmlaq_n_s32(low, vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(samples))), weights[t]);
            high = vmlaq_n_s32(high, vreinterpretq_s32_u32(vmovl_high_u16(samples)), weights[t]);
        }
        uint16x4_t first = vqmovun_s32(vrshrq_n_s32(low, KERNEL_CUBIC_BITS));
        vst1_u8(out + i, vqmovn_u16(vqmovun_high_s32(first, vrshrq_n_s32(high, KERNEL_CUBIC_BITS))));
    }
}

static void cubic_columns(uint8_t *out, const uint8_t *in, const struct kernel_cubic_taps *shared, size_t channels)
{
    if (channels > 4) {
        plain_cubic_columns(out, in, shared, channels);
        return;
    }
    struct kernel_cubic_taps taps = *shared;
    for (size_t i = 0; i < taps.count; i++) {
        const int32_t *weights = taps.weights + i * taps.taps;
        const uint8_t *pixels = in + taps.first[i] * channels;
        int32x4_t sum = {0};
        for (size_t t = 0; t < taps.taps; t++)
            sum = vmlaq_n_s32(sum, load_four(pixels + t * channels), weights[t]);
        store_pixel(out + i * channels, vrshrq_n_s32(sum, KERNEL_CUBIC_BITS), (taps.count - i) * channels);
    }
}

/* Pixels of three bytes go five at a time. Compilers vectorise the other sizes by themselves. */
static void reverse_pixels(uint8_t *out, const uint8_t *in, size_t count, size_t pixel_size)
{
    const uint8x16_t reversal = {12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, 0};
    for (; pixel_size == 3 && count > 5; count -= 5, out += 15)
        vst1q_u8(out, vqtbl1q_u8(vld1q_u8(in + 3 * (count - 5)), reversal));
    plain_reverse_pixels(out, in, count, pixel_size);
}

static void scale_plane(float *out, const uint8_t *in, size_t count, size_t step, const struct kernel_plane *shared)
{
    struct kernel_plane plane = *shared;
    uint8x16_t places = vreinterpretq_u8_u32((uint32x4_t){0, 1, 2, 3} * (uint32_t)step | 0x80808000);
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t samples = vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(in + i * step), places));
        float32x4_t x = vcvtq_f32_u32(samples) * plane.a + plane.b;
        vst1q_f32(out + i, plane.normalizes ? (x - plane.mean) / plane.deviation : x);
    }
    plain_scale_plane(out + i, in + i * step, count - i, step, shared);
}

void arm_init_image(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_NEON) {
        kernels->blend_rows = blend_rows;
        kernels->blend_columns = blend_columns;
        kernels->cubic_rows = cubic_rows;
        kernels->cubic_columns = cubic_columns;
        kernels->reverse_pixels = reverse_pixels;
        kernels->scale_plane = scale_plane;
    }
}
