#include "kernel/x86/x86.h"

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
            is_easy = ends && !stretch;
            if (!is_easy)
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
    size_t rest = plain_varints(out + count, capacity - count, (struct bytes){run.data + at, run.size - at});
    return rest == SIZE_MAX ? rest : count + rest;
}

void x86_init_varint(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2) {
        kernels->varints = varints;
    }
}
