/* Cursors on the wire, and the "start" message, with which a client begins a run or has a state checked. It belongs to
 * the loop. */
#pragma once

#include "server/session.h"
#include "stream/stream.h"

/* A whole cursor, as one array. */
void put_cursor(struct writer *writer, const char *key, struct cursor cursor);

/* The fields for what all the batches of a message share. */
void put_cursor_form(struct writer *writer, struct cursor cursor);

/* A run that cannot start fails alone, and the session goes on. Any other failure ends it. */
int start_run(struct session *session, struct stream *stream, const struct message *message, tfrd_error *error);
