#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macro.h"

/* Reads "LIMIT" or "QUOTA PERIOD". Anything else, such as "max", is no limit. */
static uint64_t read_limit(const char *mount, const char *group, const char *name)
{
    char path[2 * PATH_MAX], line[64];
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    uint64_t limit = rest ? strtoull(line, &rest, 10) : 0;
    if (limit == 0)
        return UINT64_MAX;
    uint64_t period = strtoull(rest, NULL, 10);
    return period ? divide_up(limit, period) : limit;
}

/* `marker` is what stands before the group's path in /proc/self/cgroup. */
static uint64_t tightest(const char *marker, const char *mount, const char *name)
{
    char line[PATH_MAX], *group = NULL;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return UINT64_MAX;
    while (!group && fgets(line, sizeof line, file))
        group = strstr(line, marker);
    fclose(file);
    if (!group)
        return UINT64_MAX;

    group += strlen(marker);
    uint64_t least = UINT64_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        uint64_t limit = read_limit(mount, group, name);
        least = MIN(least, limit);
    }
    return least;
}

uint64_t cgroup_memory(void)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t v2 = tightest("0::", "/sys/fs/cgroup", "memory.max");
    uint64_t v1 = tightest(":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes");
    return MIN(machine, MIN(v1, v2));
}

uint64_t cgroup_cores(void)
{
    return tightest("0::", "/sys/fs/cgroup", "cpu.max");
}
