/* Starts the user's own daemon. Safe on any thread. */
#pragma once

#include "proto/error.h"

/* Returns when a daemon listens at `socket`, or soon will: one that raced with this one counts. */
int launch_daemon(const char *socket, tfrd_error *error);
