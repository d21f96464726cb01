/* Which kernels this CPU can run. No other module asks the CPU what it is. Safe on any thread. */
#pragma once

/* Each level includes those before it. */
enum cpu_level {
    CPU_PLAIN,
#if defined(__x86_64__)
    CPU_AVX2,   /* with BMI1, BMI2, F16C, PCLMUL and SSE4.2 */
    CPU_AVX512, /* F, BW, DQ, VL, VBMI, VBMI2 and VPCLMULQDQ: Ice Lake, Zen 4 and later */
#elif defined(__aarch64__)
    CPU_NEON, /* with the CRC instruction */
#endif
    CPU_LEVEL_COUNT,
};

/* The best level that the CPU has. */
enum cpu_level cpu_best_level(void);

/* The best level, or the one that $TFRD_CPU names if that is lower. */
enum cpu_level cpu_level(void);

const char *cpu_level_name(enum cpu_level level);
