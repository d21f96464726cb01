/* The producer for shards that this daemon reads itself: it opens the source, and then puts a stream's batches into the
 * protocol's words. It belongs to the loop. */
#pragma once

#include "server/session.h"
#include "stream/engine.h"

/* Becomes the session's producer. */
int feed_open(struct session *session, struct engine *engine, const struct message *message, tfrd_error *error);
