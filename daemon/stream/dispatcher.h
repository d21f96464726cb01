/* Cuts a stream's batches into jobs of a bounded length, and hands them to the stream's queue at the workers. */
#pragma once

#include "stream/batch.h"

struct dispatcher;

struct dispatcher_handlers {
    /* The batch that has rows left to give to a job, or NULL if there is none for now. */
    struct batch *(*next_batch)(struct dispatcher *dispatcher);

    /* A stripe has been folded into it. */
    void (*on_stripe_done)(struct dispatcher *dispatcher, struct batch *batch);
};

struct dispatcher {
    const struct dispatcher_handlers *handlers;
    struct account *account;
    struct fill_setup setup;
    struct workspaces workspaces;
    uint64_t row_ns; /* as measured */

    /* A mapping goes on showing a file that has been replaced, so now and then a job looks at one shard's path. */
    const struct parts *watched_parts;
    uint64_t watches, watched_ms;
};

void dispatcher_init(struct dispatcher *dispatcher, const struct dispatcher_handlers *handlers, struct account *account,
                     struct fill_setup setup, const struct parts *parts, uint64_t batch_size);

/* Needs that no job is out. */
void dispatcher_deinit(struct dispatcher *dispatcher);

/* Starts as many jobs as there are batches for, up to a few for each worker. A workspace must be paid for. Fails only
 * for want of memory. */
bool dispatcher_run(struct dispatcher *dispatcher, size_t slot_count);

static inline size_t dispatcher_jobs(const struct dispatcher *dispatcher)
{
    return dispatcher->workspaces.queue.pending;
}
