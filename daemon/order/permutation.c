#include "order/permutation.h"

#include <stdlib.h>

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
        permutation->network.low_bits = floor_log2(count) / 2;
        permutation->network.high_count = (uint32_t)(((count - 1) >> permutation->network.low_bits) + 1);
        for (size_t i = 0; i < KERNEL_FEISTEL_ROUNDS; i++)
            permutation->network.keys[i] = (uint32_t)random_next(&random);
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

void permutation_map(const struct permutation *permutation, uint64_t first, size_t count, uint64_t *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = permutation->table ? permutation->table[first + i] : first + i;
    if (permutation->table)
        return;
    kernels_best()->feistel(&permutation->network, out, count);

    /* The network permutes a few numbers more than `count`. Following their cycles leads back inside. */
    for (size_t i = 0; i < count; i++) {
        while (unlikely(out[i] >= permutation->count))
            kernels_best()->feistel(&permutation->network, &out[i], 1);
    }
}
