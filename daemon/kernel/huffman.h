/* The body of the kernel `huffman_blocks`, which each CPU level compiles with its own instructions. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

#define HUFFMAN_INLINE static ALWAYS_INLINE

/* The place in a block of each coefficient in stored order. All beyond the block share its last place. */
extern const uint8_t huffman_places[3 * HUFFMAN_BLOCK_SIZE];

/* Leaves at least 56 bits, with no branch. */
HUFFMAN_INLINE void huffman_refill(struct huffman_reader *reader)
{
    reader->bits |= __builtin_bswap64(load64(reader->next)) >> reader->count;
    reader->next += (63 - reader->count) / 8;
    reader->count |= 56;
}

HUFFMAN_INLINE void huffman_drop(struct huffman_reader *reader, unsigned count)
{
    reader->bits <<= count;
    reader->count -= count;
}

/* Returns -1 if the bits are no code. */
HUFFMAN_INLINE int huffman_read_symbol(struct huffman_reader *reader, const struct huffman_code *code)
{
    struct huffman_short found = code->shorts[reader->bits >> (64 - HUFFMAN_SHORT_BITS)];
    if (likely(found.length)) {
        huffman_drop(reader, found.length);
        return found.symbol;
    }
    for (unsigned length = HUFFMAN_SHORT_BITS + 1; length <= HUFFMAN_LONGEST_CODE; length++) {
        int32_t number = (int32_t)(reader->bits >> (64 - length));
        if (number < code->end[length]) {
            huffman_drop(reader, length);
            return code->symbols[(uint8_t)(number + code->offset[length])];
        }
    }
    return -1;
}

/* A value whose first bit is 0 is negative, and is stored with its bits inverted. */
HUFFMAN_INLINE int32_t huffman_read_value(struct huffman_reader *reader, unsigned size)
{
    uint64_t negative = (uint64_t)((int64_t)~reader->bits >> 63);
    uint64_t magnitude = (reader->bits ^ negative) >> 1 >> (63 - size);
    huffman_drop(reader, size);
    return (int32_t)((magnitude ^ negative) - negative);
}

/* Returns how far the coefficient lies from the last, or 0 if the bits are no code. */
HUFFMAN_INLINE size_t huffman_read_slowly(struct huffman_reader *reader, const struct huffman_code *code,
                                          int16_t *value)
{
    int symbol = huffman_read_symbol(reader, code);
    if (symbol < 0)
        return 0;
    unsigned zeros = (unsigned)symbol >> 4, size = (unsigned)symbol & 15;
    *value = (int16_t)huffman_read_value(reader, size);
    return size == 0 && zeros < 15 ? HUFFMAN_BLOCK_SIZE : zeros + 1;
}

/* Each look-up comes before its refill, so that it need not wait for it: no step takes more than 31 of the 56 bits. */
HUFFMAN_INLINE bool huffman_read_block(struct huffman_reader *reader, const struct huffman_block *block, int16_t *out)
{
    enum { LAST = HUFFMAN_BLOCK_SIZE - 1 };
    huffman_refill(reader);
    int size = huffman_read_symbol(reader, block->dc);
    if (unlikely(size < 0))
        return false;
    *block->last_dc += (uint32_t)huffman_read_value(reader, (unsigned)size & 15);
    out[0] = (int16_t)*block->last_dc;

    const struct huffman_step *steps = block->steps;
    for (size_t at = 0; at < LAST;) {
        const struct huffman_step *step = &steps[reader->bits >> (64 - HUFFMAN_STEP_BITS)];
        huffman_refill(reader);
        if (likely(at + step->first_distance < LAST)) {
            unsigned bits = step->bits;
            int16_t second = (int16_t)(step->second_bias + (reader->bits >> (-bits & 63)));
            size_t first_at = at + step->first_distance;
            at += step->second_distance;
            out[huffman_places[first_at]] = step->first_value;
            out[huffman_places[at]] = second;
            huffman_drop(reader, bits);
            continue;
        }
        int16_t value;
        size_t distance = huffman_read_slowly(reader, block->ac, &value);
        if (distance == 0)
            return false;
        at += distance;
        out[huffman_places[at]] = value;
    }
    return true;
}

HUFFMAN_INLINE bool huffman_read_blocks(struct huffman_reader *shared, const struct huffman_block *blocks, size_t count,
                                        int16_t *const *out)
{
    struct huffman_reader reader = *shared; /* a copy, which stays in registers */
    for (size_t i = 0; i < count; i++) {
        if (!huffman_read_block(&reader, &blocks[i], out[i]))
            return false;
    }
    *shared = reader;
    return true;
}
