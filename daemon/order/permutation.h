/* A keyed permutation of 0..count-1 that is computed, not stored, so that a window of any size costs nothing to
 * shuffle and any part of it can be had at once. Small ones are drawn by Fisher and Yates; large ones are a Feistel
 * network. Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel/kernel.h"

#define PERMUTATION_BATCH KERNEL_FEISTEL_BATCH

struct permutation {
    uint64_t count;
    uint16_t *table;               /* of a small one */
    struct kernel_feistel network; /* of a large one */
};

/* `count` is from 1 to 2^56. Fails only for want of memory. */
bool permutation_init(struct permutation *permutation, uint64_t count, uint64_t key);
void permutation_deinit(struct permutation *permutation);

/* Writes the images of first..first+count-1; at most PERMUTATION_BATCH of them. */
void permutation_map(const struct permutation *permutation, uint64_t first, size_t count, uint64_t *out);

/* Replaces at most PERMUTATION_BATCH numbers by their images. */
void permutation_apply(const struct permutation *permutation, uint64_t *numbers, size_t count);

/* The same for a permutation of `size` numbers that is made on the spot. It is another than permutation_init gives, and
 * serves the parts of a mix, which may start a new one every few rows. */
void permute_by_key(uint64_t size, uint64_t key, uint64_t *numbers, size_t count);
