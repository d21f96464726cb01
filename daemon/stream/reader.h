/* One stream's view of the order: it keeps the windows that the next batch needs, and one more ahead, also across an
 * epoch's end. It says only which blocks it wants: memory/block_set.h decides when they are readable. */
#pragma once

#include "stream/window.h"

struct cursor {
    uint64_t epoch, position;
    uint64_t lanes; /* of this epoch */
};

/* Consecutive items of one window. */
struct stretch {
    struct window *window;
    uint64_t first, count;
};

struct reader {
    struct window_owner owner;
    struct share share;
    uint64_t nodes;
    uint64_t lanes; /* of an epoch that starts afresh */
    struct block_totals totals;
    struct order order;
    struct deal deals[2]; /* by the epoch's parity */
    struct charge charge;

    struct list windows;
    struct window *ahead;    /* one of those, or NULL */
    uint64_t ahead_of;       /* the serial of the window that it follows */
    uint64_t visit;          /* counts the calls of reader_find */
    struct buffer stretches; /* of the batch last asked for */
};

void reader_init(struct reader *reader, struct dataset *dataset, struct account *account);

/* Lets go of everything. Batches may still hold windows, which point to `owner`. */
void reader_deinit(struct reader *reader);

/* Sets the order. */
int reader_configure(struct reader *reader, const struct options *options, tfrd_error *error);

/* The blocks that it must hold at one time, from `cursor` on. */
struct block_need reader_need(const struct reader *reader, struct cursor cursor);

/* Fills `stretches` for the step at `cursor`, without references. TFRD_AGAIN until its windows are ready. */
int reader_find(struct reader *reader, struct cursor cursor, const struct share_step *step, tfrd_error *error);

/* Starts on the window after the ones last found, if memory allows. */
void reader_look_ahead(struct reader *reader);

/* Grows while windows load. */
uint64_t reader_progress(const struct reader *reader);

static inline struct cursor reader_after(const struct reader *reader, struct cursor cursor,
                                         const struct share_step *step)
{
    return step->is_last ? (struct cursor){cursor.epoch + 1, 0, reader->lanes}
                         : (struct cursor){cursor.epoch, cursor.position + step->taken, cursor.lanes};
}
