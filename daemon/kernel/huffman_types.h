/* What the kernel for JPEG's Huffman codes works on.
 *
 * A coefficient is a code, which gives the zeros before it and its size, and then its value in that many bits. One
 * look-up of the next HUFFMAN_STEP_BITS usually decodes two coefficients, values and all. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HUFFMAN_STEP_BITS = 10, HUFFMAN_SHORT_BITS = 8, HUFFMAN_LONGEST_CODE = 16, HUFFMAN_BLOCK_SIZE = 64 };

/* A reader may go this far past the end of its bytes, for each block, before that can be noticed. */
enum { HUFFMAN_BLOCK_SLACK = 320 };

/* Decodes one symbol at a time. */
struct huffman_code {
    struct huffman_short {
        uint8_t length; /* 0 for a code that is longer than HUFFMAN_SHORT_BITS */
        uint8_t symbol;
    } shorts[1 << HUFFMAN_SHORT_BITS];

    /* By length: the first number that is no longer a code, and what to add to a code for its place in `symbols`. */
    int32_t end[HUFFMAN_LONGEST_CODE + 1], offset[HUFFMAN_LONGEST_CODE + 1];
    uint8_t symbols[256];
};

/* Two coefficients, each at some distance from the last one written. If there is only one, the first is a zero in the
 * next place. The end of a block is a zero beyond it. A first distance beyond the block stands for "decode slowly". */
struct huffman_step {
    uint8_t bits; /* of both; the second value may reach past the look-up, but its sign does not */
    uint8_t first_distance, second_distance;
    _Alignas(4) int16_t first_value;
    uint16_t second_bias; /* the second value is this plus the step's bits, modulo 2^16 */
};

/* The bits are held from the top down. `next` is the first byte of which not all are counted. */
struct huffman_reader {
    const uint8_t *next;
    uint64_t bits;
    unsigned count;
};

/* One of the blocks that follow each other in a JPEG, over and over. */
struct huffman_block {
    const struct huffman_code *dc, *ac;
    const struct huffman_step *steps; /* of `ac` */
    uint32_t *last_dc;                /* its component's */
};
