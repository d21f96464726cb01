/* Messages over a transport, on the loop. Both directions are bounded: a peer that sends too much, or stops reading
 * and goes on asking, is cut off. Nothing here blocks. */
#pragma once

#include "base/buffer.h"
#include "net/transport.h"
#include "proto/message.h"
#include "stream/engine.h"

struct connection;

/* They may call any function below. After connection_close, only `on_closed` is called, once, and frees the owner. */
struct connection_handlers {
    void (*on_message)(struct connection *connection, const struct message *message);
    void (*on_payload)(struct connection *connection); /* what connection_expect asked for has come */
    void (*on_lost)(struct connection *connection, int code, const char *reason); /* it must then be closed */
    void (*on_closed)(struct connection *connection);
};

struct connection {
    uv_poll_t poll;
    struct deferred flush;
    struct engine *engine;
    struct transport transport;
    const struct connection_handlers *handlers;
    struct budget *budget; /* pays for messages that are not small */
    size_t message_limit;
    int events;
    bool is_closed;

    struct buffer input;
    size_t input_at;
    struct charge charge;
    uint8_t *payload;
    size_t payload_left;
    uint64_t received;

    struct writer output; /* write here, then call connection_send */
    size_t output_at;
    struct list attachments;
    size_t attachment_count;
};

/* Takes the socket and `tls`, which may be NULL. If it fails they are freed, and no handler is called. */
bool connection_init(struct connection *connection, struct engine *engine, int fd, SSL *tls,
                     const struct connection_handlers *handlers);

/* Tries once more to send what is waiting. */
void connection_close(struct connection *connection);

/* Sends what is in `output`, before the loop next waits. */
void connection_send(struct connection *connection);
bool connection_is_sending(const struct connection *connection);

/* Passes `fd`, and closes it, with the next message that is written. */
void connection_attach_fd(struct connection *connection, int fd);

/* Sends the start of a slot after the messages written so far. */
void connection_attach_payload(struct connection *connection, struct slab *slab, size_t slot, size_t size);

/* From a handler: the next `size` bytes, at least one, are no message and go to `data`. */
void connection_expect(struct connection *connection, uint8_t *data, size_t size);
