/* What the x86 forms of the kernels share. Each file here replaces the entries that it has a better form of. */
#pragma once

#include <immintrin.h>

#include "base/macro.h"
#include "kernel/plain.h"

/* These mark a function that may be called only at CPU_AVX2, or only at CPU_AVX512. */
#define X86_AVX2_FEATURES "avx2,bmi,bmi2,f16c,pclmul,popcnt,sse4.2"
#define TARGET_AVX2 __attribute__((target(X86_AVX2_FEATURES)))
#define TARGET_AVX512                                                                                                  \
    __attribute__((target(X86_AVX2_FEATURES ",avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,vpclmulqdq")))

#define LOAD128(from) _mm_loadu_si128((const __m128i *)(from))
#define LOAD256(from) _mm256_loadu_si256((const __m256i *)(from))

void x86_init_crc(struct kernels *kernels, enum cpu_level level);
void x86_init_image(struct kernels *kernels, enum cpu_level level);
void x86_init_image_avx512(struct kernels *kernels, enum cpu_level level);
void x86_init_number(struct kernels *kernels, enum cpu_level level);
void x86_init_unfilter(struct kernels *kernels, enum cpu_level level);
void x86_init_varint(struct kernels *kernels, enum cpu_level level);

void avx2_blend_columns(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *taps,
                        size_t channels);
