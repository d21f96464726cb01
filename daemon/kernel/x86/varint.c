#include "kernel/varint_blocks.h"
#include "kernel/x86/x86.h"

TARGET_AVX2 static inline uint64_t find_ends_avx2(const uint8_t *block)
{
    uint64_t low = (uint32_t)_mm256_movemask_epi8(LOAD256(block));
    uint64_t high = (uint32_t)_mm256_movemask_epi8(LOAD256(block + 32));
    return ~(low | high << 32);
}

/* Joins each four groups into 28 bits. */
TARGET_AVX2 static inline __m256i join_quads_avx2(__m256i groups)
{
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi16((short)0x8001), groups);
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x40000001));
}

TARGET_AVX2 static inline void join_words_avx2(int64_t *out, const uint64_t *words, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        __m256i quads = join_quads_avx2(LOAD256(words + i) & _mm256_set1_epi8(0x7f));
        __m256i high = _mm256_slli_epi64(_mm256_srli_epi64(quads, 32), 28);
        _mm256_storeu_si256((__m256i *)(out + i), (quads & _mm256_set1_epi64x(UINT32_MAX)) | high);
    }
    for (; i < count; i++) /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a word was cut for each end */
        out[i] = (int64_t)varint_join_word(words[i]);
}

/* Tokens and ids mostly have at most four bytes. Those that start in one window of eight bytes are decoded at once. */
enum { WINDOW = 8 };

/* By the mask of a window's starts, a byte shuffle that gives each varint a 32-bit lane. */
static _Alignas(32) uint32_t small_shuffles[1 << WINDOW][WINDOW];

/* The same for at most four, each of which gets both halves of a 64-bit lane. */
static _Alignas(32) uint64_t sparse_shuffles[1 << WINDOW][WINDOW / 2];

static void make_small_shuffles(void)
{
    static const uint8_t lanes[WINDOW] = {0, 1, 4, 5, 2, 3, 6, 7}; /* widening them restores the order */
    for (unsigned mask = 0; mask < ARRAY_SIZE(small_shuffles); mask++) {
        const uint8_t *lane = lanes;
        for (unsigned starts = mask; starts; starts &= starts - 1)
            small_shuffles[mask][*lane++] = 0x03020100u + 0x01010101u * (unsigned)__builtin_ctz(starts);
        for (size_t i = 0; i < WINDOW / 2; i++)
            sparse_shuffles[mask][i] = small_shuffles[mask][lanes[i]] * UINT64_C(0x100000001);
    }
}

/* Each 32-bit lane starts with a varint of up to four bytes. */
TARGET_AVX2 static inline __m256i decode_lanes(__m256i bytes)
{
    __m256i low_bits = _mm256_set1_epi8(0x7f);
    __m256i up_to_end = _mm256_add_epi32(bytes | low_bits, _mm256_set1_epi32(1)); /* the carry stops at the last byte */
    return join_quads_avx2(_mm256_andnot_si256(up_to_end, bytes & low_bits));
}

/* These two decode the varints that start in a block, and may write WINDOW more. */

TARGET_AVX2 static inline void decode_by_windows(int64_t *out, const uint8_t *window, uint64_t starts)
{
    for (; starts; starts >>= WINDOW, window += WINDOW) {
        __m256i bytes = _mm256_broadcastsi128_si256(LOAD128(window));
        __m256i values = decode_lanes(_mm256_shuffle_epi8(bytes, LOAD256(small_shuffles[(uint8_t)starts])));
        _mm256_storeu_si256((__m256i *)out, _mm256_unpacklo_epi32(values, _mm256_setzero_si256()));
        _mm256_storeu_si256((__m256i *)(out + 4), _mm256_unpackhi_epi32(values, _mm256_setzero_si256()));
        out += __builtin_popcount((uint8_t)starts);
    }
}

/* If none has a single byte, a window has at most four. Two windows then share a vector, in alternate lanes. */
TARGET_AVX2 static inline void decode_by_pairs(int64_t *out, const uint8_t *window, uint64_t starts)
{
    for (size_t pair = 0; pair < VARINT_BLOCK / WINDOW / 2; pair++, starts >>= 2 * WINDOW, window += 2 * WINDOW) {
        uint8_t first = (uint8_t)starts, second = (uint8_t)(starts >> WINDOW);
        __m256i even =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(LOAD128(window)), LOAD256(sparse_shuffles[first]));
        __m256i odd = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(LOAD128(window + WINDOW)),
                                          LOAD256(sparse_shuffles[second]));
        __m256i values = decode_lanes(_mm256_blend_epi32(even, odd, 0xaa));
        _mm256_storeu_si256((__m256i *)out, values & _mm256_set1_epi64x(UINT32_MAX));
        out += __builtin_popcount(first);
        _mm256_storeu_si256((__m256i *)out, _mm256_srli_epi64(values, 32));
        out += __builtin_popcount(second);
    }
}

/* A bit for each byte of a block that is at most three bytes before an end, in this block or the next. */
static inline uint64_t near_ends(uint64_t ends, uint64_t next_ends)
{
    unsigned __int128 near = (unsigned __int128)next_ends << VARINT_BLOCK | ends;
    near |= near >> 1;
    return (uint64_t)(near | near >> 2);
}

/* Takes varints off a run whose last byte ends one, up to the first block that has a larger one or nearly fills `out`.
 * Blocks lie at fixed places, so that none waits for the one before it. */
TARGET_AVX2 static inline size_t take_small_varints(int64_t *out, size_t capacity, struct bytes *run)
{
    const uint8_t *data = run->data;
    size_t count = 0, size = run->size;
    uint64_t ends = find_ends_avx2(data), first_starts = 1, single_bytes = 0;
    for (size_t at = 0; at < size; at += VARINT_BLOCK) {
        uint64_t next_ends = find_ends_avx2(data + MIN(at + VARINT_BLOCK, size));
        uint64_t starts = varint_keep(ends << 1 | first_starts, size - at);
        bool may_overflow = (size_t)__builtin_popcountll(starts) + WINDOW > capacity - count;
        if (unlikely(starts & ~near_ends(ends, next_ends) || (starts && may_overflow))) {
            at += (size_t)__builtin_ctzll(starts);
            *run = (struct bytes){data + at, size - at};
            return count;
        }
        single_bytes |= starts & starts >> 1; /* it stays so, or a run with a few would often be mispredicted */
        if (single_bytes || size - at < VARINT_BLOCK / 2)
            decode_by_windows(out + count, data + at, starts);
        else
            decode_by_pairs(out + count, data + at, starts);
        count += (size_t)__builtin_popcountll(starts);
        first_starts = ends >> (VARINT_BLOCK - 1);
        ends = next_ends;
    }
    run->size = 0;
    return count;
}

TARGET_AVX2 static size_t varints_avx2(int64_t *out, size_t capacity, struct bytes run)
{
    size_t count = run.size && run.data[run.size - 1] < 0x80 ? take_small_varints(out, capacity, &run) : 0;
    size_t rest = varints_by_blocks(out + count, capacity - count, run, find_ends_avx2, join_words_avx2);
    return rest == SIZE_MAX ? SIZE_MAX : count + rest;
}

TARGET_AVX2 static void join_runs_avx2(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends,
                                       int64_t start)
{
    join_runs_by_blocks(out, runs, count, ends, start, find_ends_avx2);
}

/* The varints of one block: its bytes without their top bits, and where in it each varint starts and ends. */
struct block {
    __m512i groups, starts, ends;
};

TARGET_AVX512 static inline __m512i byte_numbers(void)
{
    const int64_t step = 0x0808080808080808, first = 0x0706050403020100;
    return _mm512_setr_epi64(first, first + step, first + 2 * step, first + 3 * step, first + 4 * step,
                             first + 5 * step, first + 6 * step, first + 7 * step);
}

/* Each byte of the result gets byte `place` of varint `number`, or 0 past that varint's end. */
TARGET_AVX512 static inline __m512i pick_groups(const struct block *block, __m512i number, __m512i place)
{
    __m512i at = _mm512_add_epi8(_mm512_permutexvar_epi8(number, block->starts), place);
    __mmask64 is_inside = _mm512_cmple_epu8_mask(at, _mm512_permutexvar_epi8(number, block->ends));
    return _mm512_maskz_permutexvar_epi8(is_inside, at, block->groups);
}

/* Joins each four groups into 28 bits. */
TARGET_AVX512 static inline __m512i join_quads(__m512i groups)
{
    __m512i pairs = _mm512_maddubs_epi16(_mm512_set1_epi16((short)0x8001), groups);
    return _mm512_madd_epi16(pairs, _mm512_set1_epi32(0x40000001));
}

/* Eight varints at a time. */
TARGET_AVX512 static inline void decode_block(int64_t *out, const struct block *block, size_t count, bool has_long_ones)
{
    const __m512i place = byte_numbers() & _mm512_set1_epi8(7);
    __m512i number = _mm512_srli_epi64(byte_numbers(), 3) & _mm512_set1_epi8(7);
    uint64_t left = _bzhi_u64(UINT64_MAX, count);
    for (; left; left >>= 8, out += 8, number = _mm512_add_epi8(number, _mm512_set1_epi8(8))) {
        __m512i quads = join_quads(pick_groups(block, number, place));
        __m512i low_bits = _mm512_set1_epi64(0xfffffff);
        __m512i values = (quads & low_bits) | _mm512_andnot_si512(low_bits, _mm512_srli_epi64(quads, 4));
        if (has_long_ones) {
            __m512i rest = join_quads(pick_groups(block, number, _mm512_add_epi8(place, _mm512_set1_epi8(8))));
            values |= _mm512_slli_epi64(rest, 56);
        }
        _mm512_mask_storeu_epi64(out, (__mmask8)left, values);
    }
}

TARGET_AVX512 static size_t varints_avx512(int64_t *out, size_t capacity, struct bytes run)
{
    size_t count = 0;
    for (size_t at = 0; at < run.size;) {
        __m512i bytes = _mm512_loadu_si512(run.data + at);
        uint64_t ends = varint_keep(~_mm512_movepi8_mask(bytes), run.size - at);
        size_t found = (size_t)__builtin_popcountll(ends);
        if (unlikely(!ends || found > capacity - count))
            return SIZE_MAX;
        struct block block = {.groups = bytes & _mm512_set1_epi8(0x7f),
                              .starts = _mm512_maskz_compress_epi8(ends << 1 | 1, byte_numbers()),
                              .ends = _mm512_maskz_compress_epi8(ends, byte_numbers())};
        uint64_t long_ones = varint_long_ones(ends);
        if (likely(!long_ones))
            decode_block(out + count, &block, found, false);
        else if (!varint_is_too_long(long_ones))
            decode_block(out + count, &block, found, true);
        else
            return SIZE_MAX;
        count += found;
        at += varint_used(ends);
    }
    return count;
}

void x86_init_varint(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        make_small_shuffles();
        kernels->varints = varints_avx2;
        kernels->join_runs = join_runs_avx2;
    }
    if (level >= CPU_AVX512)
        kernels->varints = varints_avx512;
}
