/* Counts memory against limits. An account has a parent, so that a client is held to its own limit, to its user's
 * and to the daemon's. Whatever is taken is held in a charge, which knows what to refund. Safe on any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct budget {
    struct budget *parent;
    atomic_uint_least64_t limit, used, peak;

    /* What is used, but not through an account that is passing. It has a counter of its own, because other threads
     * change two counters between the readings that a difference would need. */
    atomic_uint_least64_t lasting;
    bool is_passing;
};

/* All zeros holds nothing. */
struct charge {
    struct budget *budget;
    uint64_t bytes;
};

void budget_init(struct budget *budget, struct budget *parent, uint64_t limit);

/* The books must balance. */
void budget_deinit(struct budget *budget);

/* The first account, from `budget` upward, that has no room for `bytes`; or NULL. */
struct budget *budget_lacking(struct budget *budget, uint64_t bytes);

/* Adds to a charge, which is empty or already on this account. Takes nothing if some account has no room. */
bool charge_take(struct charge *charge, struct budget *budget, uint64_t bytes);

/* The same, past any limit: for memory that is already in use. */
void charge_force(struct charge *charge, struct budget *budget, uint64_t bytes);

void charge_reduce(struct charge *charge, uint64_t bytes);
void charge_refund(struct charge *charge);
