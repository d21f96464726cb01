/* Varints a block of 64 bytes at a time, written once for the CPU levels that can gather the top bits of a block into a
 * mask. Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

#define VARINT_BLOCK 64

/* memcpy would move a block in narrower pieces. */
typedef uint8_t varint_half_block __attribute__((vector_size(VARINT_BLOCK / 2), aligned(1), may_alias));

/* A bit for each of 64 bytes that ends a varint. */
typedef uint64_t varint_find_ends(const uint8_t *block);

/* Joins the 7-bit groups of `count` varints of up to eight bytes, each alone in a word. */
typedef void varint_join_words(int64_t *out, const uint64_t *words, size_t count);

/* Keeps the bits of the first `size` bytes of a block. */
static ALWAYS_INLINE uint64_t varint_keep(uint64_t bits, size_t size)
{
    return size >= VARINT_BLOCK ? bits : bits & ((UINT64_C(1) << size) - 1);
}

/* The bytes up to the last end, of which there is one. */
static ALWAYS_INLINE size_t varint_used(uint64_t ends)
{
    return VARINT_BLOCK - (size_t)__builtin_clzll(ends);
}

/* A bit for each byte that starts eight in a row which end no varint. */
static ALWAYS_INLINE uint64_t varint_long_ones(uint64_t ends)
{
    uint64_t more = varint_keep(~ends, varint_used(ends));
    more &= more >> 1;
    more &= more >> 2;
    return more & more >> 4;
}

/* Of that mask: whether a varint has more than ten bytes. */
static ALWAYS_INLINE bool varint_is_too_long(uint64_t long_ones)
{
    return long_ones & long_ones >> 2;
}

static ALWAYS_INLINE uint64_t varint_join_word(uint64_t word)
{
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

static ALWAYS_INLINE void varint_cut_words(uint64_t *words, const uint8_t *block, uint64_t ends)
{
    for (size_t start = 0; ends; ends &= ends - 1) {
        size_t next = (size_t)__builtin_ctzll(ends) + 1;
        *words++ = load64(block + start) & UINT64_MAX >> (-8 * (next - start) & 63);
        start = next;
    }
}

/* For a block with varints of nine or ten bytes, such as negative numbers and hashes. */
static ALWAYS_INLINE void varint_decode_long(int64_t *out, const uint8_t *block, uint64_t ends)
{
    for (size_t start = 0; ends; ends &= ends - 1) {
        size_t size = (size_t)__builtin_ctzll(ends) + 1 - start;
        uint64_t low = load64(block + start) & UINT64_MAX >> (64 - 8 * MIN(size, 8));
        uint64_t ninth = block[start + 8] & (size > 8 ? 0x7f : 0);
        uint64_t tenth = block[start + 9] & (size > 9);
        *out++ = (int64_t)(varint_join_word(low) | ninth << 56 | tenth << 63);
        start += size;
    }
}

/* The kernel `varints`. It has no branch on the length of a single varint. */
static ALWAYS_INLINE size_t varints_by_blocks(int64_t *out, size_t capacity, struct bytes run,
                                              varint_find_ends *find_ends, varint_join_words *join_words)
{
    enum { TILE = 256 };
    uint64_t words[TILE + VARINT_BLOCK];
    size_t count = 0, waiting = 0; /* the last `waiting` of the `count` are still words */
    for (size_t at = 0; at < run.size;) {
        uint64_t ends = varint_keep(find_ends(run.data + at), run.size - at);
        size_t found = (size_t)__builtin_popcountll(ends);
        if (unlikely(!ends || found > capacity - count))
            return SIZE_MAX;
        uint64_t long_ones = varint_long_ones(ends);
        if (long_ones || waiting >= TILE) {
            join_words(out + count - waiting, words, waiting);
            waiting = 0;
        }
        if (varint_is_too_long(long_ones))
            return SIZE_MAX;
        if (long_ones) {
            varint_decode_long(out + count, run.data + at, ends);
        } else {
            varint_cut_words(words + waiting, run.data + at, ends);
            waiting += found;
        }
        count += found;
        at += varint_used(ends);
    }
    join_words(out + count - waiting, words, waiting);
    return count;
}

/* The kernel `join_runs`. */
static ALWAYS_INLINE void join_runs_by_blocks(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends,
                                              int64_t start, varint_find_ends *find_ends)
{
    for (size_t i = 0; i < count; i++) {
        struct bytes run = runs[i];
        for (size_t at = 0; at < run.size; at += VARINT_BLOCK) {
            const varint_half_block *halves = (const varint_half_block *)(run.data + at);
            varint_half_block low = halves[0], high = halves[1];
            start += __builtin_popcountll(varint_keep(find_ends(run.data + at), run.size - at));
            *(varint_half_block *)(out + at) = low;
            *(varint_half_block *)(out + at + sizeof low) = high;
        }
        out += run.size;
        ends[i] = start;
    }
}
