/* Cuts an epoch's positions into steps, and a step into one run for each rank.
 *
 * Pure, and with no memory: a step depends on the position alone, which is why a checkpoint needs no more. Client and
 * daemon both compute it. Saved states rely on it, so any change of output needs a new ORDER_VERSION. */
#pragma once

#include "proto/options.h"

#define ORDER_VERSION 1

struct share {
    uint64_t records, batch_size, world_size, rank;
    enum last_batch last_batch;
};

struct share_step {
    uint64_t taken;        /* positions, by all ranks together; 0 if the epoch has no more steps */
    uint64_t first, valid; /* this rank's run of them, once they are grouped by lane */
    uint64_t rows;         /* the valid ones, then fillers */
    bool is_last;
};

struct share share_of(const struct options *options, uint64_t records);
struct share_step share_step(const struct share *share, uint64_t position);

/* In a whole epoch. */
uint64_t share_steps(const struct share *share);

/* Refuses an epoch of no steps. */
int share_check(const struct share *share, tfrd_error *error);
