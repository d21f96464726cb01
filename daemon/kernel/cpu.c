#include "kernel/cpu.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

static const char *const names[CPU_LEVEL_COUNT] = {
    [CPU_PLAIN] = "plain",
#if defined(__x86_64__)
    [CPU_AVX2] = "avx2",
    [CPU_AVX512] = "avx512",
#elif defined(__aarch64__)
    [CPU_NEON] = "neon",
#endif
};

enum cpu_level cpu_best_level(void)
{
#if defined(__x86_64__)
    __builtin_cpu_init();
    bool has_avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul");
    bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
                      __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("vpclmulqdq");
    if (has_avx2)
        return has_avx512 ? CPU_AVX512 : CPU_AVX2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_CRC32)
        return CPU_NEON;
#endif
    return CPU_PLAIN;
}

enum cpu_level cpu_level(void)
{
    enum cpu_level best = cpu_best_level();
    const char *forced = getenv("TFRD_CPU");
    for (enum cpu_level level = CPU_PLAIN; forced && level < best; level++) {
        if (strcmp(forced, names[level]) == 0)
            return level;
    }
    return best;
}

const char *cpu_level_name(enum cpu_level level)
{
    return names[level];
}
