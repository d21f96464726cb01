/* One stream's view of the order: which rows make up the batch at a cursor, and which cursor comes next. It belongs to
 * the loop. */
#pragma once

#include "stream/dealer.h"
#include "stream/selection.h"

struct cursor {
    uint64_t epoch, position;
    uint64_t lanes; /* of this epoch */
};

struct reader {
    struct dealer dealer;
    struct share share;
    uint64_t seed, nodes;
    struct cycle_form form; /* of an epoch that starts afresh */
    uint64_t window_steps;  /* that one window lasts, if the rows are shuffled in several; else 0 */

    struct selection_list list;
    bool has_found; /* the last batch that it was asked for */
};

/* The dataset and the rows must last until it is no longer busy. */
void reader_init(struct reader *reader, const struct dataset *dataset, const struct rows *rows,
                 struct account *account);

/* Lets go of everything. It must stay where it is while it is busy: batches may hold its windows, and jobs be out. */
void reader_close(struct reader *reader);
bool reader_is_busy(const struct reader *reader);

/* Sets the order. */
int reader_configure(struct reader *reader, const struct options *options, tfrd_error *error);

/* Checks a client's cursor, and fills in what it leaves open. */
int reader_seek(struct reader *reader, struct cursor *cursor, tfrd_error *error);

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
