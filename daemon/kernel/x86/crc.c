#include "kernel/crc_short.h"
#include "kernel/x86/x86.h"

TARGET_AVX2 static inline uint32_t add_word(uint32_t state, uint64_t word)
{
    return (uint32_t)_mm_crc32_u64(state, word);
}

TARGET_AVX2 static uint32_t crc(uint32_t before, const uint8_t *data, size_t size)
{
    return crc_by_words(before, data, size, add_word);
}

/* The instruction takes three cycles, and another can start in each. So a longer run is cut into three streams. */
#define LEAST_FOR_STREAMS 64
#define MOST_STREAM_WORDS 64 /* above this, ISA-L's branches on the size no longer matter */

/* A carry-less product with number n, taken as one word, moves a state on by n words of zeros. */
static uint32_t word_shifts[2 * MOST_STREAM_WORDS + 1];

TARGET_AVX2 static void make_word_shifts(void)
{
    word_shifts[1] = 1;
    for (size_t n = 2; n < ARRAY_SIZE(word_shifts); n++)
        word_shifts[n] = add_word(word_shifts[n - 1], 0);
}

TARGET_AVX2 static inline __m128i shift_by_words(uint64_t state, size_t words)
{
    return _mm_clmulepi64_si128(_mm_cvtsi64_si128((int64_t)state), _mm_cvtsi32_si128((int)word_shifts[words]), 0);
}

/* Only its loop branches on the size, because records differ in theirs. */
TARGET_AVX2 static uint32_t crc_in_streams(uint32_t before, const uint8_t *data, size_t size)
{
    if (size < LEAST_FOR_STREAMS || size > 3 * 8 * MOST_STREAM_WORDS)
        return crc_by_words(before, data, size, add_word);
    size_t odd_bytes = crc_odd_bytes(size), words = (size - odd_bytes) / 8 / 3, odd_words = (size - odd_bytes) / 8 % 3;
    uint32_t starts[3] = {crc_add_bytes(~before, data, odd_bytes, add_word)};
    starts[1] = add_word(starts[0], load64(data + odd_bytes));
    starts[2] = add_word(starts[1], load64(data + odd_bytes + 8));

    uint64_t first = starts[odd_words], second = 0, third = 0;
    const uint8_t *at = data + odd_bytes + 8 * odd_words;
    for (const uint8_t *end = at + 8 * words; at < end; at += 8) {
        first = _mm_crc32_u64(first, load64(at));
        second = _mm_crc32_u64(second, load64(at + 8 * words));
        third = _mm_crc32_u64(third, load64(at + 16 * words));
    }
    __m128i shifted = shift_by_words(first, 2 * words) ^ shift_by_words(second, words);
    return ~(add_word(0, (uint64_t)_mm_cvtsi128_si64(shifted)) ^ (uint32_t)third);
}

void x86_init_crc(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        make_word_shifts();
        kernels->crc = crc_in_streams;
    }
    if (level >= CPU_AVX512) /* where ISA-L multiplies 64 bytes at a time */
        kernels->crc = crc;
}
