/* Joins a session to a stream: turns its messages into calls, and the stream's events into messages. */
#pragma once

#include "server/session.h"

/* The answer follows when the dataset is scanned. */
int feed_open(struct session *session, const struct message *message, bool is_owner, tfrd_error *error);

/* For "start" and "release". A failure ends the session. */
int feed_steer(struct session *session, const struct message *message, tfrd_error *error);
