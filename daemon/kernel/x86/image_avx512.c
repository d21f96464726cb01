/* The AVX-512 forms of the two passes of a resize. */
#include "kernel/x86/x86.h"

#define INLINE_AVX512 TARGET_AVX512 static ALWAYS_INLINE

#define WINDOW 64       /* samples that a permutation of two vectors chooses from */
#define WEIGHT_PAIRS 32 /* likewise, pairs of weights */

INLINE_AVX512 __m512i lane_numbers(void)
{
    return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

/* Inlined for the common numbers of taps, so that rows and weights stay in registers. */
INLINE_AVX512 void blend_rows_of(int16_t *restrict out, const uint8_t *const *restrict rows,
                                 const int16_t *restrict weights, size_t taps, size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    __m512i zero = _mm512_setzero_si512(), half = _mm512_set1_epi32(1 << (SHIFT - 1));
    __m512i first_quarters = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
    __m512i last_quarters = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
    for (size_t i = 0; i < count; i += 64) {
        __m512i sums[4] = {half, half, half, half};
        for (size_t t = 0; t < taps; t += 2) {
            __m512i pair = _mm512_set1_epi32((int)load32(weights + t));
            __m512i a = _mm512_loadu_si512(rows[t] + i), b = _mm512_loadu_si512(rows[t + 1] + i);
            __m512i low = _mm512_unpacklo_epi8(a, b), high = _mm512_unpackhi_epi8(a, b);
            sums[0] = _mm512_add_epi32(sums[0], _mm512_madd_epi16(_mm512_unpacklo_epi8(low, zero), pair));
            sums[1] = _mm512_add_epi32(sums[1], _mm512_madd_epi16(_mm512_unpackhi_epi8(low, zero), pair));
            sums[2] = _mm512_add_epi32(sums[2], _mm512_madd_epi16(_mm512_unpacklo_epi8(high, zero), pair));
            sums[3] = _mm512_add_epi32(sums[3], _mm512_madd_epi16(_mm512_unpackhi_epi8(high, zero), pair));
        }
        __m512i low = _mm512_packs_epi32(_mm512_srai_epi32(sums[0], SHIFT), _mm512_srai_epi32(sums[1], SHIFT));
        __m512i high = _mm512_packs_epi32(_mm512_srai_epi32(sums[2], SHIFT), _mm512_srai_epi32(sums[3], SHIFT));
        _mm512_storeu_si512(out + i, _mm512_permutex2var_epi64(low, first_quarters, high));
        _mm512_storeu_si512(out + i + 32, _mm512_permutex2var_epi64(low, last_quarters, high));
    }
}

TARGET_AVX512 static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps,
                                     size_t count)
{
    if (taps == 2)
        blend_rows_of(out, rows, weights, 2, count);
    else if (taps == 4)
        blend_rows_of(out, rows, weights, 4, count);
    else
        blend_rows_of(out, rows, weights, taps, count);
}

/* Neighbouring outputs that are made together, with a sample in each lane. */
struct group {
    const int16_t *in; /* the first sample that any of them reads */
    __m512i places;    /* from there, of each lane's first two taps */
    __m512i weights[2];
    __m512i weight_places; /* of each lane's first pair */
};

INLINE_AVX512 void blend_group(__m512i sums[KERNEL_STRIP_ROWS], struct group group, size_t stride, size_t taps,
                               size_t channels, bool is_narrow)
{
    for (size_t t = 0; t < taps; t += 2, group.in += 2 * channels) {
        __m512i pairs = _mm512_permutex2var_epi32(group.weights[0], group.weight_places, group.weights[1]);
        group.weight_places = _mm512_add_epi32(group.weight_places, _mm512_set1_epi32(1));
        for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++) {
            const int16_t *window = group.in + y * stride;
            __m512i samples = _mm512_loadu_si512(window);
            if (is_narrow)
                samples = _mm512_permutexvar_epi16(group.places, samples);
            else
                samples = _mm512_permutex2var_epi16(samples, group.places, _mm512_loadu_si512(window + WINDOW / 2));
            sums[y] = _mm512_add_epi32(sums[y], _mm512_madd_epi16(samples, pairs));
        }
    }
}

/* Writes the first `size` samples of four rows. */
INLINE_AVX512 void store_rows(uint8_t *out, size_t row_size, const __m512i sums[4], size_t size)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    __m512i upper = _mm512_packs_epi32(_mm512_srai_epi32(sums[0], SHIFT), _mm512_srai_epi32(sums[1], SHIFT));
    __m512i lower = _mm512_packs_epi32(_mm512_srai_epi32(sums[2], SHIFT), _mm512_srai_epi32(sums[3], SHIFT));
    __m512i by_row = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    __m512i bytes = _mm512_permutexvar_epi32(by_row, _mm512_packus_epi16(upper, lower));
    __mmask16 mask = (__mmask16)_bzhi_u32(UINT32_MAX, (unsigned)size);
    _mm_mask_storeu_epi8(out, mask, _mm512_castsi512_si128(bytes));
    _mm_mask_storeu_epi8(out + row_size, mask, _mm512_extracti32x4_epi32(bytes, 1));
    _mm_mask_storeu_epi8(out + 2 * row_size, mask, _mm512_extracti32x4_epi32(bytes, 2));
    _mm_mask_storeu_epi8(out + 3 * row_size, mask, _mm512_extracti32x4_epi32(bytes, 3));
}

/* The samples from the first to the last that one pair of taps reads, for `count` outputs. */
static inline size_t span_of(const uint32_t *first, size_t count, size_t channels)
{
    return (MAX(first[0], first[count - 1]) - MIN(first[0], first[count - 1]) + 2) * channels;
}

TARGET_AVX512 static void blend_columns(uint8_t *out, const int16_t *in, size_t stride,
                                        const struct kernel_taps *shared, size_t channels)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    struct kernel_taps taps = *shared; /* a copy, which no store can alias */
    size_t pair_count = taps.taps / 2, most = MIN(16 / channels, WEIGHT_PAIRS / pair_count);
    if (most == 0) {
        avx2_blend_columns(out, in, stride, shared, channels);
        return;
    }
    __m512i reciprocal = _mm512_set1_epi32((int)divide_up(1 << 16, channels));
    __m512i lane_pixels = _mm512_srli_epi32(_mm512_mullo_epi32(lane_numbers(), reciprocal), 16);
    __m512i lane_channels =
        _mm512_sub_epi32(lane_numbers(), _mm512_mullo_epi32(lane_pixels, _mm512_set1_epi32((int)channels)));
    __m512i lane_places =
        _mm512_add_epi32(lane_channels | _mm512_slli_epi32(lane_channels, 16), _mm512_set1_epi32((int)channels << 16));
    __m512i weight_places = _mm512_mullo_epi32(lane_pixels, _mm512_set1_epi32((int)pair_count));

    for (size_t i = 0, count; i < taps.count; i += count) {
        const uint32_t *first = taps.first + i;
        count = MIN(most, taps.count - i);
        while (span_of(first, count, channels) > WINDOW)
            count--;
        uint32_t base = MIN(first[0], first[count - 1]);
        __m512i starts = _mm512_maskz_loadu_epi32((__mmask16)_bzhi_u32(UINT32_MAX, (unsigned)count), first);
        starts = _mm512_sub_epi32(_mm512_permutexvar_epi32(lane_pixels, starts), _mm512_set1_epi32((int)base));
        uint32_t pair_mask = _bzhi_u32(UINT32_MAX, (unsigned)(count * pair_count));
        const int16_t *weights = taps.weights + i * taps.taps;
        struct group group = {
            .in = in + base * channels,
            .places = _mm512_add_epi32(_mm512_mullo_epi32(starts, _mm512_set1_epi16((short)channels)), lane_places),
            .weights = {_mm512_maskz_loadu_epi32((__mmask16)pair_mask, weights),
                        _mm512_maskz_loadu_epi32((__mmask16)(pair_mask >> 16), weights + 32)},
            .weight_places = weight_places,
        };

        __m512i sums[KERNEL_STRIP_ROWS];
        for (size_t y = 0; y < KERNEL_STRIP_ROWS; y++)
            sums[y] = _mm512_set1_epi32(1 << (SHIFT - 1));
        if (span_of(first, count, channels) <= WINDOW / 2)
            blend_group(sums, group, stride, taps.taps, channels, true);
        else
            blend_group(sums, group, stride, taps.taps, channels, false);
        size_t row_size = taps.count * channels;
        for (size_t y = 0; y < KERNEL_STRIP_ROWS; y += 4)
            store_rows(out + y * row_size + i * channels, row_size, sums + y, count * channels);
    }
}

void x86_init_image_avx512(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX512) {
        kernels->blend_rows = blend_rows;
        kernels->blend_columns = blend_columns;
    }
}
