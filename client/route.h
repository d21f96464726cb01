/* Which daemon a loader asks, and what it does when a connection fails: try again, go on to the user's own daemon, or
 * give up. It opens no socket and reads no clock. One thread at a time. */
#pragma once

#include "proto/address.h"

#define ROUTE_MAX_DEATHS 8 /* with no batch in between */

enum route_kind { ROUTE_GIVEN, ROUTE_SYSTEM, ROUTE_OWN };

struct route {
    enum route_kind kind;
    char path[PATH_MAX];
    char system_answer[256]; /* why the system service was left, if that may explain a later failure */

    unsigned attempts, deaths; /* since the last batch */
    uint64_t first_death_us;
    uint64_t retry_us; /* when to connect next */
};

/* How a connection ended. */
enum ending {
    ENDING_UNREACHED, /* nothing answered */
    ENDING_STRANGER,  /* what answered did not greet: it is full, or of another protocol, or no tfrd at all */
    ENDING_UNABLE,    /* the daemon lacks what the loader needs, or is of another release and took it for a mistake */
    ENDING_REFUSED,   /* the daemon gave an error */
    ENDING_DIED,      /* the daemon went away */
    ENDING_CUT,       /* the daemon lost the remote one that it was fetching from */
};

struct route_failure {
    enum ending ending;
    bool has_opened; /* on any connection: the loader is then bound to its daemon */
    uint64_t now_us, timeout_us;
};

/* `address` is the option's value, and may be empty. A relative one starts from `folder`. */
int route_init(struct route *route, const char *address, const char *folder, tfrd_error *error);

/* `error` says why the connection ended. Returns TFRD_OK if another, at `retry_us`, is worth trying. */
int route_recover(struct route *route, struct route_failure failure, tfrd_error *error);

/* A batch has come, so earlier failures no longer count. */
void route_note_success(struct route *route);
