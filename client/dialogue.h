/* What a loader and its daemon say to each other, and what the loader knows from that.
 *
 * It outlasts connections: each new one is sent the same open, with the pinned shards, and then the run and the
 * question from where they had got to. It never waits, and client/receiver.h decides when and where to connect. One
 * thread at a time. */
#pragma once

#include "client/link.h"
#include "client/opened.h"
#include "client/question.h"
#include "client/request.h"
#include "client/run.h"

#define DIALOGUE_WARNINGS 16

/* How far the present connection has got. */
enum dialogue_state { DIALOGUE_UNCONNECTED, DIALOGUE_CONNECTED, DIALOGUE_GREETED, DIALOGUE_OPEN };

/* What the daemon is told of the trainer, for its status. */
struct trainer_report {
    struct cursor cursor; /* of the next batch to be handed over */
    uint64_t records, batches_in_run, waited_us;
    uint64_t sent_us;
};

struct dialogue {
    struct options options; /* change the order only while the run is stopped */
    struct writer request;  /* the lasting fields of the open message */
    abilities needs;
    char *variables; /* of proto/environment.h, as they were at the open */
    size_t variables_size;

    enum dialogue_state state;
    struct link link;
    char build[32];      /* the daemon's version */
    abilities abilities; /* the daemon's */
    struct slots *slots; /* of this connection, or NULL */

    struct opened_source source;
    uint64_t scanned, to_scan;
    char *warnings[DIALOGUE_WARNINGS];
    size_t warning_count;

    struct run run;
    uint64_t end_epoch; /* of the program's pass, or UINT64_MAX */
    bool has_paused;    /* once; a program that went on then will again */
    struct question question;
    struct trainer_report report;
};

/* What a message shows of the daemon's health. */
enum sign {
    SIGN_NONE,
    SIGN_STALL,    /* its reads have stalled, and the error says on what */
    SIGN_LIFE,     /* it is working */
    SIGN_DELIVERY, /* a batch or an answer has come */
};

/* It must be deinitialised, also on failure. */
int dialogue_init(struct dialogue *dialogue, const tfrd_options *options, const char *address, tfrd_error *error);
void dialogue_deinit(struct dialogue *dialogue);

/* Once the link has connected. A system service is sent no credentials. */
void dialogue_begin(struct dialogue *dialogue, bool is_system_service);
void dialogue_disconnect(struct dialogue *dialogue);

/* Sends what the daemon has not been told yet, without waiting. */
enum link_result dialogue_send(struct dialogue *dialogue);

/* A failure must end the connection. */
int dialogue_take_message(struct dialogue *dialogue, const struct message *message, enum sign *sign, tfrd_error *error);

/* Whether what the program waits for is there: an answer, the open, or a batch or the run's failure. */
bool dialogue_is_satisfied(const struct dialogue *dialogue);

/* While a trainer sleeps, the daemon may take back the batches that wait for it. They are then asked for again. */
void dialogue_claim_first(struct dialogue *dialogue);

/* Takes the first batch for the program, as a copy if it holds most slots. NULL for want of memory. */
tfrd_batch *dialogue_take_batch(struct dialogue *dialogue);

/* Only from here on does a saved state count from the run's mix, so that a mere peek leaves no trace. */
void dialogue_adopt_mix(struct dialogue *dialogue);

/* The oldest warning, for the caller to free; or NULL. */
char *dialogue_take_warning(struct dialogue *dialogue);
