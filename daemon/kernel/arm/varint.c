#include "kernel/arm/arm.h"
#include "kernel/varint_blocks.h"

static inline uint8x16_t weigh_ends(const uint8_t *bytes)
{
    const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    return vcgezq_s8(vld1q_s8((const int8_t *)bytes)) & weights;
}

/* Sums of neighbours, three times over, gather each eight weights into a byte. */
static inline uint64_t find_ends(const uint8_t *block)
{
    uint8x16_t low = vpaddq_u8(weigh_ends(block), weigh_ends(block + 16));
    uint8x16_t high = vpaddq_u8(weigh_ends(block + 32), weigh_ends(block + 48));
    uint8x16_t all = vpaddq_u8(low, high);
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(all, all)), 0);
}

/* In lanes of 16, 32 and 64 bits in turn, the upper half moves down to sit on the groups of the lower. */
static inline void join_words(int64_t *out, const uint64_t *words, size_t count)
{
    size_t i = 0;
    for (; i + 2 <= count; i += 2) {
        uint16x8_t groups = vreinterpretq_u16_u64(vld1q_u64(words + i)) & vdupq_n_u16(0x7f7f);
        uint32x4_t pairs = vreinterpretq_u32_u16(vsliq_n_u16(groups, vshrq_n_u16(groups, 8), 7));
        uint64x2_t quads = vreinterpretq_u64_u32(vsliq_n_u32(pairs, vshrq_n_u32(pairs, 16), 14));
        vst1q_u64((uint64_t *)out + i, vsliq_n_u64(quads, vshrq_n_u64(quads, 32), 28));
    }
    if (i < count)
        out[i] = (int64_t)varint_join_word(words[i]);
}

static size_t varints(int64_t *out, size_t capacity, struct bytes run)
{
    return varints_by_blocks(out, capacity, run, find_ends, join_words);
}

static void join_runs(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends, int64_t start)
{
    join_runs_by_blocks(out, runs, count, ends, start, find_ends);
}

void arm_init_varint(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_NEON) {
        kernels->varints = varints;
        kernels->join_runs = join_runs;
    }
}
