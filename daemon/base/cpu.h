/* Which kernels this CPU can run. Safe on any thread. */
#pragma once

enum cpu_level {
    CPU_PLAIN,
    CPU_AVX2, /* with BMI1, BMI2, F16C, PCLMUL and SSE4.2, which every such CPU has */
};

/* Marks a function that may be called only at CPU_AVX2. Such code stands inside `#ifdef __x86_64__`. */
#define TARGET_AVX2 __attribute__((target("avx2,bmi,bmi2,f16c,pclmul,popcnt,sse4.2")))

/* The best level, or CPU_PLAIN when the environment has TFRD_CPU=plain. */
enum cpu_level cpu_level(void);

/* The cores that this process may use, by its affinity and its cgroup's quota. */
unsigned cpu_count(void);
