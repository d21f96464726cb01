/* The Feistel network, written once and compiled for each CPU level. Saved states rely on every bit of it: a change of
 * output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

/* Its high bits are well mixed. */
static inline uint32_t feistel_scramble(uint32_t x, uint32_t key)
{
    x = (x ^ key) * 0x9e3779b1u;
    return (x ^ x >> 15) * 0x85ebca6bu;
}

/* Each round is a loop over all the numbers, which the compiler turns into vector code. */
static ALWAYS_INLINE void feistel_run(const struct kernel_feistel *network, uint64_t *numbers, size_t count)
{
    uint32_t low[KERNEL_FEISTEL_BATCH], high[KERNEL_FEISTEL_BATCH], high_count = network->high_count;
    unsigned low_bits = network->low_bits, low_shift = 32 - low_bits;
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint32_t)numbers[i] & ((1u << low_bits) - 1);
        high[i] = (uint32_t)(numbers[i] >> low_bits);
    }
    for (size_t round = 0; round < KERNEL_FEISTEL_ROUNDS; round += 2) {
        uint32_t first_key = network->keys[round], second_key = network->keys[round + 1];
        for (size_t i = 0; i < count; i++) {
            uint32_t sum = high[i] + (uint32_t)((uint64_t)feistel_scramble(low[i], first_key) * high_count >> 32);
            high[i] = MIN(sum, sum - high_count);
            low[i] ^= feistel_scramble(high[i], second_key) >> low_shift;
        }
    }
    for (size_t i = 0; i < count; i++)
        numbers[i] = (uint64_t)high[i] << low_bits | low[i];
}
