/* How many cores there are to work with. Safe on any thread. */
#pragma once

/* The cores that this process may use, by its affinity and its cgroup's quota. */
unsigned cpu_count(void);
