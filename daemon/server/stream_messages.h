/* A stream's outputs and batches on the wire. It belongs to the loop. */
#pragma once

#include "server/session.h"
#include "stream/stream.h"

/* These two add fields to the message "opened". */
void put_totals(struct writer *output, const struct stream *stream);
void put_outputs(struct writer *writer, const struct plan *plan);

/* Names the batches' slots to a local client, and sends their bytes to a remote one. */
void send_batches(struct session *session, const struct stream *stream, struct batch *const *batches, size_t count);
