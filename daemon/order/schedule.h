/* Gives each of an endless run of turns to one of several parts, in proportion to their weights.
 *
 * The parts are the leaves of a balanced tree. Each fork hands its turns on to its two sides, and the lighter side,
 * whose share is p, gets one turn at a random place in every 1/p. So a fork is never a whole turn off, and a part's
 * count is off its share by less than the depth of the tree. Nothing is carried from turn to turn: any turn can be
 * found at once.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SCHEDULE_MAX_PARTS 4096

struct fork {
    uint64_t share; /* of the lighter side, in units of 2^-64 */
    uint64_t key;
    bool is_left_lighter;
};

struct schedule {
    size_t part_count;
    struct fork *forks; /* number i parts the leaves up to i from those after it */
};

/* Consecutive turns of one part. */
struct schedule_run {
    size_t part;
    uint64_t first; /* how many it has had before these */
    uint32_t count;
    uint32_t at; /* where their tags lie */
};

/* The weights are finite and not negative, and one is above 0. Fails only for want of memory. */
bool schedule_init(struct schedule *schedule, const double *weights, size_t part_count, uint64_t key);
void schedule_deinit(struct schedule *schedule);

/* Writes how many of the first `turns` turns each part gets. */
void schedule_count(const struct schedule *schedule, uint64_t turns, uint64_t *counts);

/* Shares out `count` turns from `first` on. `tags` holds any number for each of them, and is sorted, stably, so that
 * those of a part lie together; `spare` is room for as many again. Returns how many runs it wrote, which is one for
 * each part that has a turn. */
size_t schedule_split(const struct schedule *schedule, uint64_t first, uint32_t count, uint32_t *tags, uint32_t *spare,
                      struct schedule_run *runs);
