/* Feature expressions compiled against a schema, and run over records to fill a slot.
 *
 * A plan is immutable, so any number of workers run it at once, each with its own workspace. It knows a schema and
 * bytes, never a dataset: errors name a row, and the caller names the file. */
#pragma once

#include <stdatomic.h>

#include "proto/output.h"
#include "record/schema.h"

struct plan;
struct plan_workspace;
struct plan_cache; /* keeps decoded images between runs */

struct plan_feature {
    const char *name, *expression;
};

struct plan_request {
    const struct plan_feature *features; /* NULL for every key as stored, ragged where it varies */
    size_t feature_count;
    uint64_t batch_size;
    bool skip; /* on_error="skip": a record that fails becomes a filler row, so values out of range do not fail the open
                */
    struct limits limits;
};

struct plan_info {
    const struct output *outputs;
    size_t output_count;
    size_t extent_count;  /* that each batch carries; 0 if every output is fixed */
    uint64_t slot_bytes;  /* exact if every output is fixed, else enough for a typical batch */
    uint64_t row_cost_ns; /* a rough guess at one row's work, for sizing jobs */
    bool parses;          /* some output needs the record to be an Example */
};

/* Copies what it needs of the schema and the request. */
int plan_new(struct plan **plan, const struct schema *schema, const struct plan_request *request, tfrd_error *error);
void plan_free(struct plan *plan);
const struct plan_info *plan_info(const struct plan *plan);

/* A record as the scan saw it. `frame` may lie in a mapping that changes or is cut at any moment. */
struct plan_row {
    const uint8_t *frame; /* FRAME_OVERHEAD + length bytes, then FRAME_SLACK */
    uint32_t length;      /* of the payload */
    uint32_t crc;         /* masked, of the payload */
    uint64_t index;       /* @index */
};

/* Rows [first, first + count) of one batch. A plan with extents takes only whole batches. */
struct plan_task {
    const struct plan_row *rows; /* `count` of them */
    size_t first, count;
    size_t valid_rows; /* of the batch; later rows are repeats whose @valid is false */
    uint64_t seed, epoch;
    uint8_t *slot; /* only written: the client can change it at any moment */
    uint64_t slot_bytes;
    struct extent *extents;   /* out: extent_count of them */
    struct plan_cache *cache; /* or NULL */
    const atomic_bool *cancel;
};

struct plan_result {
    uint64_t bytes;    /* of the slot that the batch needs; if more than slot_bytes, run it again in a larger one */
    size_t skipped;    /* valid rows that became fillers: all zeros or empty, but for @index */
    size_t failed_row; /* in `rows`: the one that failed the run, else the first that was skipped; or SIZE_MAX */
};

struct plan_workspace *plan_workspace_new(void);
void plan_workspace_free(struct plan_workspace *workspace);

/* Checks each row's CRC and fills the slot, under the SIGBUS guard. When rows were skipped it returns TFRD_OK with the
 * first one's reason in `error`. A row that was cut, or is now another intact record, fails the run even with `skip`.
 * A cancelled run returns TFRD_OK early. */
int plan_run(const struct plan *plan, struct plan_workspace *workspace, const struct plan_task *task,
             struct plan_result *result, tfrd_error *error);
