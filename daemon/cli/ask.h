/* One question to a running daemon. It never starts one. */
#pragma once

#include <jansson.h>

#include "client/link.h"
#include "proto/address.h"

/* `socket`, else $TFRD_ADDRESS, else the user's own daemon if it runs, else the system's. */
int ask_find(const char *socket, char path[PATH_MAX], tfrd_error *error);

int ask_status(const char *path, json_t **status, tfrd_error *error);

/* Returns once the daemon has let go of its socket. */
int ask_to_stop(const char *path, tfrd_error *error);

/* status[group][name], or status[name] with a NULL group; 0 if there is none. */
double status_number(const json_t *status, const char *group, const char *name);
