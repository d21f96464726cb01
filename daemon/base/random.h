/* Keyed random numbers (SplitMix64). Saved states rely on every bit of these: a change needs a new ORDER_VERSION. */
#pragma once

#include <stdint.h>

#define RANDOM_STEP UINT64_C(0x9e3779b97f4a7c15)

struct random {
    uint64_t state;
};

static inline uint64_t random_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

/* A key that is unrelated to `key`, and to the one for any other `word`. */
static inline uint64_t random_derive(uint64_t key, uint64_t word)
{
    return random_mix(random_mix(key + RANDOM_STEP) ^ word);
}

static inline uint64_t random_next(struct random *random)
{
    return random_mix(random->state += RANDOM_STEP);
}

/* In [0, bound), with a bias of at most bound / 2^64. */
static inline uint64_t random_below(struct random *random, uint64_t bound)
{
    return (uint64_t)(((unsigned __int128)random_next(random) * bound) >> 64);
}

/* In [0, 1). */
static inline double random_unit(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}
