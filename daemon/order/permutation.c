#include "order/permutation.h"

#include <assert.h>
#include <stdlib.h>

#include "base/macro.h"
#include "base/random.h"

#define LARGEST_TABLE 4096
#define LARGEST_TABLE_ON_THE_SPOT 64

static unsigned floor_log2(uint64_t value)
{
    return 63 - (unsigned)__builtin_clzll(value);
}

/* Fisher and Yates, inside out. */
static void draw_table(uint16_t *table, uint64_t size, uint64_t key)
{
    struct random random = {key};
    for (uint64_t i = 0; i < size; i++) {
        uint64_t j = random_below(&random, i + 1);
        table[i] = table[j];
        table[j] = (uint16_t)i;
    }
}

static void look_up(const uint16_t *table, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        numbers[i] = table[numbers[i]];
}

static void draw_network(struct kernel_feistel *network, uint64_t size, uint64_t key)
{
    struct random random = {key};
    network->low_bits = floor_log2(size) / 2;
    network->high_count = (uint32_t)(((size - 1) >> network->low_bits) + 1);
    for (size_t i = 0; i < KERNEL_FEISTEL_ROUNDS; i++)
        network->keys[i] = (uint32_t)random_next(&random);
}

static void run_network(const struct kernel_feistel *network, uint64_t size, uint64_t *numbers, size_t count)
{
    assert(count <= PERMUTATION_BATCH);
    const struct kernels *kernels = kernels_best();
    kernels->feistel(network, numbers, count);

    /* The network permutes a few numbers more than `size`. Following their cycles leads back inside. */
    for (size_t i = 0; i < count; i++) {
        while (unlikely(numbers[i] >= size))
            kernels->feistel(network, &numbers[i], 1);
    }
}

bool permutation_init(struct permutation *permutation, uint64_t count, uint64_t key)
{
    assert(count > 0 && count <= UINT64_C(1) << 56);
    *permutation = (struct permutation){.count = count};
    if (count > LARGEST_TABLE) {
        draw_network(&permutation->network, count, key);
        return true;
    }
    permutation->table = calloc(count, sizeof *permutation->table);
    if (!permutation->table)
        return false;
    draw_table(permutation->table, count, key);
    return true;
}

void permutation_deinit(struct permutation *permutation)
{
    free(permutation->table);
    permutation->table = NULL;
}

void permutation_apply(const struct permutation *permutation, uint64_t *numbers, size_t count)
{
    if (permutation->table)
        look_up(permutation->table, numbers, count);
    else
        run_network(&permutation->network, permutation->count, numbers, count);
}

void permutation_map(const struct permutation *permutation, uint64_t first, size_t count, uint64_t *out)
{
    assert(first + count <= permutation->count);
    for (size_t i = 0; i < count; i++)
        out[i] = first + i;
    permutation_apply(permutation, out, count);
}

void permute_by_key(uint64_t size, uint64_t key, uint64_t *numbers, size_t count)
{
    if (size <= LARGEST_TABLE_ON_THE_SPOT) {
        uint16_t table[LARGEST_TABLE_ON_THE_SPOT] = {0};
        draw_table(table, size, key);
        look_up(table, numbers, count);
        return;
    }
    struct kernel_feistel network;
    draw_network(&network, size, key);
    run_network(&network, size, numbers, count);
}
