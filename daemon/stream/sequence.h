/* A loader's rows in their order, before any buckets: the epochs of one source, or the endless sequence of a mix. It
 * lists any of them as stretches of windows, and has a dealer for each part. It belongs to the loop. */
#pragma once

#include "dataset/part.h"
#include "stream/cursor.h"
#include "stream/dealer.h"
#include "stream/selection.h"

struct sequence_part {
    struct dealer dealer;
    uint64_t last_served; /* in a mix: the part's row that the rank's latest run began with */
};

struct sequence {
    const struct parts *source;
    struct sequence_part *parts;
    uint64_t epoch_size;

    struct cycle_form form; /* of one source: how an epoch is dealt that starts afresh */
    struct mix *mix;        /* of a mix, once it has started */
    struct buffer runs, spare;
};

/* Positions first, first + stride, and so on, of the cursor's epoch. In a mix they may run on into later epochs. */
struct positions {
    uint64_t first, stride, count;
};

/* Fails only for want of memory, and then needs no more than sequence_deinit. */
bool sequence_init(struct sequence *sequence, const struct parts *source, const struct options *options,
                   struct account *account);

/* Lets go of all windows. It can be deinitialised once it is no longer busy. */
void sequence_close(struct sequence *sequence);
bool sequence_is_busy(const struct sequence *sequence);
void sequence_deinit(struct sequence *sequence);

/* Sets the order of one source, or that of a mix, which it takes. */
void sequence_set_order(struct sequence *sequence, const struct options *options);
void sequence_set_mix(struct sequence *sequence, const struct options *options, struct mix *mix);

static inline uint64_t sequence_row(const struct sequence *sequence, uint64_t epoch, uint64_t position)
{
    return epoch * sequence->epoch_size + position;
}

/* The lanes that take turns at a position of the cursor's epoch. */
uint64_t sequence_lanes(const struct sequence *sequence, const struct cursor *cursor, uint64_t position);

/* About how many consecutive rows of one lane need no more than a window's worth of any part. */
uint64_t sequence_window_rows(const struct sequence *sequence);

/* The blocks that a node must hold at one time, with windows taken as `stretch` percent of their size. With `nodes` 0,
 * in one lane. */
struct block_need sequence_need(const struct sequence *sequence, const struct cursor *cursor, uint64_t nodes,
                                unsigned stretch);

/* Appends rows to a list. TFRD_AGAIN while an epoch is being dealt. */
int sequence_list(struct sequence *sequence, const struct cursor *cursor, struct positions positions,
                  struct selection_list *list, tfrd_error *error);

/* Lets go of the windows that the list has left behind. A part that it has no row of keeps its own. */
void sequence_sweep(struct sequence *sequence, const struct selection_list *list);

/* Starts on the windows after those last swept for. `first_position` is the rank's first in an epoch of one source. */
void sequence_look_ahead(struct sequence *sequence, uint64_t first_position);

/* Grows while windows load. */
uint64_t sequence_progress(const struct sequence *sequence);
