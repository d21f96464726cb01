/* The order under bucket_by: it rearranges an epoch so that each step holds records of like size.
 *
 * The epoch's whole steps are cut into pools of equal length. Each lane sorts its rows of a pool by size and cuts them
 * into steps again, and all lanes take those steps in the same random order. Positions before the first whole step and
 * after the last stay as they were, so what "drop" loses is as random as ever.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define POOL_MAX_ROWS (UINT64_C(1) << 24) /* of one lane */

/* How an epoch is cut. It is chosen when the epoch begins, and saved states hold it. */
struct bucket_frame {
    uint64_t step;       /* positions; 0 if none is chosen yet */
    uint64_t phase;      /* the position of the first whole step */
    uint64_t pool_steps; /* at most */
};

/* Consecutive positions of an epoch, which are one pool or lie outside all. */
struct pool_range {
    uint64_t start, end;
    bool is_pool;
};

/* `window_rows` is how many rows of one lane can be held at once. */
struct bucket_frame bucket_choose_frame(uint64_t step, uint64_t phase, uint64_t lanes, uint64_t window_rows);

struct pool_range bucket_find_pool(struct bucket_frame frame, uint64_t epoch_size, uint64_t position);

/* One lane's rows of a pool. */
struct pool_order {
    uint32_t count;     /* a multiple of the next */
    uint32_t step_rows; /* of the lane */
    bool shuffles;      /* else the steps go from small to large */
    uint64_t key, lane;
};

uint64_t bucket_pool_key(uint64_t seed, uint64_t epoch, uint64_t start);

/* Writes which of the rows, whose sizes are given, comes at each place. `spare` is room for 2 * count numbers. */
void bucket_arrange(const struct pool_order *pool, const float *sizes, uint32_t *places, uint64_t *spare);
