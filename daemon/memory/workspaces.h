/* One loader's working space, and its queue at the workers that fill batches.
 *
 * Each running job has a workspace, which may hold `grant` bytes. The queue is as wide as the number of workspaces that
 * are paid for, so jobs that only wait cost nothing. One workspace is promised, and the others are borrowed. */
#pragma once

#include "base/buffer.h"
#include "feature/pack/fill.h"
#include "memory/account.h"

struct workspace {
    struct workspace *next;
    struct fill_workspace *fill;
    struct buffer rows;
    struct pack_workspace pack;
    struct cleanup cleanup;
};

struct workspaces {
    struct holding holding;
    struct account *account;
    struct queue queue;
    uint64_t grant;    /* for scratch; change it only when nothing is paid for */
    uint64_t overhead; /* what a workspace holds besides */
    bool is_in_use;    /* by a batch that is not yet filled: the loader sets this */
    struct charge charge;
    uint64_t retry_ms; /* when to try borrowing again */

    unsigned width;

    pthread_mutex_t lock; /* guards the rest */
    unsigned made;
    struct workspace *idle;
};

void workspaces_init(struct workspaces *workspaces, struct account *account, uint64_t grant, uint64_t overhead);

/* These two need that no job is pending. */
void workspaces_deinit(struct workspaces *workspaces);
void workspaces_drop(struct workspaces *workspaces);

/* Pays for the first. False while it waits for memory. */
bool workspaces_request(struct workspaces *workspaces);

/* Borrows another workspace for the job, if a worker could use one. */
void workspaces_submit(struct workspaces *workspaces, struct job *job);

/* After a job has returned: refunds what was asked back while it ran. */
void workspaces_settle(struct workspaces *workspaces);

/* These two are for jobs. NULL for want of memory. */
struct workspace *workspaces_take(struct workspaces *workspaces);
void workspaces_put(struct workspaces *workspaces, struct workspace *workspace);
