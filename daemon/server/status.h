/* The daemon's state as JSON. Users see their own sessions and those sessions' datasets; administrators see all. */
#pragma once

#include "server/session.h"

int status_send(struct session *asker, tfrd_error *error);
