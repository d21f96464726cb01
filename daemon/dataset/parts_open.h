/* Opens all that a loader reads. One source is one open. The parts of a mix are opened a few at a time, and a job then
 * names them and compiles their plans. It belongs to the loop. */
#pragma once

#include "dataset/open.h"
#include "dataset/part.h"

struct parts_task;

struct part_request {
    struct open_request open;
    char *name;  /* or NULL */
    char *label; /* for messages about a part of a mix, as in: part 1 ("code") */
    double weight;
};

struct parts_request {
    struct part_request *all;
    size_t count;
    bool is_mix, is_endless;
};

void parts_request_deinit(struct parts_request *request);

/* The callee may take any of it, and leave zeros. */
struct opened_parts {
    struct parts parts;
    struct buffer pins;     /* of a mix: each part's, after its size in 32 bits */
    struct buffer warnings; /* a warning a line */
};

/* `opened` is NULL on failure. The task is gone once this returns. */
typedef void parts_callback(void *context, struct opened_parts *opened, const tfrd_error *error);

/* Takes the request, also on failure. Returns NULL for want of memory. */
struct parts_task *parts_open_start(struct catalogue *catalogue, struct parts_request *request,
                                    parts_callback *callback, void *context);

/* The callback will not be called. */
void parts_open_cancel(struct parts_task *task);

/* In bytes, of the parts that have been begun. */
void parts_open_progress(const struct parts_task *task, uint64_t *done, uint64_t *total);

/* The open of the earliest part that is not done, to ask what it waits for; NULL if all are. */
const struct open_task *parts_open_awaited(const struct parts_task *task);
