/* From what a client names to a dataset, a plan and a table of rows: a job finds the shards, those without an index are
 * scanned a few at a time, and another job assembles the dataset and compiles the features and the choice. If there is
 * a choice, a pass then makes its table. */
#pragma once

#include "dataset/choice.h"
#include "feature/plan.h"

struct open_task;

/* Its strings are its own, so that it can outlive the message and the configuration that they came from. */
struct open_request {
    char **entries, **roots; /* each ends with NULL; roots may be NULL for anywhere */
    size_t entry_count;
    char *folder;
    char *index_place;              /* or NULL */
    struct buffer storage_settings; /* of storage/settings.h */
    struct plan_feature *features;
    size_t feature_count;
    struct choice_request choice;
    struct buffer pins;  /* empty on a first open */
    uint64_t batch_size; /* 0 to scan and make no plan */
    bool skip, trace;
    bool defers_plan; /* the caller makes it */
    uint64_t working_memory;
};

void open_request_deinit(struct open_request *request);

/* The callee owns the dataset's reference and the plan; the rest lasts until it returns. */
struct opened {
    struct dataset *dataset;
    struct plan *plan;
    struct rows *rows;
    bool is_subset;                   /* the choice may leave some records out */
    struct open_request *request;     /* as it was served; the callee may take it, and leave zeros */
    struct plan_request plan_request; /* which points into that */
    struct buffer pins, warnings;     /* a warning a line */
};

/* `opened` is NULL on failure, whose code is TFRD_AGAIN as catalogue_refuse says. The task is gone once this returns.
 */
typedef void open_callback(void *context, struct opened *opened, const tfrd_error *error);

/* Takes the request, also on failure. Returns NULL for want of memory. */
struct open_task *open_start(struct catalogue *catalogue, struct open_request *request, open_callback *callback,
                             void *context);

/* The callback will not be called. */
void open_cancel(struct open_task *task);

/* In bytes of shards, and then also of the records that a choice reads. `total` is 0 until they are found. */
void open_progress(const struct open_task *task, uint64_t *done, uint64_t *total);

/* The first shard whose index it waits for, or NULL. */
const struct shard *open_awaited_shard(const struct open_task *task);

/* Whether it may be waiting for a server, whose requests give up by themselves. */
bool open_has_urls(const struct open_task *task);

/* Writes what it waits for. */
void open_describe_wait(const struct open_task *task, char *text, size_t size);
