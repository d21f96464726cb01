/* The memory that scans work in. A scan cannot know the size of a record before it meets it, so it asks from its own
 * thread, and waits there. The oldest scan of each device never waits, so that they cannot all wait for each other; the
 * rest share a part of whatever is free. */
#pragma once

#include "base/memory.h"

struct scan_memory {
    struct memory *memory;
    uv_async_t wants_room; /* only the loop can make it */

    pthread_mutex_t lock; /* guards the rest, and the grants */
    pthread_cond_t has_changed;
    struct list grants; /* the oldest first */
    uint64_t granted, wanted;
};

struct scan_grant {
    struct list link;
    struct scan_memory *scans;
    uint64_t device;
    const atomic_bool *cancel;
    struct charge charge;
};

/* These two belong to the loop. */
void scan_memory_init(struct scan_memory *scans, struct memory *memory);
void scan_memory_deinit(struct scan_memory *scans);

void scan_grant_init(struct scan_grant *grant, struct scan_memory *scans, uint64_t device, const atomic_bool *cancel);
void scan_grant_deinit(struct scan_grant *grant);

/* Fails if the scan is cancelled, or would by itself pass the daemon's limit. */
bool scan_grant_reserve(struct scan_grant *grant, uint64_t bytes);
