/* The AVX2 forms of the kernels for images. */
#include "kernel/huffman.h"
#include "kernel/x86/x86.h"

#define INLINE_AVX2 TARGET_AVX2 static ALWAYS_INLINE

/* Inlined for the common numbers of taps, so that rows and weights stay in registers. */
INLINE_AVX2 void blend_rows_of(int16_t *restrict out, const uint8_t *const *restrict rows,
                               const int16_t *restrict weights, size_t taps, size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (SHIFT - 1));
    for (size_t next = 0; next < count; next += 32) {
        size_t i = MIN(next, count - 32); /* the last vector overlaps the one before */
        __m256i sums[4] = {half, half, half, half};
        for (size_t t = 0; t < taps; t += 2) {
            __m256i pair = _mm256_set1_epi32((int)load32(weights + t));
            __m256i a = LOAD256(rows[t] + i), b = LOAD256(rows[t + 1] + i);
            __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
            sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
            sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
            sums[2] = _mm256_add_epi32(sums[2], _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
            sums[3] = _mm256_add_epi32(sums[3], _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
        }
        __m256i low = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], SHIFT), _mm256_srai_epi32(sums[1], SHIFT));
        __m256i high = _mm256_packs_epi32(_mm256_srai_epi32(sums[2], SHIFT), _mm256_srai_epi32(sums[3], SHIFT));
        _mm256_storeu_si256((__m256i *)(out + i), _mm256_permute2x128_si256(low, high, 0x20));
        _mm256_storeu_si256((__m256i *)(out + i + 16), _mm256_permute2x128_si256(low, high, 0x31));
    }
}

TARGET_AVX2 static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps,
                                   size_t count)
{
    if (count < 32)
        plain_blend_rows(out, rows, weights, taps, count);
    else if (taps == 2)
        blend_rows_of(out, rows, weights, 2, count);
    else if (taps == 4)
        blend_rows_of(out, rows, weights, 4, count);
    else
        blend_rows_of(out, rows, weights, taps, count);
}

/* Writes a whole vector where there is `room` for it, since what lies there is written later. */
INLINE_AVX2 void store_some(uint8_t *out, __m128i bytes, size_t room)
{
    if (likely(room >= sizeof bytes)) {
        _mm_storeu_si128((__m128i *)out, bytes);
    } else {
        uint8_t spilled[sizeof bytes];
        _mm_storeu_si128((__m128i *)spilled, bytes);
        memcpy(out, spilled, room);
    }
}

/* A shuffle that sets each channel of a pixel of 16-bit samples beside the same channel of the next. */
INLINE_AVX2 __m256i pairing_shuffle(size_t channels)
{
    uint32_t order[4];
    for (uint32_t c = 0; c < 4; c++)
        order[c] = c < channels ? 0x01000100u + 0x0202u * c + 0x02020000u * (c + (uint32_t)channels) : UINT32_MAX;
    return _mm256_broadcastsi128_si256(LOAD128(order));
}

/* Outputs `one` and `other` of four rows, with a pixel in each half of a vector. */
INLINE_AVX2 void blend_two_columns(__m256i sums[4], const int16_t *in, size_t stride, const struct kernel_taps *taps,
                                   size_t one, size_t other, size_t channels, __m256i pairing)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    const int16_t *left = in + taps->first[one] * channels, *right = in + taps->first[other] * channels;
    const int16_t *left_weights = taps->weights + one * taps->taps, *right_weights = taps->weights + other * taps->taps;
    for (size_t y = 0; y < 4; y++)
        sums[y] = _mm256_set1_epi32(1 << (SHIFT - 1));
    for (size_t t = 0; t < taps->taps; t += 2, left += 2 * channels, right += 2 * channels) {
        __m256i pairs = _mm256_blend_epi32(_mm256_set1_epi32((int)load32(left_weights + t)),
                                           _mm256_set1_epi32((int)load32(right_weights + t)), 0xf0);
        for (size_t y = 0; y < 4; y++) {
            __m256i pixels = _mm256_set_m128i(LOAD128(right + y * stride), LOAD128(left + y * stride));
            sums[y] = _mm256_add_epi32(sums[y], _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, pairing), pairs));
        }
    }
    for (size_t y = 0; y < 4; y++)
        sums[y] = _mm256_srai_epi32(sums[y], SHIFT);
}

/* Four pixels of four rows at a time. Past the end, the last pixel stands in. */
TARGET_AVX2 void avx2_blend_columns(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *shared,
                                    size_t channels)
{
    if (channels > 4) {
        plain_blend_columns(out, in, stride, shared, channels);
        return;
    }
    struct kernel_taps taps = *shared; /* a copy, which no store can alias */
    __m256i pairing = pairing_shuffle(channels);
    __m256i gather = _mm256_broadcastsi128_si256(LOAD128(kernel_gather_pixels[channels - 1]));
    size_t last = taps.count - 1, row_size = taps.count * channels;
    for (size_t top = 0; top < KERNEL_STRIP_ROWS; top += 4, in += 4 * stride, out += 4 * row_size) {
        for (size_t i = 0; i <= last; i += 4) {
            __m256i even[4], odd[4];
            blend_two_columns(even, in, stride, &taps, i, MIN(i + 2, last), channels, pairing);
            blend_two_columns(odd, in, stride, &taps, MIN(i + 1, last), MIN(i + 3, last), channels, pairing);
            for (size_t y = 0, at = i * channels; y < 4; y += 2) {
                __m256i two = _mm256_packus_epi16(_mm256_packs_epi32(even[y], odd[y]),
                                                  _mm256_packs_epi32(even[y + 1], odd[y + 1]));
                two = _mm256_shuffle_epi8(_mm256_permute4x64_epi64(two, 0xd8), gather);
                store_some(out + y * row_size + at, _mm256_castsi256_si128(two), row_size - at);
                store_some(out + (y + 1) * row_size + at, _mm256_extracti128_si256(two, 1), row_size - at);
            }
        }
    }
}

/* The bytes of two vectors of sums, in the order of the lanes within each half. */
INLINE_AVX2 __m256i round_cubic(__m256i one, __m256i other)
{
    __m256i half = _mm256_set1_epi32(1 << (KERNEL_CUBIC_BITS - 1));
    __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(_mm256_add_epi32(one, half), KERNEL_CUBIC_BITS),
                                       _mm256_srai_epi32(_mm256_add_epi32(other, half), KERNEL_CUBIC_BITS));
    return _mm256_packus_epi16(words, words);
}

INLINE_AVX2 __m128i join_halves(__m256i bytes)
{
    return _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
}

INLINE_AVX2 __m256i load_eight(const uint8_t *bytes)
{
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
}

TARGET_AVX2 static void cubic_rows(uint8_t *out, const uint8_t *const *rows, const int32_t *weights, size_t taps,
                                   size_t count)
{
    if (count < 16) {
        plain_cubic_rows(out, rows, weights, taps, count);
        return;
    }
    for (size_t next = 0; next < count; next += 16) {
        size_t i = MIN(next, count - 16);
        __m256i low = _mm256_setzero_si256(), high = low;
        for (size_t t = 0; t < taps; t++) {
            __m256i weight = _mm256_set1_epi32(weights[t]);
            low = _mm256_add_epi32(low, _mm256_mullo_epi32(load_eight(rows[t] + i), weight));
            high = _mm256_add_epi32(high, _mm256_mullo_epi32(load_eight(rows[t] + i + 8), weight));
        }
        _mm_storeu_si128((__m128i *)(out + i), join_halves(round_cubic(low, high)));
    }
}

/* Outputs `one` and `other`, each in a half of the vector. Spare lanes are dropped later. */
INLINE_AVX2 __m256i cubic_two_columns(const uint8_t *in, const struct kernel_cubic_taps *taps, size_t one, size_t other,
                                      size_t channels, __m256i first_pixel, __m256i second_pixel)
{
    const uint8_t *left = in + taps->first[one] * channels, *right = in + taps->first[other] * channels;
    const int32_t *left_weights = taps->weights + one * taps->taps, *right_weights = taps->weights + other * taps->taps;
    __m256i sum = _mm256_setzero_si256();
    for (size_t t = 0; t < taps->taps; t += 2) {
        __m256i pixels = _mm256_set_m128i(LOAD128(right + t * channels), LOAD128(left + t * channels));
        __m256i pairs = _mm256_blend_epi32(_mm256_set1_epi64x((int64_t)load64(left_weights + t)),
                                           _mm256_set1_epi64x((int64_t)load64(right_weights + t)), 0xf0);
        sum = _mm256_add_epi32(
            sum, _mm256_mullo_epi32(_mm256_shuffle_epi8(pixels, first_pixel), _mm256_shuffle_epi32(pairs, 0x00)));
        sum = _mm256_add_epi32(
            sum, _mm256_mullo_epi32(_mm256_shuffle_epi8(pixels, second_pixel), _mm256_shuffle_epi32(pairs, 0x55)));
    }
    return sum;
}

TARGET_AVX2 static void cubic_columns(uint8_t *out, const uint8_t *in, const struct kernel_cubic_taps *shared,
                                      size_t channels)
{
    if (channels > 4) {
        plain_cubic_columns(out, in, shared, channels);
        return;
    }
    struct kernel_cubic_taps taps = *shared;
    __m256i first = _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3) | _mm256_set1_epi32((int)0x80808000);
    __m256i second = _mm256_add_epi32(first, _mm256_set1_epi32((int)channels));
    __m128i gather = LOAD128(kernel_gather_pixels[channels - 1]);
    size_t last = taps.count - 1;
    for (size_t i = 0; i <= last; i += 4) {
        __m256i low = cubic_two_columns(in, &taps, i, MIN(i + 1, last), channels, first, second);
        __m256i high = cubic_two_columns(in, &taps, MIN(i + 2, last), MIN(i + 3, last), channels, first, second);
        store_some(out + i * channels, _mm_shuffle_epi8(join_halves(round_cubic(low, high)), gather),
                   (taps.count - i) * channels);
    }
}

/* Pixels of three bytes go five at a time. Compilers vectorise the other sizes by themselves. */
TARGET_AVX2 static void reverse_pixels(uint8_t *out, const uint8_t *in, size_t count, size_t pixel_size)
{
    __m128i reversal = _mm_setr_epi8(12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, 0);
    for (; pixel_size == 3 && count > 5; count -= 5, out += 15)
        _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(LOAD128(in + 3 * (count - 5)), reversal));
    plain_reverse_pixels(out, in, count, pixel_size);
}

TARGET_AVX2 static void scale_plane(float *out, const uint8_t *in, size_t count, size_t step,
                                    const struct kernel_plane *shared)
{
    struct kernel_plane plane = *shared;
    __m256i places = _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3), _mm256_set1_epi32((int)step));
    places |= _mm256_set1_epi32((int)0x80808000);
    size_t i = plane.is_cold ? MIN(count, -(uintptr_t)out % 64 / sizeof *out) : 0;
    plain_scale_plane(out, in, i, step, shared);
    for (; i + 8 <= count; i += 8) {
        __m256i bytes = _mm256_set_m128i(LOAD128(in + (i + 4) * step), LOAD128(in + i * step));
        __m256 x = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, places)) * plane.a + plane.b;
        if (plane.normalizes)
            x = (x - plane.mean) / plane.deviation;
        if (plane.is_cold)
            _mm256_stream_ps(out + i, x);
        else
            _mm256_storeu_ps(out + i, x);
    }
    plain_scale_plane(out + i, in + i * step, count - i, step, shared);
}

/* The same code, with BMI2's shifts. */
TARGET_AVX2 static bool huffman_blocks(struct huffman_reader *reader, const struct huffman_block *blocks, size_t count,
                                       int16_t *const *out)
{
    return huffman_read_blocks(reader, blocks, count, out);
}

void x86_init_image(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        kernels->blend_rows = blend_rows;
        kernels->blend_columns = avx2_blend_columns;
        kernels->cubic_rows = cubic_rows;
        kernels->cubic_columns = cubic_columns;
        kernels->reverse_pixels = reverse_pixels;
        kernels->huffman_blocks = huffman_blocks;
        kernels->scale_plane = scale_plane;
    }
}
