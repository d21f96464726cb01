/* Deals a dataset's blocks into windows, so that each window samples all of it. docs/order.md gives the rules, and a
 * worked example. It sees only counts, so a "block" here is any unit of a table of rows, and a "record" any row.
 *
 * Pure: the result depends on the arguments alone. Saved states rely on that, so any change of output needs a new
 * ORDER_VERSION. Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "proto/share.h"

#define ORDER_LEAST_BLOCKS 32 /* in a shuffle buffer */
#define ORDER_MAX_LANES (1 << 16)

/* Running totals over a dataset's blocks: `count` + 1 of each. */
struct block_totals {
    size_t count;
    uint64_t *records, *bytes;
    uint64_t nominal_bytes; /* the size at which blocks were cut; the larger, if shards differ */
};

static inline uint64_t total_records(const struct block_totals *blocks)
{
    return blocks->records[blocks->count];
}

static inline uint64_t total_bytes(const struct block_totals *blocks)
{
    return blocks->bytes[blocks->count];
}

/* The greatest. One of the two is above 0. */
static inline uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b != 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The size to reckon a block at: the nominal one, unless large records make the mean larger. */
uint64_t usual_block_bytes(const struct block_totals *blocks);

/* The bytes of so many records of the mean size, and at most those of all. */
uint64_t bytes_of_records(const struct block_totals *blocks, uint64_t records);

/* The lanes that `nodes` machines read, each with a shuffle buffer of `buffer_bytes`. It divides `nodes`. */
uint64_t count_lanes(const struct block_totals *blocks, uint64_t buffer_bytes, uint64_t nodes);

/* The bytes of a window under a loader's options. */
uint64_t order_window_bytes(const struct block_totals *blocks, const struct options *options);

/* Places in the dealt sequence of an epoch of `records`: of a lane's first item, and of a position. */
static inline uint64_t lane_start(uint64_t records, uint64_t lanes, uint64_t lane)
{
    return lane * (records / lanes) + MIN(lane, records % lanes);
}

static inline uint64_t place_of_position(uint64_t records, uint64_t lanes, uint64_t position)
{
    if (lanes == 1)
        return position;
    return lane_start(records, lanes, position % lanes) + position / lanes;
}

/* The key of the permutation of one window of an epoch. */
uint64_t order_window_key(uint64_t seed, uint64_t epoch, size_t window);

/* What is the same in every epoch. */
struct order {
    const struct block_totals *blocks;
    bool shuffles;
    uint64_t seed;
    uint64_t buffer; /* bytes of a window */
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

/* Consecutive items of one lane. */
struct run {
    uint64_t start, count;
};

/* These fail only for want of memory, and then leave nothing to free. The dataset has at least one record. */
bool order_init(struct order *order, const struct block_totals *blocks, bool shuffles, uint64_t seed,
                uint64_t buffer_bytes);
bool deal_init(struct deal *deal, const struct order *order, uint64_t epoch, uint64_t lanes);

void order_deinit(struct order *order);
void deal_deinit(struct deal *deal);

size_t deal_window_at(const struct deal *deal, uint64_t place);

/* Returns how many pieces make up a window, and writes them unless `pieces` is NULL. */
size_t deal_pieces(const struct deal *deal, size_t window, struct piece *pieces);

/* Gives one rank's part of the step at `position`, a run for each call, until it returns false. A run holds the
 * positions start, start + lanes, and so on. A rank that has no record gets the step's last, to make fillers of.
 * `cursor` starts as zeros. */
struct run_cursor {
    uint64_t lane, passed;
};
bool step_next_run(uint64_t lanes, uint64_t position, const struct share_step *step, struct run_cursor *cursor,
                   struct run *run);
