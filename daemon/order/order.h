/* Deals a dataset's blocks into windows, so that each window samples all of it. docs/order.md gives the rules.
 *
 * Pure: the result depends on the arguments alone. Saved states rely on that, so any change of output needs a new
 * ORDER_VERSION. Safe on any thread. */
#pragma once

#include "proto/share.h"

/* Running totals over a dataset's blocks: `count` + 1 of each. */
struct block_totals {
    size_t count;
    uint64_t *records, *bytes;
    uint64_t nominal_bytes; /* the size at which blocks were cut; the larger, if shards differ */
};

/* What is the same in every epoch. */
struct order {
    const struct block_totals *blocks;
    bool shuffles;
    uint64_t seed;
    uint64_t buffer; /* bytes */
    uint32_t *cards; /* the first block of each, and then the end */
    size_t card_count;
};

/* One epoch's records, as they lie before windows are permuted: the dealt sequence. */
struct deal {
    const struct order *order;
    uint64_t epoch, lanes, key;
    uint32_t *cards;  /* in the order dealt */
    uint64_t *starts; /* of each of those in the sequence, and then the end */
    uint64_t *cuts;   /* the start of each window, and then the end */
    size_t window_count;
};

/* Consecutive records of one block. */
struct piece {
    uint32_t block, first, count;
};

/* Consecutive items of one lane, by their place in the sequence. */
struct run {
    uint64_t start, count;
};

/* These fail only for want of memory, and then leave nothing to free. The dataset has at least one record. */
bool order_init(struct order *order, const struct block_totals *blocks, const struct options *options);
bool deal_init(struct deal *deal, const struct order *order, uint64_t epoch, uint64_t lanes);

void order_deinit(struct order *order);
void deal_deinit(struct deal *deal);

uint64_t order_lanes(const struct order *order, uint64_t nodes);
bool order_fits_buffer(const struct order *order);

size_t deal_window_at(const struct deal *deal, uint64_t place);
uint64_t deal_window_key(const struct deal *deal, size_t window);

/* Returns how many pieces make up a window, and writes them unless `pieces` is NULL. */
size_t deal_pieces(const struct deal *deal, size_t window, struct piece *pieces);

uint64_t deal_lane_start(const struct deal *deal, uint64_t lane);

/* Gives one rank's part of the step at `position`, a run for each call, until it returns false. A rank that has no
 * record gets the step's last, to make fillers of. `cursor` starts as zeros. */
struct run_cursor {
    uint64_t lane, passed;
};
bool deal_next_run(const struct deal *deal, uint64_t position, const struct share_step *step, struct run_cursor *cursor,
                   struct run *run);
