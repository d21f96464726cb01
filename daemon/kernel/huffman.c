#include "kernel/huffman.h"

#include "kernel/plain.h"

/* Along the diagonals, up and down in turn. */
const uint8_t huffman_places[3 * HUFFMAN_BLOCK_SIZE] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18,
    11, 4,  5,  12, 19, 26, 33, 40, 48, 41, 34, 27, 20,
    13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43,
    36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45,
    38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63, [HUFFMAN_BLOCK_SIZE... 3 * HUFFMAN_BLOCK_SIZE - 1] = 63,
};

bool plain_huffman_blocks(struct huffman_reader *reader, const struct huffman_block *blocks, size_t count,
                          int16_t *const *out)
{
    return huffman_read_blocks(reader, blocks, count, out);
}
