/* One batch on its way into a slot, and the jobs that fill it. A job takes several small batches, or a stripe of a
 * large one. It reads only what the batch holds and writes only its own rows. */
#pragma once

#include "memory/slab.h"
#include "memory/workspaces.h"
#include "stream/reader.h"

#define JOB_MAX_BATCHES 64

struct batch {
    struct list link;
    struct cursor cursor;
    struct share_step step;
    struct selection *selection;
    struct slab *slab;
    size_t slot;
    uint64_t rows_given; /* to jobs */
    size_t jobs;         /* that have not returned */
    atomic_bool is_discarded;

    struct fill_assembly *assembly; /* if it has outputs of variable length and several stripes */
    struct charge assembly_charge;

    uint64_t bytes, skipped;
    uint64_t working_bytes; /* the most that a stripe needed; if more than its grant, the batch must be made again */
    tfrd_error *error;      /* why it failed, or else why the first row was skipped; or NULL */
    bool has_failed;
    uint64_t error_row;
    char *mending; /* names an image that was decoded only with mending, and what was wrong; or NULL */
    struct extent extents[];
};

/* What every job of a stream reads. */
struct fill_setup {
    const struct plan *plan;           /* whose outputs all parts give */
    const struct fill_source *sources; /* one for each part */
    bool is_mix;
    struct cache_counters *counters;
};

/* The consecutive rows of a batch that one job fills. */
struct fill_stripe {
    struct batch *batch;
    uint64_t first, count; /* rows */
    int code;
    struct fill_result result;
    tfrd_error *error;
    char *mending;
};

struct fill_job {
    struct job job;
    void *owner;
    const struct fill_setup *setup;
    struct workspaces *workspaces;
    const struct shard *watched_shard; /* which it checks for having been replaced, on the way; or NULL */
    uint64_t rows;                     /* that it has filled */
    size_t stripe_count;
    struct fill_stripe stripes[JOB_MAX_BATCHES];
};

/* Takes the selection, also on failure, and a reference to the slab. NULL for want of memory. */
struct batch *batch_new(struct selection *selection, struct slab *slab, size_t extent_count);
void batch_free(struct batch *batch, struct account *account);

/* Borrows the memory in which several jobs can gather its variable outputs. Says whether there was any. */
bool batch_borrow_assembly(struct batch *batch, const struct plan *plan, struct account *account);

/* A job's `run`. */
void fill_job_run(struct job *job);

/* Back on the loop: folds one stripe's outcome into its batch. */
void batch_finish_stripe(struct fill_stripe *stripe);

static inline bool batch_is_filled(const struct batch *batch)
{
    return batch->jobs == 0 && batch->rows_given == batch->step.rows;
}
