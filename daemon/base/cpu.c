#include "base/cpu.h"

#include <sched.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/macro.h"

unsigned cpu_count(void)
{
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t quota = cgroup_cores();
    return (unsigned)MIN((uint64_t)MAX(cores, 1), quota);
}
