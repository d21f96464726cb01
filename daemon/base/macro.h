/* Small helpers that C lacks. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX, which evaluate an argument twice: give them nothing that another thread changes */

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)

#define CACHE_LINE 64
#define HUGE_PAGE (2 * MiB)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* Like MIN and MAX, this evaluates an argument twice. */
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

static inline uint64_t divide_up(uint64_t value, uint64_t by)
{
    return value / by + (value % by != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t step)
{
    return divide_up(value, step) * step;
}

/* A fuzzer could never guess a checksum or a file's times, so its build leaves those checks out. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define IS_FUZZING 1
#else
#define IS_FUZZING 0
#endif
