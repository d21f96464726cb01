/* The run of batches from the daemon, from a cursor on, whatever becomes of the daemon meanwhile.
 *
 * It finds or starts a daemon, opens the source, and checks that each batch is the one that must come next. When the
 * connection is lost it makes another, opens the same pinned shards and asks for the batch after the last one that
 * arrived, so nothing is lost or repeated. One thread at a time. */
#pragma once

#include "client/batch.h"
#include "client/link.h"
#include "client/request.h"
#include "proto/address.h"
#include "proto/share.h"

#define SUPPLY_WARNINGS 16

struct supply {
    struct options options; /* change the order only through supply_stop */
    struct link link;
    struct writer request; /* the lasting fields of the open message */

    /* Where the daemon is, and how reaching it goes. */
    enum { ROUTE_GIVEN, ROUTE_SYSTEM, ROUTE_OWN } route;
    char path[PATH_MAX];
    bool is_greeted, is_open, is_refused; /* on this connection */
    bool was_refused_by_system;
    unsigned attempts, deaths; /* since the last batch */
    uint64_t retry_us, launched_us, life_us, waiting_since_us;
    bool is_waiting;
    tfrd_error trouble; /* why the last attempt failed */

    /* What the first open gave. */
    struct catalog *catalog;
    uint64_t records, skipped, fingerprint;
    char *pins;
    size_t pins_size;
    uint64_t scanned, to_scan;
    char *warnings[SUPPLY_WARNINGS];
    size_t warning_count;

    struct slots *slots;
    uint32_t *freed; /* slots that the daemon has not been told of */
    size_t freed_count;
    uint64_t run;
    bool is_running, is_started; /* it has a cursor; and this connection knows it */
    struct cursor expected;      /* of the next batch to arrive */
    tfrd_batch *first, *last;    /* that have arrived */
    bool has_failure;            /* which comes after those */
    tfrd_error failure;

    /* For the daemon's status. */
    struct cursor reported;
    uint64_t handed_records, handed_in_run, waited_us, reported_us;
};

int supply_init(struct supply *supply, const tfrd_options *options, tfrd_error *error);
void supply_deinit(struct supply *supply);

/* Works until the source is open and, if it is running, `first` is there. Else TFRD_AGAIN, or the failure. */
int supply_wait(struct supply *supply, int timeout_ms, tfrd_error *error);

/* Makes the batch at `cursor` the next, if it is not already. */
void supply_seek(struct supply *supply, struct cursor cursor);
void supply_stop(struct supply *supply);

/* Takes `first` for the program, as a copy if it holds most slots. NULL for want of memory. */
tfrd_batch *supply_take(struct supply *supply);

/* When supply_wait next has work that its socket will not announce, on the monotonic clock; 0 for now. */
uint64_t supply_due_us(const struct supply *supply);

/* The cursor after the step at `cursor`. */
struct cursor supply_after(const struct supply *supply, struct cursor cursor, uint64_t lanes);

/* For supply.c: acts on one message. A failure ends the connection. */
int supply_handle(struct supply *supply, const struct message *message, tfrd_error *error);

uint64_t clock_us(void);
