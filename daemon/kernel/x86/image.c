#include "kernel/x86/x86.h"

TARGET_AVX2 static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps,
                                   size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    if (count < 16) {
        plain_blend_rows(out, rows, weights, taps, count);
        return;
    }
    for (size_t next = 0; next < count; next += 16) {
        size_t i = MIN(next, count - 16); /* the last vector overlaps the one before */
        __m256i low = _mm256_set1_epi32(1 << (SHIFT - 1)), high = low;
        for (size_t t = 0; t < taps; t += 2) {
            __m256i pair = _mm256_set1_epi32((int)load32(weights + t));
            __m256i a = _mm256_cvtepu8_epi16(LOAD128(rows[t] + i)), b = _mm256_cvtepu8_epi16(LOAD128(rows[t + 1] + i));
            low = _mm256_add_epi32(low, _mm256_madd_epi16(_mm256_unpacklo_epi16(a, b), pair));
            high = _mm256_add_epi32(high, _mm256_madd_epi16(_mm256_unpackhi_epi16(a, b), pair));
        }
        _mm256_storeu_si256((__m256i *)(out + i),
                            _mm256_packs_epi32(_mm256_srai_epi32(low, SHIFT), _mm256_srai_epi32(high, SHIFT)));
    }
}

/* Two output pixels at a time, one in each half of a vector. */
TARGET_AVX2 static void blend_columns(uint8_t *out, const int16_t *in, const struct kernel_taps *taps, size_t channels)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS + KERNEL_MIDDLE_BITS };
    size_t i = 0, n = taps->taps, count = channels <= 4 ? taps->count : 0;
    const uint32_t *first = taps->first;
    const int16_t *weights = taps->weights;
    uint32_t order[4]; /* sets each channel of a pixel beside the same channel of the next */
    for (uint32_t c = 0; c < 4; c++)
        order[c] = c < channels ? 0x01000100u + 0x0202u * c + 0x02020000u * (c + (uint32_t)channels) : UINT32_MAX;
    __m256i shuffle = _mm256_broadcastsi128_si256(LOAD128(order));

    for (; i + 2 <= count; i += 2, weights += 2 * n) {
        const int16_t *left = in + first[i] * channels, *right = in + first[i + 1] * channels;
        __m256i sum = _mm256_set1_epi32(1 << (SHIFT - 1));
        for (size_t t = 0; t < n; t += 2) {
            __m256i pixels = _mm256_set_m128i(LOAD128(right + t * channels), LOAD128(left + t * channels));
            __m256i pairs = _mm256_blend_epi32(_mm256_set1_epi32((int)load32(weights + t)),
                                               _mm256_set1_epi32((int)load32(weights + n + t)), 0xf0);
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, shuffle), pairs));
        }
        sum = _mm256_srai_epi32(sum, SHIFT);
        __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
        uint64_t bytes = (uint64_t)_mm_cvtsi128_si64(_mm_packus_epi16(words, words));
        store32(out + i * channels, (uint32_t)bytes);
        store32(out + (i + 1) * channels, (uint32_t)(bytes >> 32));
    }
    plain_blend_columns(out + i * channels, in, &(struct kernel_taps){taps->count - i, n, first + i, weights},
                        channels);
}

void x86_init_image(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        kernels->blend_rows = blend_rows;
        kernels->blend_columns = blend_columns;
    }
}
