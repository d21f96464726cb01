/* Whether a loader's least need can be met for as long as it lives, beside what others were promised.
 *
 * Slots are a loader's for good. Blocks and working space are held in turns, so only the largest such need counts.
 * Pure arithmetic: safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"
#include "proto/error.h"

/* The memory through which blocks go into the spill file. */
#define SPILL_STAGING (5 * MiB)

/* The blocks that a loader must be able to hold at one time. Start from all zeros. */
struct block_need {
    uint64_t window_bytes; /* of the records that are mixed together */
    uint64_t cost;         /* to the budget, if each dataset is read in one lane */
    uint64_t lanes_cost;   /* in all the lanes that are read side by side */
    uint64_t lanes_copied; /* the part of that which could lie in the spill file instead */
    uint64_t pool_bytes;   /* for sorting rows into buckets, which like slots is not held in turns */
};

struct need {
    uint64_t slot_count, slot_bytes;
    uint64_t working_bytes; /* for one job */
    struct block_need blocks;
};

struct room {
    uint64_t memory, user_memory, client_memory; /* the limits */
    uint64_t machine_memory, spill;
    uint64_t own_fixed; /* the loader's plan and tables */
    uint64_t fixed;     /* those of all loaders, with the indexes and whatever else cannot be taken back */
    uint64_t others_slots, others_turn; /* the sum, and the largest need_turn_bytes */
    uint64_t user_others;               /* slots and tables of the same user's other loaders */
    bool is_alone;

    /* What loaders share counts against user_memory only if the configuration sets that. */
    bool user_pays_for_shared;
    uint64_t own_indexes, user_indexes; /* of the loader's datasets, and of the user's further ones */
};

/* With the pools. Saturates. */
uint64_t need_slot_bytes(const struct need *need);

/* The memory that a loader must have during its turn, besides its slots. */
uint64_t need_turn_bytes(const struct need *need, uint64_t spill);

/* TFRD_OK; a LimitError if the need could never be met; or TFRD_AGAIN, with the LimitError filled, if it could be once
 * others have closed. An open must also fit `memory` with no spill file, so that a trainer alone does not depend on
 * the disk. */
int admission_check(const struct need *need, const struct room *room, bool is_open, tfrd_error *error);
