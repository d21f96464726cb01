/* Whatever makes a session's batches: a feed from this machine's shards, or a relay from another daemon. The session
 * knows no more of either than this. It belongs to the loop. */
#pragma once

#include "proto/message.h"

struct producer;
struct dataset;

/* For the status. */
struct producer_status {
    const char *state;
    char waits_for[1024]; /* "" if it owes nothing */
};

struct producer_type {
    /* Takes any message that follows the open. A failure ends the session. */
    int (*handle)(struct producer *producer, const struct message *message, tfrd_error *error);

    /* Called ten times a second, from any message on, for as long as it returns true. */
    bool (*beat)(struct producer *producer);

    void (*describe)(const struct producer *producer, struct producer_status *status);
    bool (*reads)(const struct producer *producer, const struct dataset *dataset);

    /* Stops. It holds a reference to the session for any work that is still out, and is freed with the session. */
    void (*close)(struct producer *producer);
    void (*free)(struct producer *producer);
};

struct producer {
    const struct producer_type *type;
};
