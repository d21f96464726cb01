/* The AVX2 forms of the kernels. Whatever does not fill a vector is left to the plain ones. */
#include "feature/kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "base/macro.h"

#define LOAD128(from) _mm_loadu_si128((const __m128i *)(from))
#define LOAD256(from) _mm256_loadu_si256((const __m256i *)(from))

static struct kernels plain;

__attribute__((constructor)) static void find_plain(void)
{
    kernels_init(&plain, CPU_PLAIN);
}

/* The floats before the next cache line, where stores that bypass the cache can start. */
static size_t floats_to_line(const float *out, size_t count)
{
    return MIN(count, -(uintptr_t)out % 64 / sizeof *out);
}

TARGET_AVX2 static inline __m256 scale8(const uint8_t *in, __m256 a, __m256 b)
{
    __m256 x = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)in)));
    return _mm256_add_ps(_mm256_mul_ps(x, a), b);
}

TARGET_AVX2 static void scale_uint8(float *out, const uint8_t *in, size_t count, struct kernel_affine affine)
{
    __m256 a = _mm256_set1_ps(affine.a), b = _mm256_set1_ps(affine.b);
    size_t i = 0;
    if (affine.is_cold) {
        if ((i = floats_to_line(out, count)))
            plain.scale_uint8(out, in, i, affine);
        for (; i + 16 <= count; i += 16) {
            _mm256_stream_ps(out + i, scale8(in + i, a, b));
            _mm256_stream_ps(out + i + 8, scale8(in + i + 8, a, b));
        }
    }
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, scale8(in + i, a, b));
    if (i < count)
        plain.scale_uint8(out + i, in + i, count - i, affine);
}

TARGET_AVX2 static void scale_float(float *out, const loose_float *in, size_t count, struct kernel_affine affine)
{
    __m256 a = _mm256_set1_ps(affine.a), b = _mm256_set1_ps(affine.b);
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_add_ps(_mm256_mul_ps(_mm256_castsi256_ps(LOAD256(in + i)), a), b));
    plain.scale_float(out + i, in + i, count - i, affine);
}

TARGET_AVX2 static void normalize(float *out, const loose_float *in, size_t count, const float *mean,
                                  const float *deviation)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 centred = _mm256_sub_ps(_mm256_castsi256_ps(LOAD256(in + i)), _mm256_loadu_ps(mean + i));
        _mm256_storeu_ps(out + i, _mm256_div_ps(centred, _mm256_loadu_ps(deviation + i)));
    }
    plain.normalize(out + i, in + i, count - i, mean + i, deviation + i);
}

TARGET_AVX2 static void copy_cold(void *to, const void *from, size_t size)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    size_t i = MIN(size, -(uintptr_t)out % 64);
    memcpy(out, in, i);
    for (; i + 64 <= size; i += 64) {
        _mm256_stream_si256((__m256i *)(out + i), LOAD256(in + i));
        _mm256_stream_si256((__m256i *)(out + i + 32), LOAD256(in + i + 32));
    }
    memcpy(out + i, in + i, size - i);
}

static void finish_cold(void)
{
    _mm_sfence();
}

/* Joins the 7-bit groups of four varints of up to eight bytes. */
TARGET_AVX2 static inline __m256i join_groups(__m256i words)
{
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), words & _mm256_set1_epi8(0x7f));
    __m256i quads = _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
    return (quads & _mm256_set1_epi64x(UINT32_MAX)) | _mm256_slli_epi64(_mm256_srli_epi64(quads, 32), 28);
}

/* Cuts the varints that end in 64 bytes, as `ends` marks them, into words. Returns the bytes used. */
TARGET_AVX2 static inline size_t cut_words(uint64_t *words, const uint8_t *in, uint64_t ends)
{
    size_t start = 0;
    for (; ends; ends = _blsr_u64(ends)) {
        size_t next = _tzcnt_u64(ends) + 1;
        *words++ = _bzhi_u64(load64(in + start), 8 * (next - start));
        start = next;
    }
    return start;
}

/* Has no branch that depends on a varint's length, until one is longer than eight bytes. */
TARGET_AVX2 static size_t varints(int64_t *out, size_t capacity, struct bytes run)
{
    enum { TILE = 256 };
    uint64_t words[TILE + 64];
    size_t at = 0, count = 0;
    for (bool is_easy = true; is_easy && at < run.size;) {
        size_t found = 0;
        while (found < TILE && at < run.size) {
            const uint8_t *in = run.data + at;
            uint64_t more = (uint32_t)_mm256_movemask_epi8(LOAD256(in)) |
                            (uint64_t)(uint32_t)_mm256_movemask_epi8(LOAD256(in + 32)) << 32;
            uint64_t ends = _bzhi_u64(~more, MIN(run.size - at, 64));
            uint64_t stretch = _bzhi_u64(more, MIN(run.size - at, 64));
            for (int width = 1; width < 8; width *= 2)
                stretch &= stretch >> width;
            if (!(is_easy = ends && !stretch))
                break;
            at += cut_words(words + found, in, ends);
            found += (size_t)_mm_popcnt_u64(ends);
        }
        if (found > capacity - count)
            return SIZE_MAX;
        size_t i = 0;
        for (; i + 4 <= found; i += 4)
            _mm256_storeu_si256((__m256i *)(out + count + i), join_groups(LOAD256(words + i)));
        for (; i < found; i++) /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a word was cut for each bit */
            out[count + i] = _mm256_extract_epi64(join_groups(_mm256_set1_epi64x((int64_t)words[i])), 0);
        count += found;
    }
    if (at == run.size)
        return count;
    size_t rest = plain.varints(out + count, capacity - count, (struct bytes){run.data + at, run.size - at});
    return rest == SIZE_MAX ? rest : count + rest;
}

TARGET_AVX2 static void split3(float *out, const loose_float *in, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i a = LOAD256(in + 3 * i), b = LOAD256(in + 3 * i + 8), c = LOAD256(in + 3 * i + 16);
        __m256i planes[] = {
            _mm256_permutevar8x32_epi32(_mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x92), c, 0x24),
                                        _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5)),
            _mm256_permutevar8x32_epi32(_mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x24), c, 0x49),
                                        _mm256_setr_epi32(1, 4, 7, 2, 5, 0, 3, 6)),
            _mm256_permutevar8x32_epi32(_mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x49), c, 0x92),
                                        _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7)),
        };
        for (size_t plane = 0; plane < 3; plane++)
            _mm256_storeu_si256((__m256i *)(out + plane * count + i), planes[plane]);
    }
    for (; i < count; i++) {
        for (size_t plane = 0; plane < 3; plane++)
            memcpy(&out[plane * count + i], &in[3 * i + plane], sizeof *out);
    }
}

TARGET_AVX2 static void blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps,
                                   size_t count)
{
    enum { SHIFT = KERNEL_WEIGHT_BITS - KERNEL_MIDDLE_BITS };
    if (count < 16) {
        plain.blend_rows(out, rows, weights, taps, count);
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
    plain.blend_columns(out + i * channels, in, &(struct kernel_taps){taps->count - i, n, first + i, weights},
                        channels);
}

void kernels_init_avx2(struct kernels *kernels)
{
    *kernels = (struct kernels){scale_uint8, scale_float, normalize,  copy_cold,    finish_cold,
                                varints,     split3,      blend_rows, blend_columns};
}
#else
void kernels_init_avx2(struct kernels *kernels)
{
    (void)kernels;
}
#endif
