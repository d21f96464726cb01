/* Receives a loader's batches, whatever becomes of the daemon meanwhile.
 *
 * It finds or starts a daemon, opens the source and starts the run. When the connection is lost it makes another, opens
 * the same pinned shards and starts the run again where it had got to. One thread at a time. */
#pragma once

#include "client/link.h"
#include "client/opened.h"
#include "client/question.h"
#include "client/request.h"
#include "client/route.h"
#include "client/run.h"
#include "client/silence.h"

#define RECEIVER_WARNINGS 16

/* How far the present connection has got. */
enum receiver_state { RECEIVER_UNCONNECTED, RECEIVER_CONNECTED, RECEIVER_GREETED, RECEIVER_OPEN };

/* What the daemon is told of the trainer, for its status. */
struct trainer_report {
    struct cursor cursor; /* of the next batch to be handed over */
    uint64_t records, batches_in_run, waited_us;
    uint64_t sent_us;
};

struct receiver {
    struct options options; /* change the order only after receiver_stop */
    struct writer request;  /* the lasting fields of the open message */
    abilities needs;
    char *variables; /* of proto/environment.h, as they were at the open */
    size_t variables_size;

    struct route route;
    uint64_t launched_us; /* when it started a daemon that has not answered yet, or 0 */
    tfrd_error trouble;   /* why the last attempt failed */

    enum receiver_state state;
    struct link link;
    char build[32];      /* the daemon's version */
    abilities abilities; /* the daemon's */
    struct slots *slots; /* of this connection, or NULL */

    uint64_t waiting_since_us; /* 0 unless the program is waiting */
    struct silence silence;

    struct opened_source source;
    uint64_t scanned, to_scan;
    char *warnings[RECEIVER_WARNINGS];
    size_t warning_count;

    struct run run;
    struct question question;
    struct trainer_report report;
};

/* It must be deinitialised, also on failure. */
int receiver_init(struct receiver *receiver, const tfrd_options *options, tfrd_error *error);
void receiver_deinit(struct receiver *receiver);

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

/* Takes the first batch for the program, as a copy if it holds most slots. NULL for want of memory. */
tfrd_batch *receiver_take(struct receiver *receiver);

/* The oldest warning, for the caller to free; or NULL. */
char *receiver_take_warning(struct receiver *receiver);

/* When receiver_wait next has work that its socket will not announce, on the monotonic clock; 0 for now. */
uint64_t receiver_due_us(const struct receiver *receiver);
