/* Worker threads that run jobs and hand them back to a libuv loop. Threads start when there is work for them.
 *
 * Jobs wait in queues, one for each party that must not hold up the others. A free worker serves the queue that has
 * had the least time, and no queue has more workers than its width. Every function belongs to the loop; the submitter
 * bounds its own jobs. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "base/list.h"

struct job {
    struct list link;
    void (*run)(struct job *job);  /* on a worker */
    void (*done)(struct job *job); /* on the loop */
    bool can_wait; /* its return need not wake the loop while its queue has more than enough jobs left */
    struct queue *queue;
    struct job *finished_before;
};

/* It must outlive its jobs, and needs no deinit. */
struct queue {
    struct pool *pool;
    size_t pending;    /* submitted and not yet done */
    uint64_t finished; /* ever */

    /* The pool's lock guards the rest. */
    struct list link; /* among the pool's ready queues, if a worker could take one of its jobs */
    struct list jobs;
    size_t queued;
    unsigned running, width;
    uint64_t spent_ns; /* with a guess for the jobs that are running */
    uint64_t last_job_ns;
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    uint64_t job_start_ns;         /* or 0; the pool's lock guards it */
    uint64_t cpu_ns, cpu_moved_ns; /* its CPU time as last seen in a long job, and when that was new */
};

struct pool {
    const char *name;
    unsigned threads, most_threads, started;
    unsigned capacity; /* of `workers` */
    struct worker *workers;
    struct queue common; /* for jobs that belong to no party */
    size_t pending;
    atomic_uint_least64_t busy_ns; /* spent in jobs */
    struct job *_Atomic finished;  /* a stack */
    atomic_bool is_loop_woken;
    int wakeup_fd; /* an eventfd: with uv_async, the loop spins while a sender that it has preempted is off the CPU */
    uv_poll_t wakeup;
    uv_timer_t long_job_timer;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    struct list ready_queues;
    size_t ready_jobs; /* that their queues' widths would let run now */
    unsigned running, most_running, sleeping;
    uint64_t least_spent_ns; /* of the queue that was last served; it never falls */
    bool is_closing;
};

/* Runs `threads` jobs at a time. One that has run for long stops counting, up to `most_threads` in all, so that a huge
 * record takes no worker from other queues. If `most_threads` is the larger, jobs that sleep for long, as on a page
 * that never comes, do not count against it either.
 *
 * Starts the first thread, so that a job can always run. Returns 0 or an errno value. */
int pool_init(struct pool *pool, uv_loop_t *loop, const char *name, unsigned threads, unsigned most_threads);

/* Needs that no job is pending. The loop must run once more before `pool` is freed. */
void pool_deinit(struct pool *pool);

void queue_init(struct queue *queue, struct pool *pool, unsigned width);
void queue_set_width(struct queue *queue, unsigned width);
void queue_submit(struct queue *queue, struct job *job);
