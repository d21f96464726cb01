#include "record/crc.h"

#include <isa-l/crc.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "base/macro.h"

uint32_t crc_extend(uint32_t crc, const void *data, size_t size)
{
    crc = ~crc;
    for (size_t done = 0; done < size; done += GiB) /* ISA-L takes an int */
        crc = crc32_iscsi((unsigned char *)data + done, (int)MIN(size - done, GiB), crc);
    return ~crc;
}

#ifdef __x86_64__
#include <immintrin.h>

#define POLYNOMIAL 0x82F63B78u
#define SHORT_RUN 320 /* above this, several streams repay their set-up */

/* A round of crc_two_units gives these bytes to the multiplier and to the CRC instruction, which then take as long. */
enum { ROUND_FOLDED = 48, ROUND_STEPPED = 40, ROUND = ROUND_FOLDED + ROUND_STEPPED, MAX_ROUNDS = 256 };

static bool has_instruction, is_instruction_slow;

/* The states that k zero bytes turn into the usual first one, so that a run can be padded in front to whole words. */
static uint32_t state_before_zeros[8];

/* Factors that move a vector on by one vector and by one round, and a state past the stepped bytes of i + 1 rounds. */
static __m128i past_vector, past_round;
static uint32_t past_stepped[MAX_ROUNDS];

/* Multiplies by x to the power of `bits`. The polynomial 1 is the top bit. */
static uint32_t times_x(uint32_t state, size_t bits)
{
    while (bits--)
        state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
    return state;
}

static __m128i folding_factors(size_t bytes)
{
    return _mm_set_epi64x(times_x(1u << 31, 8 * bytes - 33), times_x(1u << 31, 8 * bytes + 31));
}

__attribute__((constructor)) static void crc_setup(void)
{
    __builtin_cpu_init();
    has_instruction = cpu_level() >= CPU_AVX2;
    is_instruction_slow = has_instruction && __builtin_cpu_is("amdfam17h");
    uint32_t state = ~0u;
    for (size_t k = 0; k < ARRAY_SIZE(state_before_zeros); k++) {
        state_before_zeros[k] = state;
        for (int bit = 0; bit < 8; bit++)
            state = state >> 31 ? (state ^ POLYNOMIAL) << 1 | 1 : state << 1;
    }
    past_vector = folding_factors(sizeof(__m128i));
    past_round = folding_factors(ROUND_FOLDED);
    past_stepped[0] = times_x(1u << 31, 8 * (size_t)ROUND_STEPPED - 33);
    static const uint8_t zeros[ROUND_STEPPED];
    for (size_t i = 1; i < MAX_ROUNDS; i++)
        past_stepped[i] = ~crc_extend(~past_stepped[i - 1], zeros, sizeof zeros);
}

/* `size` is not 0. */
TARGET_AVX2 static inline uint32_t state_after(const uint8_t *data, size_t size)
{
    size_t zeros = -size & 7;
    uint64_t state = _mm_crc32_u64(state_before_zeros[zeros], load64(data) << 8 * zeros);
    for (size_t at = 8 - zeros; at < size; at += 8)
        state = _mm_crc32_u64(state, load64(data + at));
    return (uint32_t)state;
}

TARGET_AVX2 static uint32_t crc_short(const uint8_t *data, size_t size)
{
    return crc_mask(~state_after(data, size));
}

TARGET_AVX2 static inline __m128i fold(__m128i vector, __m128i factors)
{
    return _mm_clmulepi64_si128(vector, factors, 0x00) ^ _mm_clmulepi64_si128(vector, factors, 0x11);
}

/* Folds the first part of the bytes while it steps through the second, and then joins the two. */
TARGET_AVX2 static uint32_t run_rounds(uint32_t state, const uint8_t *data, size_t rounds)
{
    const __m128i_u *vectors = (const __m128i_u *)data;
    const uint8_t *words = data + rounds * ROUND_FOLDED;
    __m128i a = vectors[0] ^ _mm_cvtsi32_si128((int)state), b = vectors[1], c = vectors[2];
    uint64_t stepped = 0;
    for (size_t round = 1;; round++, words += ROUND_STEPPED) {
#pragma GCC unroll 5
        for (size_t at = 0; at < ROUND_STEPPED; at += 8)
            stepped = _mm_crc32_u64(stepped, load64(words + at));
        if (round == rounds)
            break;
        a = fold(a, past_round) ^ vectors[3 * round];
        b = fold(b, past_round) ^ vectors[3 * round + 1];
        c = fold(c, past_round) ^ vectors[3 * round + 2];
    }
    a = fold(fold(a, past_vector) ^ b, past_vector) ^ c;
    uint64_t folded = _mm_crc32_u64(_mm_crc32_u64(0, (uint64_t)a[0]), (uint64_t)a[1]);
    a = _mm_clmulepi64_si128(_mm_cvtsi64_si128((int64_t)folded), _mm_cvtsi32_si128((int)past_stepped[rounds - 1]), 0);
    return (uint32_t)(_mm_crc32_u64(0, (uint64_t)a[0]) ^ stepped);
}

TARGET_AVX2 uint32_t crc_two_units(const uint8_t *data, size_t size)
{
    size_t at = size % ROUND;
    uint32_t state = at ? state_after(data, at) : ~0u;
    for (size_t rounds; (rounds = MIN((size - at) / ROUND, MAX_ROUNDS)); at += rounds * ROUND)
        state = run_rounds(state, data + at, rounds);
    return crc_mask(~state);
}
#endif

uint32_t crc_payload(const uint8_t *data, size_t size)
{
#ifdef __x86_64__
    if (size - 1 < SHORT_RUN && has_instruction)
        return crc_short(data, size);
    if (is_instruction_slow)
        return crc_two_units(data, size);
#endif
    return crc_masked(data, size);
}
