/* Runs a plan over records, and writes the result into a slot. Each worker has its own workspace.
 * Errors name a row, and the caller names the file. */
#pragma once

#include "feature/plan.h"

struct fill_workspace;

/* A record as the scan saw it. `frame` may lie in a mapping that changes or is cut at any moment. */
struct fill_row {
    const uint8_t *frame; /* FRAME_OVERHEAD + length bytes, then FRAME_SLACK */
    uint32_t length;      /* of the payload */
    uint32_t crc;         /* masked, of the payload */
    uint64_t index;       /* @index */
};

/* Rows [first, first + count) of one batch. A plan with extents takes only whole batches. */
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
};

struct fill_result {
    uint64_t bytes;    /* of the slot that the batch needs; if more than slot_bytes, run it again in a larger one */
    size_t skipped;    /* valid rows that became fillers: all zeros or empty, but for @index */
    size_t failed_row; /* in `rows`: the one that failed the run, else the first that was skipped; or SIZE_MAX */
};

struct fill_workspace *fill_workspace_new(void);
void fill_workspace_free(struct fill_workspace *workspace);

/* Checks each row's CRC and fills the slot, under the SIGBUS guard. When rows were skipped it returns TFRD_OK with the
 * first one's reason in `error`. A row that was cut, or is now another intact record, fails the run even with `skip`.
 * A cancelled run returns TFRD_OK early. */
int fill_run(const struct plan *plan, struct fill_workspace *workspace, const struct fill_task *task,
             struct fill_result *result, tfrd_error *error);
