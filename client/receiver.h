/* Waits for what a loader wants, whatever becomes of the daemon meanwhile.
 *
 * It finds or starts a daemon and carries the dialogue on with it. When the connection is lost it makes another, and
 * when the daemon is silent for too long it gives up. One thread at a time. */
#pragma once

#include "client/dialogue.h"
#include "client/route.h"
#include "client/silence.h"

struct receiver {
    struct dialogue *dialogue;

    struct route route;
    uint64_t launched_us; /* when it started a daemon that has not answered yet, or 0 */
    tfrd_error trouble;   /* why the last attempt failed */

    uint64_t waiting_since_us; /* 0 unless the program is waiting */
    struct silence silence;
};

/* The dialogue must last as long as it does. It needs no deinit. */
int receiver_init(struct receiver *receiver, struct dialogue *dialogue, const char *address, const char *folder,
                  tfrd_error *error);

/* Works until the source is open and, if batches are wanted, the first is there. Else TFRD_AGAIN, or the failure. */
int receiver_wait(struct receiver *receiver, int timeout_ms, tfrd_error *error);

/* The program has stopped waiting, so the next wait gets the whole timeout. */
void receiver_end_wait(struct receiver *receiver);

/* Makes the batch at `cursor` the next, if it is not already. */
void receiver_seek(struct receiver *receiver, struct cursor cursor);
void receiver_stop(struct receiver *receiver);

/* Has the daemon check a state's cursor, and the mix if it has one, which it takes. It waits for the answer, which may
 * put the cursor in other terms, and keeps the mix if all is well. */
int receiver_check(struct receiver *receiver, struct cursor *cursor, char *mix, bool knows_nodes, tfrd_error *error);

/* Works until the question has a good answer. Else TFRD_AGAIN, or the failure, and then the question is forgotten. */
int receiver_wait_for_answer(struct receiver *receiver, int timeout_ms, tfrd_error *error);

/* When receiver_wait next has work that its socket will not announce, on the monotonic clock; 0 for now. */
uint64_t receiver_due_us(const struct receiver *receiver);
