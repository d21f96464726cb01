/* Deals one table of rows, epoch after epoch, and keeps the windows that are being read and one more ahead. A plain
 * loader has one, and a mix has one for each part, whose cycles are its epochs. It says only which blocks it wants:
 * memory/block_set.h decides when they are readable. It belongs to the loop. */
#pragma once

#include "order/mix.h"
#include "stream/window.h"

/* A position, with what it takes to deal its epoch. */
struct dealt_position {
    uint64_t epoch, position;
    struct cycle_form form;
};

struct deal_job;

struct dealer {
    struct window_owner owner;
    struct block_totals totals;
    bool is_part; /* of a mix: its windows have no permutation, and one that holds all the rows serves every cycle */
    bool shuffles;
    uint64_t seed;

    struct deal_job *deals[2]; /* by the epoch's parity */
    size_t jobs;               /* that have not returned */
    uint64_t made;             /* windows, ever */

    struct list windows;
    struct window *last;  /* of those, the latest that a batch has needed; or NULL */
    struct window *ahead; /* the one after it; or NULL */
    size_t needed;        /* by that batch */
    uint64_t swept_in;    /* the serial of its selection */
};

void dealer_init(struct dealer *dealer, const struct dataset *dataset, const struct rows *rows, uint32_t part,
                 bool is_part, struct account *account);

/* Lets go of all deals and windows. Batches may still hold windows, and jobs may be out: see dealer_is_busy. */
void dealer_forget(struct dealer *dealer);

/* Forgets them only if they are of another order. */
void dealer_set_order(struct dealer *dealer, bool shuffles, uint64_t seed);

static inline bool dealer_is_busy(const struct dealer *dealer)
{
    return dealer->owner.live > 0 || dealer->jobs > 0;
}

static inline bool dealer_fits(const struct dealer *dealer, struct cycle_form form)
{
    return total_bytes(&dealer->totals) <= form.buffer;
}

/* Finds or makes the window that holds a position, and gives no reference. TFRD_AGAIN while a worker deals the epoch;
 * the account's `on_turn` follows. */
int dealer_find(struct dealer *dealer, const struct dealt_position *at, struct window **window, tfrd_error *error);

/* Drops the windows that the selection with this serial does not list; `last` is the latest that it does. If a rank's
 * rows wander among the lanes, `wander_lanes` is how many lanes the mix has, and windows stay until they are passed. */
void dealer_sweep(struct dealer *dealer, uint64_t serial, struct window *last, uint64_t wander_lanes);

/* Whether the last window ends its lane. The one ahead is then in the next epoch. */
bool dealer_is_at_lane_end(const struct dealer *dealer);

/* Starts on the window after the last, if memory allows. `next_epoch` is where reading goes on after the lane's end. */
void dealer_look_ahead(struct dealer *dealer, const struct dealt_position *next_epoch);

/* Grows while windows load. */
uint64_t dealer_progress(const struct dealer *dealer);
