/* PNG's filters on a band of eight rows, each in one 32-bit lane. */
#include "kernel/band.h"
#include "kernel/x86/x86.h"

#define INLINE_AVX2 TARGET_AVX2 static ALWAYS_INLINE

struct lanes {
    __m256i left, corner;
    __m256i uses_left, uses_up, uses_corner, averages;
};

INLINE_AVX2 __m256i paeth(__m256i left, __m256i up, __m256i corner)
{
    __m256i low = _mm256_min_epu8(left, up), high = _mm256_max_epu8(left, up);
    __m256i below_high = _mm256_subs_epu8(high, corner), above_low = _mm256_subs_epu8(corner, low);
    __m256i low_wins = _mm256_cmpeq_epi8(_mm256_subs_epu8(below_high, _mm256_subs_epu8(above_low, below_high)),
                                         _mm256_setzero_si256());
    __m256i high_wins =
        _mm256_cmpeq_epi8(_mm256_subs_epu8(above_low, _mm256_subs_epu8(below_high, above_low)), _mm256_setzero_si256());
    return _mm256_blendv_epi8(_mm256_blendv_epi8(corner, low, low_wins), high, high_wins);
}

INLINE_AVX2 __m256i take_step(struct lanes *lanes, __m256i filtered, const uint8_t *above_first)
{
    __m256i left = lanes->left;
    __m256i up = _mm256_permutevar8x32_epi32(left, _mm256_setr_epi32(0, 0, 1, 2, 3, 4, 5, 6));
    up = _mm256_blend_epi32(up, _mm256_set1_epi32((int)load32(above_first)), 1);
    __m256i average = _mm256_sub_epi8(_mm256_avg_epu8(left, up), (left ^ up) & _mm256_set1_epi8(1));
    __m256i nearest = paeth(left & lanes->uses_left, up & lanes->uses_up, lanes->corner & lanes->uses_corner);
    lanes->corner = up;
    lanes->left = _mm256_add_epi8(_mm256_add_epi8(filtered, average & lanes->averages), nearest);
    return lanes->left;
}

/* Of the 4 x 4 lanes in each half. */
INLINE_AVX2 void transpose(__m256i v[4])
{
    __m256i low01 = _mm256_unpacklo_epi32(v[0], v[1]), high01 = _mm256_unpackhi_epi32(v[0], v[1]);
    __m256i low23 = _mm256_unpacklo_epi32(v[2], v[3]), high23 = _mm256_unpackhi_epi32(v[2], v[3]);
    v[0] = _mm256_unpacklo_epi64(low01, low23);
    v[1] = _mm256_unpackhi_epi64(low01, low23);
    v[2] = _mm256_unpacklo_epi64(high01, high23);
    v[3] = _mm256_unpackhi_epi64(high01, high23);
}

/* Exactly the run's bytes, since what follows them is still to be read. */
INLINE_AVX2 void store_run(uint8_t *out, __m128i run, size_t pixel_size)
{
    if (pixel_size == 4)
        _mm_storeu_si128((__m128i *)out, run);
    else if (pixel_size >= 2)
        _mm_storel_epi64((__m128i *)out, run);
    else
        store32(out, (uint32_t)_mm_cvtsi128_si32(run));
    if (pixel_size == 3)
        store32(out + 8, (uint32_t)_mm_extract_epi32(run, 2));
}

INLINE_AVX2 struct lanes load_lanes(const struct band_lanes *lanes)
{
    return (struct lanes){LOAD256(lanes->left),    LOAD256(lanes->corner),      LOAD256(lanes->uses_left),
                          LOAD256(lanes->uses_up), LOAD256(lanes->uses_corner), LOAD256(lanes->averages)};
}

INLINE_AVX2 void run_steps_of(const struct band *band, size_t pixel_size)
{
    struct lanes lanes = load_lanes(&band->lanes);
    __m256i spread = _mm256_broadcastsi128_si256(LOAD128(kernel_spread_pixels[pixel_size - 1]));
    __m256i gather = _mm256_broadcastsi128_si256(LOAD128(kernel_gather_pixels[pixel_size - 1]));
    size_t skew = band->skew, size = band->size;
    uint8_t *pixels = band->pixels;
    const uint8_t *above = band->above;
    for (size_t at = 0; at < size; at += BAND_RUN * pixel_size) {
        __m256i run[BAND_RUN];
        for (size_t r = 0; r < 4; r++) {
            __m256i two = _mm256_set_m128i(LOAD128(pixels + at + (r + 4) * skew), LOAD128(pixels + at + r * skew));
            run[r] = _mm256_shuffle_epi8(two, spread);
        }
        transpose(run);
        for (size_t t = 0; t < BAND_RUN; t++)
            run[t] = take_step(&lanes, run[t], above + at + t * pixel_size);
        transpose(run);
        for (size_t r = 0; r < 4; r++) {
            __m256i two = _mm256_shuffle_epi8(run[r], gather);
            store_run(pixels + at + r * skew, _mm256_castsi256_si128(two), pixel_size);
            store_run(pixels + at + (r + 4) * skew, _mm256_extracti128_si256(two, 1), pixel_size);
        }
    }
}

TARGET_AVX2 static void run_steps(const struct band *band)
{
    band_run(band, run_steps_of);
}

static void unfilter(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size)
{
    unfilter_in_bands(rows, above, count, size, pixel_size, run_steps);
}

void x86_init_unfilter(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2)
        kernels->unfilter = unfilter;
}
