#include "base/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/macro.h"

static enum cpu_level level = CPU_PLAIN;

static void detect(void)
{
    const char *forced = getenv("TFRD_CPU");
    if (forced && strcmp(forced, "plain") == 0)
        return;
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("pclmul"))
        level = CPU_AVX2;
#endif
}

enum cpu_level cpu_level(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, detect);
    return level;
}

unsigned cpu_count(void)
{
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_cores();
    return (unsigned)MIN((uint64_t)MAX(cores, 1), quota);
}
