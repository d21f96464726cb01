/* Worker threads that run jobs and hand them back to a libuv loop. Threads start when there is work for them.
 *
 * Jobs wait in queues, one for each party that must not hold up the others. A free worker serves the queue that has
 * had the least time, and no queue has more workers than its width. No lock lies on a job's way. Every function belongs
 * to the loop; the submitter bounds its own jobs. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <uv.h>

#include "base/list.h"
#include "base/ring.h"

struct job {
    struct list link;
    void (*run)(struct job *job);  /* on a worker */
    void (*done)(struct job *job); /* on the loop */
    bool can_wait; /* its return need not wake the loop while its queue has more than enough jobs left */
    struct queue *queue;

    /* What its worker hands back. */
    struct job *finished_before;
    uint64_t spent_ns, queue_spent_ns; /* in it, and by its queue before it */
};

/* What workers see of a queue. They may look at any moment, so it is the pool's until the end, and a queue borrows one
 * for as long as it has jobs. */
struct outlet {
    struct outlet *_Atomic next;
    bool is_lent;
    atomic_uint_least64_t spent_ns; /* with a guess for the jobs that are running */
    atomic_uint_least64_t last_job_ns;
    struct ring ring;
};

/* It must outlive its jobs, and needs no deinit. */
struct queue {
    struct pool *pool;
    size_t pending;    /* submitted and not yet done */
    uint64_t finished; /* ever */
    unsigned width;
    struct list backlog; /* jobs that are not yet in the outlet */

    struct outlet *outlet;          /* or NULL */
    uint64_t spent_ns, last_job_ns; /* while it has none */
    struct list link;               /* among those that lack one */
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    atomic_uint_least64_t job_start_ns; /* or 0 */
    uint64_t cpu_ns, cpu_moved_ns;      /* its CPU time as last seen in a long job, and when that was new */
};

struct pool {
    const char *name;
    unsigned threads, most_threads;
    unsigned started, most_awake;
    unsigned capacity; /* of `workers` */
    struct worker *workers;
    struct queue common;         /* for jobs that belong to no party */
    struct list lacking_outlets; /* queues for which there was no memory */
    size_t pending;
    uint64_t busy_ns;        /* spent in jobs */
    uint64_t least_spent_ns; /* of the queue that was last served; it never falls */
    uv_poll_t wakeup;
    uv_timer_t long_job_timer;

    /* Workers use the rest. */
    struct outlet *first_outlet;
    atomic_size_t watched_outlets; /* the first so many, after which none is lent */
    atomic_uint sleeping;          /* workers that wait for the bell, and for which it has not been rung */
    atomic_uint least_sleeping;    /* so that no more than `most_awake` are awake */
    sem_t bell;
    atomic_bool is_closing;
    struct job *_Atomic finished; /* a stack */
    atomic_bool is_loop_woken;
    int wakeup_fd; /* an eventfd: with uv_async, the loop spins while a sender that it has preempted is off the CPU */
};

/* Runs `threads` jobs at a time. One that has run for long stops counting, up to `most_threads` in all, so that a huge
 * record takes no worker from other queues. If `most_threads` is the larger, jobs that sleep for long, as on a page
 * that never comes, do not count against it either.
 *
 * Makes the first thread and the first outlet, so that a job can always run. Returns 0 or an errno value. */
int pool_init(struct pool *pool, uv_loop_t *loop, const char *name, unsigned threads, unsigned most_threads);

/* Needs that no job is pending. The loop must run once more before `pool` is freed. */
void pool_deinit(struct pool *pool);

void queue_init(struct queue *queue, struct pool *pool, unsigned width);
void queue_set_width(struct queue *queue, unsigned width);
void queue_submit(struct queue *queue, struct job *job);
