/* Runs a plan over records, and writes the result into a slot. Each worker has its own workspace.
 * Errors name a row, and the caller names the file. */
#pragma once

#include "feature/plan.h"
#include "feature/run/assembly.h"
#include "feature/run/chunk.h"

struct fill_workspace;

/* How the rows of one part of a mix are filled. */
struct fill_source {
    const struct plan *plan;   /* whose outputs are those of the plan that is run */
    struct image_cache *cache; /* or NULL */
};

/* Rows [first, first + count) of one batch. */
struct fill_task {
    const struct fill_row *rows; /* `count` of them */
    size_t first, count;
    size_t valid_rows; /* of the batch; later rows are repeats whose @valid is false */
    uint64_t seed, epoch;
    uint8_t *slot; /* only written: the client can change it at any moment */
    uint64_t slot_bytes;
    bool is_cold;              /* the slots together are too large to stay in the CPU's cache */
    struct extent *extents;    /* out: extent_count of them */
    struct image_cache *cache; /* or NULL */
    struct cache_counters *counters;
    const atomic_bool *cancel;

    /* For a plan with extents: what the tasks of one batch share, or NULL if this one is the whole batch. */
    struct fill_assembly *assembly;

    /* The most scratch that the run may use; 0 for the plan's working_memory. */
    uint64_t working_bytes;

    /* One for each `part` that the rows have; or NULL, and then the plan and the cache above serve all rows. */
    const struct fill_source *sources;

    /* For each of the rows, what `pack` takes of it; or NULL for all. */
    const struct fill_cut *cuts;
};

struct fill_result {
    /* Of the slot that the batch needs; if more than slot_bytes, run it again in a larger one. Of the tasks that share
     * an assembly, only the last to finish knows, and the others give less. */
    uint64_t bytes;
    size_t skipped;    /* valid rows that became fillers: all zeros or empty, but for @index and @part */
    size_t failed_row; /* in `rows`: the one that failed the run, else the first that was skipped; or SIZE_MAX */

    /* A constant that tells what was wrong with the first image that was decoded only with mending; or NULL. */
    const char *mending;
    size_t mended_row; /* in `rows` */

    /* The most scratch that was used. If more than the task allowed, the run stopped with TFRD_OK and counts for
     * nothing: run the same task again with at least this much. */
    uint64_t working_bytes;
};

struct fill_workspace *fill_workspace_new(void);
void fill_workspace_free(struct fill_workspace *workspace);

/* How many bytes it keeps between runs, and giving those back. */
uint64_t fill_workspace_size(const struct fill_workspace *workspace);
void fill_workspace_trim(struct fill_workspace *workspace);

/* Checks each row's CRC and fills the slot, under the SIGBUS guard. When rows were skipped it returns TFRD_OK with the
 * first one's reason in `error`. A row that was cut, or is now another intact record, fails the run even with `skip`.
 * A cancelled run returns TFRD_OK early. */
int fill_run(const struct plan *plan, struct fill_workspace *workspace, const struct fill_task *task,
             struct fill_result *result, tfrd_error *error);
