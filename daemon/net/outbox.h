/* Messages on their way to a transport, with the descriptors and payloads that go between them.
 * Its connection lends it to one thread at a time. Only the loop fills or clears it. */
#pragma once

#include "base/buffer.h"
#include "net/transport.h"
#include "proto/message.h"

/* What is sent when the messages have been sent up to `at`. */
struct attachment {
    size_t at;
    int fd;      /* passed with the byte at `at`; or -1 for a payload */
    void *owner; /* keeps the payload's bytes until it is released */
    void (*release)(void *owner);
    const uint8_t *data;
    size_t size;
};

/* All zeros is empty. */
struct outbox {
    msgpack_sbuffer bytes;
    size_t sent;
    struct buffer attachments;
    size_t next_attachment;
    size_t released; /* attachments */
    bool has_moved;  /* some bytes, since the caller cleared this */
};

void outbox_deinit(struct outbox *outbox);
bool outbox_is_drained(const struct outbox *outbox);

/* For a drained one: lets go of what was sent, and takes all that is in `writer` and `attachments`. */
void outbox_refill(struct outbox *outbox, struct writer *writer, struct buffer *attachments);

/* Sends about `most` bytes. Returns 0 once all is sent, a count if it stopped at `most`, or what the transport said. */
ssize_t outbox_send(struct outbox *outbox, struct transport *transport, size_t most);

/* Lets go of the payloads that have been sent. */
void outbox_release_sent(struct outbox *outbox);

/* Lets go of an array of attachments, and empties it. */
void attachments_clear(struct buffer *attachments);
