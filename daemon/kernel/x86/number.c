#include "kernel/feistel.h"
#include "kernel/half.h"
#include "kernel/integers.h"
#include "kernel/log1p.h"
#include "kernel/x86/x86.h"

/* The floats before the next cache line, where stores that bypass the cache can start. */
static size_t floats_to_line(const float *out, size_t count)
{
    return MIN(count, -(uintptr_t)out % 64 / sizeof *out);
}

static inline void prefetch_at(const void *base, size_t offset)
{
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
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
    if (affine.next) {
        i = floats_to_line(out, count);
        if (i)
            plain_scale_uint8(out, in, i, affine);
        for (; i + 16 <= count; i += 16) {
            prefetch_at(affine.next, i);
            _mm256_stream_ps(out + i, scale8(in + i, a, b));
            _mm256_stream_ps(out + i + 8, scale8(in + i + 8, a, b));
        }
    }
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, scale8(in + i, a, b));
    if (i < count)
        plain_scale_uint8(out + i, in + i, count - i, affine);
}

TARGET_AVX2 static void scale_float(float *out, const loose_float *in, size_t count, struct kernel_affine affine)
{
    __m256 a = _mm256_set1_ps(affine.a), b = _mm256_set1_ps(affine.b);
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_add_ps(_mm256_mul_ps(_mm256_castsi256_ps(LOAD256(in + i)), a), b));
    plain_scale_float(out + i, in + i, count - i, affine);
}

TARGET_AVX2 static void normalize(float *out, const loose_float *in, size_t count, const float *mean,
                                  const float *deviation)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 centred = _mm256_sub_ps(_mm256_castsi256_ps(LOAD256(in + i)), _mm256_loadu_ps(mean + i));
        _mm256_storeu_ps(out + i, _mm256_div_ps(centred, _mm256_loadu_ps(deviation + i)));
    }
    plain_normalize(out + i, in + i, count - i, mean + i, deviation + i);
}

/* The instruction keeps a NaN's payload, which is then cleared. */
TARGET_AVX2 static void to_halves(uint8_t *out, const loose_float *in, size_t count)
{
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_castsi256_ps(LOAD256(in + i)), _MM_FROUND_TO_NEAREST_INT);
        __m128i sign = halves & _mm_set1_epi16((short)HALF_SIGN);
        _mm_storeu_si128((__m128i *)(out + 2 * i), sign | _mm_min_epu16(halves ^ sign, _mm_set1_epi16(HALF_NAN)));
    }
    plain_to_halves(out + 2 * i, in + i, count - i);
}

TARGET_AVX2 static void log1p_float(float *out, const loose_float *in, size_t count)
{
    log1p_floats(out, in, count);
}

TARGET_AVX2 static void copy_cold(void *to, const void *from, size_t size, const void *next)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    size_t i = MIN(size, -(uintptr_t)out % 64);
    memcpy(out, in, i);
    for (; i + 64 <= size; i += 64) {
        prefetch_at(next, i);
        _mm256_stream_si256((__m256i *)(out + i), LOAD256(in + i));
        _mm256_stream_si256((__m256i *)(out + i + 32), LOAD256(in + i + 32));
    }
    memcpy(out + i, in + i, size - i);
}

static void finish_cold(void)
{
    _mm_sfence();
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

TARGET_AVX2 static void feistel(const struct kernel_feistel *network, uint64_t *numbers, size_t count)
{
    feistel_run(network, numbers, count);
}

TARGET_AVX2 static bool narrow(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed)
{
    return integers_narrow(out, in, count, size, is_signed);
}

TARGET_AVX2 static void widen_range(int64_t *min, int64_t *max, const int64_t *in, size_t count)
{
    integers_widen_range(min, max, in, count);
}

TARGET_AVX512 static bool narrow_avx512(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed)
{
    return integers_narrow(out, in, count, size, is_signed);
}

TARGET_AVX512 static void widen_range_avx512(int64_t *min, int64_t *max, const int64_t *in, size_t count)
{
    integers_widen_range(min, max, in, count);
}

TARGET_AVX512 static void log1p_float_avx512(float *out, const loose_float *in, size_t count)
{
    log1p_floats(out, in, count);
}

TARGET_AVX512 static inline __m512 scale16(__m128i bytes, struct kernel_affine affine)
{
    __m512 x = _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
    return _mm512_add_ps(_mm512_mul_ps(x, _mm512_set1_ps(affine.a)), _mm512_set1_ps(affine.b));
}

/* Fewer than 16. */
TARGET_AVX512 static inline void scale_few(float *out, const uint8_t *in, size_t count, struct kernel_affine affine)
{
    __mmask16 mask = (__mmask16)_bzhi_u32(UINT32_MAX, (unsigned)count);
    if (count)
        _mm512_mask_storeu_ps(out, mask, scale16(_mm_maskz_loadu_epi8(mask, in), affine));
}

TARGET_AVX512 static void scale_uint8_avx512(float *out, const uint8_t *in, size_t count, struct kernel_affine affine)
{
    size_t i = floats_to_line(out, count);
    scale_few(out, in, i, affine);
    for (; affine.next && i + 16 <= count; i += 16) {
        prefetch_at(affine.next, i);
        _mm512_stream_ps(out + i, scale16(LOAD128(in + i), affine));
    }
    for (; i + 16 <= count; i += 16)
        _mm512_storeu_ps(out + i, scale16(LOAD128(in + i), affine));
    scale_few(out + i, in + i, count - i, affine);
}

void x86_init_number(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        kernels->scale_uint8 = scale_uint8;
        kernels->scale_float = scale_float;
        kernels->normalize = normalize;
        kernels->to_halves = to_halves;
        kernels->log1p_float = log1p_float;
        kernels->copy_cold = copy_cold;
        kernels->finish_cold = finish_cold;
        kernels->feistel = feistel;
        kernels->split3 = split3;
        kernels->narrow = narrow;
        kernels->widen_range = widen_range;
    }
    if (level >= CPU_AVX512) {
        kernels->scale_uint8 = scale_uint8_avx512;
        kernels->log1p_float = log1p_float_avx512;
        kernels->narrow = narrow_avx512;
        kernels->widen_range = widen_range_avx512;
    }
}
