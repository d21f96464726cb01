/* What this process has asked of object stores, for the status. Safe on any thread. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct traffic {
    atomic_uint_least64_t requests, retries;
    atomic_uint_least64_t bytes_fetched, bytes_from_disk_cache;
};

extern struct traffic traffic;

/* Grows while any request is made, tried again or answered. */
static inline uint64_t traffic_signs_of_life(void)
{
    return traffic.requests + traffic.retries + traffic.bytes_fetched;
}
