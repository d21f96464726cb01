/* The job that loads some blocks of one device or host, wherever the cache has placed them. */
#pragma once

#include "memory/block_cache.h"

#define LOAD_JOB_BLOCKS 64

struct load_job {
    struct job job;
    void *owner;
    struct index_request request;  /* its `file` is ignored */
    struct charge charge;          /* for what it works in */
    struct shard *_Atomic current; /* that it is reading, or will first */
    size_t most_blocks;            /* from load_job_blocks */
    uint64_t bytes;
    size_t count;
    struct block *blocks[LOAD_JOB_BLOCKS];
    enum block_state outcomes[LOAD_JOB_BLOCKS]; /* BLOCK_EMPTY for those that it did not get to */
};

/* What a job that loads this block works in. */
uint64_t load_job_memory(const struct block *block);

/* The most blocks that a job should take, which starts with this one of a set of `count`. */
size_t load_job_blocks(const struct block *block, size_t count);

/* Takes a reference to an empty block and makes it BLOCK_LOADING, unless the job is full or the block is of another
 * kind than its first. */
bool load_job_add(struct load_job *load, struct block *block);

/* A job's `run`. */
void load_job_run(struct job *job);

/* Back on the loop: gives each block its outcome, and lets go of it. */
void load_job_finish(struct load_job *load);
