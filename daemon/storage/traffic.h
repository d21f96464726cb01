/* What this process has asked of object stores, for the status. Safe on any thread. */
#pragma once

#include <stdatomic.h>

struct traffic {
    atomic_uint_least64_t requests, retries;
    atomic_uint_least64_t bytes_fetched, bytes_from_disk_cache;
};

extern struct traffic traffic;
