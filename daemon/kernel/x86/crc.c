/* The CRC instruction takes three cycles, and another can start in each, so a run is cut into three streams. Carry-less
 * multiplication has a unit of its own, and folds the end of a longer run at the same time. */
#include "kernel/crc_short.h"
#include "kernel/x86/x86.h"

#define LEAST_FOR_STREAMS 96
#define LEAST_FOR_FOLDING 640
#define LONGEST_PIECE (16 * KiB)

/* One round keeps both units about equally busy. */
#define FOLDED_WORDS 4
#define STREAM_WORDS 3 /* of each stream */

TARGET_AVX2 static inline uint32_t add_word(uint32_t state, uint64_t word)
{
    return (uint32_t)_mm_crc32_u64(state, word);
}

TARGET_AVX2 static uint32_t crc_short(uint32_t before, const uint8_t *data, size_t size)
{
    return crc_by_words(before, data, size, add_word);
}

/* A state times number n, added as one word to a state of zero, is that state after n words of zeros. */
static uint32_t word_shifts[LONGEST_PIECE / 8];

TARGET_AVX2 static void make_word_shifts(void)
{
    word_shifts[1] = 1;
    for (size_t n = 2; n < ARRAY_SIZE(word_shifts); n++)
        word_shifts[n] = add_word(word_shifts[n - 1], 0);
}

TARGET_AVX2 static inline uint64_t shift_state(uint64_t state, size_t words)
{
    __m128i factor = _mm_cvtsi32_si128((int)word_shifts[words]);
    return (uint64_t)_mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128((int64_t)state), factor, 0));
}

/* Gives two words that have the same effect on the CRC as these two, if they stand `words` later. */
TARGET_AVX2 static inline __m128i shift_pair(__m128i pair, size_t words)
{
    __m128i factors = _mm_set_epi64x(word_shifts[words], word_shifts[words + 1]);
    return _mm_clmulepi64_si128(pair, factors, 0x00) ^ _mm_clmulepi64_si128(pair, factors, 0x11);
}

/* They lie end to end. The second and the third start from a state of zero. */
struct streams {
    uint64_t first, second, third;
    const uint8_t *at, *end; /* in the first */
    size_t words;            /* of each */
};

/* Takes the odd bytes and words at the start. It has no branch, because records differ in their sizes. */
TARGET_AVX2 static ALWAYS_INLINE struct streams start_streams(uint32_t before, const uint8_t *data, size_t size)
{
    size_t odd_bytes = crc_odd_bytes(size), all_words = (size - odd_bytes) / 8;
    size_t words = all_words / 3, odd_words = all_words % 3;
    uint32_t states[3] = {crc_add_bytes(~before, data, odd_bytes, add_word)};
    states[1] = add_word(states[0], load64(data + odd_bytes));
    states[2] = add_word(states[1], load64(data + odd_bytes + 8));
    const uint8_t *at = data + odd_bytes + 8 * odd_words;
    return (struct streams){states[odd_words], .at = at, .end = at + 8 * words, .words = words};
}

TARGET_AVX2 static ALWAYS_INLINE void step_streams(struct streams *streams)
{
    streams->first = _mm_crc32_u64(streams->first, load64(streams->at));
    streams->second = _mm_crc32_u64(streams->second, load64(streams->at + 8 * streams->words));
    streams->third = _mm_crc32_u64(streams->third, load64(streams->at + 16 * streams->words));
    streams->at += 8;
}

TARGET_AVX2 static inline uint32_t crc_in_streams(uint32_t before, const uint8_t *data, size_t size)
{
    struct streams streams = start_streams(before, data, size);
    while (streams.at < streams.end)
        step_streams(&streams);
    uint64_t shifted = shift_state(streams.first, 2 * streams.words) ^ shift_state(streams.second, streams.words);
    return ~(add_word(0, shifted) ^ (uint32_t)streams.third);
}

TARGET_AVX2 static uint32_t crc_with_folding(uint32_t before, const uint8_t *data, size_t size)
{
    size_t rounds = ((size - 1) / 8 - FOLDED_WORDS) / (FOLDED_WORDS + 3 * STREAM_WORDS);
    size_t folded_words = FOLDED_WORDS * (rounds + 1);
    struct streams streams = start_streams(before, data, size - 8 * folded_words);
    const uint8_t *folded = data + size - 8 * folded_words;
    __m128i low = LOAD128(folded), high = LOAD128(folded + 16);
    for (size_t round = 0; round < rounds; round++) {
        folded += 8 * FOLDED_WORDS;
        low = shift_pair(low, FOLDED_WORDS) ^ LOAD128(folded);
        high = shift_pair(high, FOLDED_WORDS) ^ LOAD128(folded + 16);
        for (size_t i = 0; i < STREAM_WORDS; i++)
            step_streams(&streams);
    }
    while (streams.at < streams.end)
        step_streams(&streams);

    __m128i last = shift_pair(low, 2) ^ high;
    uint64_t shifted = shift_state(streams.first, 2 * streams.words + folded_words) ^
                       shift_state(streams.second, streams.words + folded_words) ^
                       shift_state(streams.third, folded_words);
    uint32_t state = add_word(0, (uint64_t)_mm_cvtsi128_si64(last));
    return ~add_word(state, (uint64_t)_mm_extract_epi64(last, 1) ^ shifted);
}

TARGET_AVX2 static __attribute__((noinline)) uint32_t crc_in_pieces(uint32_t crc, const uint8_t *data, size_t size)
{
    while (size) {
        size_t piece = size <= LONGEST_PIECE ? size : MIN(size - LEAST_FOR_FOLDING, LONGEST_PIECE);
        crc = crc_with_folding(crc, data, piece);
        data += piece;
        size -= piece;
    }
    return crc;
}

TARGET_AVX2 static uint32_t crc_any(uint32_t before, const uint8_t *data, size_t size)
{
    if (size < LEAST_FOR_STREAMS)
        return crc_by_words(before, data, size, add_word);
    return size < LEAST_FOR_FOLDING ? crc_in_streams(before, data, size) : crc_in_pieces(before, data, size);
}

void x86_init_crc(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX512) { /* where ISA-L folds 64 bytes at a time */
        kernels->crc = crc_short;
    } else if (level >= CPU_AVX2) {
        make_word_shifts();
        kernels->crc = crc_any;
    }
}
