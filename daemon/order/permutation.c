#include "order/permutation.h"

#include <stdlib.h>

#include "base/cpu.h"
#include "base/macro.h"
#include "base/random.h"

#define LARGEST_TABLE 4096

static unsigned floor_log2(uint64_t value)
{
    return 63 - (unsigned)__builtin_clzll(value);
}

bool permutation_init(struct permutation *permutation, uint64_t count, uint64_t key)
{
    struct random random = {key};
    *permutation = (struct permutation){.count = count};
    if (count > LARGEST_TABLE) {
        permutation->low_bits = floor_log2(count) / 2;
        permutation->high_count = (uint32_t)(((count - 1) >> permutation->low_bits) + 1);
        for (size_t i = 0; i < PERMUTATION_ROUNDS; i++)
            permutation->keys[i] = (uint32_t)random_next(&random);
        return true;
    }
    uint16_t *table = permutation->table = calloc(count, sizeof *table);
    for (uint64_t i = 0; table && i < count; i++) {
        uint64_t j = random_below(&random, i + 1);
        table[i] = table[j];
        table[j] = (uint16_t)i;
    }
    return table;
}

void permutation_deinit(struct permutation *permutation)
{
    free(permutation->table);
    permutation->table = NULL;
}

/* Its high bits are well mixed. */
static inline uint32_t scramble(uint32_t x, uint32_t key)
{
    x = (x ^ key) * 0x9e3779b1u;
    return (x ^ x >> 15) * 0x85ebca6bu;
}

/* Each round is a loop over all the numbers, which the compiler turns into vector code. */
static inline __attribute__((always_inline)) void encipher(const struct permutation *permutation, uint64_t *numbers,
                                                           size_t count)
{
    uint32_t low[PERMUTATION_BATCH], high[PERMUTATION_BATCH], high_count = permutation->high_count;
    unsigned low_bits = permutation->low_bits, low_shift = 32 - low_bits;
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint32_t)numbers[i] & ((1u << low_bits) - 1);
        high[i] = (uint32_t)(numbers[i] >> low_bits);
    }
    for (size_t round = 0; round < PERMUTATION_ROUNDS; round += 2) {
        uint32_t first_key = permutation->keys[round], second_key = permutation->keys[round + 1];
        for (size_t i = 0; i < count; i++) {
            uint32_t sum = high[i] + (uint32_t)((uint64_t)scramble(low[i], first_key) * high_count >> 32);
            high[i] = MIN(sum, sum - high_count);
            low[i] ^= scramble(high[i], second_key) >> low_shift;
        }
    }
    for (size_t i = 0; i < count; i++)
        numbers[i] = (uint64_t)high[i] << low_bits | low[i];
}

static void encipher_plain(const struct permutation *permutation, uint64_t *numbers, size_t count)
{
    encipher(permutation, numbers, count);
}

#ifdef __x86_64__
TARGET_AVX2
#endif
static void encipher_wide(const struct permutation *permutation, uint64_t *numbers, size_t count)
{
    encipher(permutation, numbers, count);
}

void permutation_map(const struct permutation *permutation, uint64_t first, size_t count, uint64_t *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = permutation->table ? permutation->table[first + i] : first + i;
    if (permutation->table)
        return;
    (cpu_level() >= CPU_AVX2 ? encipher_wide : encipher_plain)(permutation, out, count);

    /* The network permutes a few numbers more than `count`. Following their cycles leads back inside. */
    for (size_t i = 0; i < count; i++) {
        while (unlikely(out[i] >= permutation->count))
            encipher_plain(permutation, &out[i], 1);
    }
}
