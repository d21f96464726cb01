/* Where the daemon's work runs: on the loop, or in one of four pools of threads. The pools are apart, so that a slow
 * disk or a long scan holds up only the trainers that wait for its bytes. The loop never touches a disk or a mapped
 * shard: jobs do, on inputs that the loop holds for them. Every function belongs to the loop. */
#pragma once

#include "base/pool.h"

enum work_kind {
    WORK_FILL, /* computes, on one thread for each core */
    WORK_LOAD, /* short waits for a disk */
    WORK_OPEN, /* what even a warm open needs: listing, reading an index, compiling */
    WORK_SCAN, /* may take long */
    WORK_KINDS,
};

/* Work for the loop itself, done once before it next waits however often it was asked for. So nothing is called back
 * from inside its own calls, and all that one turn of the loop brings goes out in one message. */
struct deferred {
    struct list link;
    void (*run)(struct deferred *deferred);
};

/* Memory whose return to the kernel is slow. Many of these share one job. */
struct cleanup {
    struct list link;
    void (*run)(struct cleanup *cleanup);  /* on a worker */
    void (*done)(struct cleanup *cleanup); /* then on the loop */
    uint64_t bytes;                        /* that it gives back, and that are no longer charged */
};

struct workers {
    uv_loop_t *loop;
    unsigned threads; /* that compute */
    struct pool pools[WORK_KINDS];

    struct list device_queues;

    struct list deferred, for_next_turn;
    uv_idle_t next_turn;
    uv_prepare_t before_waiting;

    struct list queued_cleanups, running_cleanups;
    struct job cleanup_job;
    uint64_t cleanup_bytes; /* of both lists */
    struct list after_cleanups;
};

/* Returns 0 or an errno value. */
int workers_init(struct workers *workers, uv_loop_t *loop, unsigned threads);

/* Needs that no job is pending. The loop must run once more before `workers` is freed. */
void workers_deinit(struct workers *workers);

/* The submitter bounds its own jobs. */
void workers_submit(struct workers *workers, enum work_kind kind, struct job *job);

/* For a job that reads from a device or a host. It waits in a queue of that one's own, so that a device that stalls
 * takes no worker from another. `depth` is the number of reads that it takes at a time, or 0 for that of a disk. */
void workers_submit_read(struct workers *workers, enum work_kind kind, uint64_t device, unsigned depth,
                         struct job *job);

size_t workers_reads_pending(const struct workers *workers, enum work_kind kind, uint64_t device);

/* Grows whenever a device with jobs pending finishes one. */
uint64_t workers_reads_finished(const struct workers *workers, enum work_kind kind, uint64_t device);

void workers_clean_up(struct workers *workers, struct cleanup *cleanup);

void deferred_init(struct deferred *deferred, void (*run)(struct deferred *deferred));
void workers_defer(struct workers *workers, struct deferred *deferred);

/* The same, but only after the loop has looked at its sockets again: for long work that is done a slice at a time. */
void workers_defer_to_next_turn(struct workers *workers, struct deferred *deferred);

/* The same, once the cleanups that are running have returned. There must be some. */
void workers_defer_past_cleanups(struct workers *workers, struct deferred *deferred);

void workers_run_deferred(struct workers *workers);

/* Jobs that were submitted and are not yet done. */
size_t workers_pending(const struct workers *workers, enum work_kind kind);
double workers_busy_seconds(const struct workers *workers, enum work_kind kind);
