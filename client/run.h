/* The batches from one cursor on, as they arrive. It outlasts connections: each new one is asked for the batch after
 * the last that arrived, so nothing is lost or repeated. One thread at a time.
 *
 * The order is the daemon's business. It says where the batch after each lies, and here they are only checked to chain.
 */
#pragma once

#include "client/batch.h"
#include "proto/share.h"

enum run_state {
    RUN_STOPPED, /* no batch is wanted */
    RUN_UNSENT,  /* batches are wanted, and this connection has not been told */
    RUN_STARTED,
    RUN_PAUSED, /* the daemon has sent all that it will, until it is started again at `expected` */
    RUN_FAILED, /* `failure` follows the batches that have arrived */
};

struct run {
    enum run_state state;
    uint64_t number;          /* of the last start; batches of any other are dropped */
    struct cursor expected;   /* of the next batch to arrive */
    tfrd_batch *first, *last; /* that have arrived */
    tfrd_error failure;

    /* A check asks only whether the daemon could start at `expected`, and brings no batches. */
    enum { RUN_FOR_BATCHES, RUN_FOR_CHECK, RUN_FOR_CHECK_OF_ANY_NODES } purpose;
    bool is_answered; /* by a "started" message */
    char *mix;        /* what the run's cursors count from, until the loader takes it over; or NULL */
};

/* Drops the batches that have arrived. */
void run_stop(struct run *run);

/* Whether the next batch to be taken is the one at `cursor`. */
bool run_is_at(const struct run *run, struct cursor cursor);

void run_restart(struct run *run, struct cursor cursor);
void run_fail(struct run *run, const tfrd_error *error);

/* Takes a "started" message. */
int run_take_answer(struct run *run, const struct message *message, tfrd_error *error);

/* Takes the items of a "batches" message. `share` stands in for a daemon that does not say where the next lies. */
int run_receive(struct run *run, const struct message *message, struct catalog *catalog, struct slots *slots,
                const struct share *share, tfrd_error *error);

/* Removes `first`, which is then the caller's. */
tfrd_batch *run_shift(struct run *run);
