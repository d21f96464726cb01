/* The limits that this process's control groups put on it. Reads files, so not for the loop once it runs. */
#pragma once

#include <stdint.h>

/* The machine's memory in bytes, or the tightest limit of a group above this process. */
uint64_t cgroup_memory(void);

/* The tightest CPU quota in cores, rounded up, or UINT64_MAX. */
uint64_t cgroup_cores(void);
