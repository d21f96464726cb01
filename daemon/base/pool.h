/* Worker threads that run jobs in the order given, and hand them back to a libuv loop. Threads start when there is
 * work for them. Every function belongs to the loop; the submitter bounds its own jobs. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "base/list.h"

struct job {
    struct list link;
    void (*run)(struct job *job, void **local); /* on a worker, which keeps `*local` from job to job */
    void (*done)(struct job *job);              /* on the loop */
};

struct pool {
    const char *name;
    void (*free_local)(void *local);
    unsigned limit, started;
    pthread_t *threads;
    size_t pending;                /* submitted and not yet done */
    atomic_uint_least64_t busy_ns; /* spent in jobs */
    uv_async_t wakeup;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    struct list queued, finished;
    size_t queued_count;
    unsigned sleeping;
    bool is_closing;
};

/* Starts the first thread, so that a job can always run. Returns 0 or an errno value. `free_local` may be NULL. */
int pool_init(struct pool *pool, uv_loop_t *loop, const char *name, unsigned threads, void (*free_local)(void *));

/* Needs that no job is pending. The loop must run once more before `pool` is freed. */
void pool_deinit(struct pool *pool);

void pool_submit(struct pool *pool, struct job *job);
