/* The job that checks whether some shards of one device or host are still the files they were. A mapping or a cached
 * block goes on showing a file that has been replaced, so only a look at the path can tell. */
#pragma once

#include "dataset/shard.h"

struct checked_shard {
    struct shard *shard;
    int64_t modified_ns;
};

struct check_job {
    struct job job;
    void *owner;
    struct shard *_Atomic *current; /* is set to each shard before it is looked at */
    int code;
    tfrd_error error;
    size_t count;
    struct checked_shard shards[];
};

/* NULL for want of memory. */
struct check_job *check_job_new(size_t capacity, void (*done)(struct job *job));
void check_job_add(struct check_job *check, struct shard *shard);

/* Also makes the cache forget the blocks of those that were written to. */
void check_job_free(struct check_job *check);
