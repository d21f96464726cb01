/* One stream's view of the order: which rows make up the batch at a cursor, and which cursor comes next. It cuts a
 * sequence into steps, and under bucket_by reads it through sorted pools. It belongs to the loop. */
#pragma once

#include "stream/resume.h"

/* Where a client wants to go on. */
struct reader_start {
    const struct options *options;
    struct cursor cursor; /* its lanes and buckets may be zeros, for the usual ones */
    struct bytes mix;     /* as saved; empty for one source, or from a mix's first row */
    bool is_check;        /* the client only asks whether it could */
    bool has_any_nodes;   /* and does not know its nodes yet */
    uint64_t pause_epoch; /* that the trainer may never begin, or UINT64_MAX */
};

struct reader {
    struct sequence sequence;
    struct account *account;
    struct share share;
    bool shuffles, has_buckets;
    uint64_t seed;
    uint64_t nodes;               /* 0 if they are not known */
    uint64_t window_steps;        /* that one window lasts, if one source is shuffled in several; else 0 */
    uint64_t pause_epoch;         /* nothing of it is fetched before another start; or UINT64_MAX */
    struct resumption resumption; /* of the last start */

    struct selection_list list, pool_list;
    uint64_t serial;   /* of the last of those */
    struct list pools; /* that the last batch drew on */
    bool has_found;    /* the last batch that it was asked for */
};

/* The parts must last until it is deinitialised, which it must be also on failure. */
int reader_init(struct reader *reader, const struct parts *parts, const struct options *options,
                struct account *account, tfrd_error *error);

/* Lets go of everything. It can be deinitialised once it is no longer busy: batches may still hold its windows, and
 * jobs be out. */
void reader_close(struct reader *reader);
bool reader_is_busy(const struct reader *reader);
void reader_deinit(struct reader *reader);

/* Sets the order, checks the cursor, and fills in what that leaves open. No rows can be found after a failure. */
int reader_start(struct reader *reader, struct reader_start *start, tfrd_error *error);

/* The blocks that it must hold at one time, from `cursor` on. */
struct block_need reader_need(const struct reader *reader, struct cursor cursor);

struct share_step reader_step(const struct reader *reader, struct cursor cursor);
struct cursor reader_after(const struct reader *reader, struct cursor cursor, const struct share_step *step);

/* Gives the rank's rows of the step at `cursor`, in use, for the caller to free. TFRD_AGAIN until they are ready. */
int reader_find(struct reader *reader, struct cursor cursor, const struct share_step *step,
                struct selection **selection, tfrd_error *error);

/* Starts on the windows after the ones last found, if memory allows. */
void reader_look_ahead(struct reader *reader);

/* Grows while windows load. */
uint64_t reader_progress(const struct reader *reader);
