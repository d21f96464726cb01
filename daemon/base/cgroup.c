#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macro.h"

#define NO_LIMIT UINT64_MAX

/* Gives the limit that the group in `folder` sets. */
typedef uint64_t limit_reader(const char *folder);

/* Reads "LIMIT", or "QUOTA PERIOD" as their ratio. Anything else, such as "max" or "-1", is no limit. */
static uint64_t read_limit(const char *folder, const char *name)
{
    char path[3 * PATH_MAX], line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return NO_LIMIT;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    long long limit = rest ? strtoll(line, &rest, 10) : 0;
    if (limit <= 0)
        return NO_LIMIT;
    uint64_t period = strtoull(rest, NULL, 10);
    return period ? divide_up((uint64_t)limit, period) : (uint64_t)limit;
}

static uint64_t v2_memory(const char *folder)
{
    return read_limit(folder, "memory.max");
}

static uint64_t v1_memory(const char *folder)
{
    return read_limit(folder, "memory.limit_in_bytes");
}

static uint64_t v2_cores(const char *folder)
{
    return read_limit(folder, "cpu.max");
}

static uint64_t v1_cores(const char *folder)
{
    uint64_t quota = read_limit(folder, "cpu.cfs_quota_us"), period = read_limit(folder, "cpu.cfs_period_us");
    return quota == NO_LIMIT || period == NO_LIMIT ? NO_LIMIT : divide_up(quota, period);
}

static bool lists(const char *controllers, const char *wanted)
{
    char all[PATH_MAX + 2], one[64];
    snprintf(all, sizeof all, ",%s,", controllers);
    snprintf(one, sizeof one, ",%s,", wanted);
    return strstr(all, one) != NULL;
}

/* Of the group and all above it. A container sees its own group at the mount, under a path that exists only outside. */
static uint64_t tightest_above(const char *mount, char *group, limit_reader *read_one)
{
    uint64_t least = NO_LIMIT;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char folder[2 * PATH_MAX];
        *end = '\0';
        snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", mount, group);
        uint64_t limit = read_one(folder);
        least = MIN(least, limit);
    }
    return least;
}

/* Each line of /proc/self/cgroup is "NUMBER:CONTROLLERS:GROUP". Version 2 lists no controller. Version 1 mounts a
 * hierarchy under its list of controllers, or under each one's name, or both. */
static uint64_t tightest(const char *controller, limit_reader *read_one)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return NO_LIMIT;
    uint64_t least = NO_LIMIT;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!group || !lists(controllers, controller))
            continue;
        char copy[PATH_MAX];
        snprintf(copy, sizeof copy, "%s", group);
        uint64_t by_list = tightest_above(controllers, group, read_one);
        uint64_t by_name = tightest_above(controller, copy, read_one);
        least = MIN(by_list, by_name);
    }
    fclose(file);
    return least;
}

uint64_t cgroup_memory(void)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t v2 = tightest("", v2_memory), v1 = tightest("memory", v1_memory);
    return MIN(machine, MIN(v1, v2));
}

uint64_t cgroup_cores(void)
{
    uint64_t v2 = tightest("", v2_cores), v1 = tightest("cpu", v1_cores);
    return MIN(v1, v2);
}
