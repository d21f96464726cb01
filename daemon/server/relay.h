/* The producer that fetches a session's batches from a remote daemon, straight into the client's slots. It belongs to
 * the loop.
 *
 * Messages pass through in both directions, and each end has a slab of the same shape, so the client's releases keep
 * as many batches in flight as it has slots. When the link breaks the session ends, and the client's own reconnection
 * does the rest. Nothing that the remote daemon says is trusted with our memory. */
#pragma once

#include "server/session.h"
#include "stream/engine.h"

/* Becomes the session's producer. */
int relay_open(struct session *session, struct engine *engine, const struct message *message, tfrd_error *error);
