/* Turns a choice into a table of rows. Jobs sift a few portions at a time, and another adds each to the table in order,
 * so the result depends on no timing and the memory is bounded. One pass serves all who wait for an equal choice, and
 * its table serves later opens for as long as anyone holds it. */
#pragma once

#include "dataset/choice.h"

struct choice_pass;

struct choice_waiter {
    struct list link;
    struct choice_pass *pass;

    /* `rows` is NULL on failure, and lasts until this returns. */
    void (*done)(struct choice_waiter *waiter, struct rows *rows, const tfrd_error *error);
};

/* A table that is held already, with no new reference; or NULL. */
struct rows *choice_find_rows(struct dataset *dataset, const struct choice *choice);

/* Takes the choice, also on failure. */
int choice_await(struct dataset *dataset, struct choice *choice, struct choice_waiter *waiter, tfrd_error *error);

/* The pass is cancelled when nobody waits for it any more. */
void choice_stop_waiting(struct choice_waiter *waiter);

/* Adds to both counts, in bytes of records. */
void choice_progress(const struct choice_waiter *waiter, uint64_t *done, uint64_t *total);
