/* Answers a "status" message with JSON. A user sees their own trainers, and the administrator all. On the loop. */
#pragma once

#include "server/session.h"
#include "stream/engine.h"

/* The daemon, beside the asker's fellow sessions. */
struct status_subject {
    const struct engine *engine;
    const struct list *preloads;
    uint64_t started_ms;
};

int status_send(struct session *asker, const struct status_subject *subject, tfrd_error *error);
