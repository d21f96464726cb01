/* Reads an "open" message as a request for each of its parts. A part has the message's fields wherever it has none of
 * its own, and is then checked for access like any open. It belongs to the loop. */
#pragma once

#include "dataset/parts_open.h"
#include "server/session.h"

/* `inherited_bytes` is about what the parts' copies of shared fields take. The caller deinitialises the request, also
 * on failure. */
int parts_request_read(struct parts_request *request, const struct session *session, const struct message *message,
                       uint64_t *inherited_bytes, tfrd_error *error);
