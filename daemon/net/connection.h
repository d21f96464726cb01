/* Messages over a transport. Both directions are bounded: a peer that sends too much, or stops reading and goes on
 * asking, is cut off. Every function belongs to the loop, and none blocks.
 *
 * Bytes move in turns. A plain connection takes its turns on the loop, where they are a few system calls. One with TLS
 * takes them on a worker, which is lent the transport, the inbox and the outbox meanwhile. */
#pragma once

#include "base/bytes.h"
#include "base/memory.h"
#include "net/inbox.h"
#include "net/outbox.h"

/* What all connections share. */
struct network {
    struct memory *memory;
    struct pool tls_workers;
};

/* Returns 0 or an errno value. */
int network_init(struct network *network, struct memory *memory, unsigned threads);

/* Once every connection has gone. The loop must run once more before it is freed. */
void network_deinit(struct network *network);

struct connection;

/* They may call any function below. After connection_close, only `on_closed` is called, once, and frees the owner. */
struct connection_handlers {
    void (*on_message)(struct connection *connection, const struct message *message);
    void (*on_lost)(struct connection *connection, int code, const char *reason); /* it must then be closed */
    void (*on_closed)(struct connection *connection);

    /* Both NULL, unless messages are followed by payloads. The first gets the connection as its context. */
    payload_finder *find_payloads;
    void (*on_partial)(struct connection *connection); /* a part of a payload has come */
};

enum connection_state {
    CONNECTION_OPEN,
    CONNECTION_CLOSING, /* it has one more turn, to send what is left */
    CONNECTION_CLOSED,
};

/* One turn's orders, and its outcome. */
struct connection_turn {
    struct job job;
    bool is_running, reads;
    ssize_t read_result, write_result;
    uint64_t received;
};

struct connection {
    struct network *network;
    const struct connection_handlers *handlers;
    enum connection_state state;
    uv_poll_t poll;
    int events; /* that are being polled for */
    struct deferred next_turn;
    bool may_have_input;
    bool is_paused; /* it reads nothing. Whoever clears this calls connection_send */

    struct budget *budget; /* pays for messages that are not small */
    struct charge charge;
    size_t message_limit;

    struct writer output;      /* write here, then call connection_send */
    struct buffer attachments; /* of `output` */

    struct connection_turn turn;
    uint64_t moved_ms; /* when it last sent something, or had nothing to send */
    struct transport transport;
    struct inbox inbox;
    struct outbox outbox;
};

/* Takes the socket and `tls`, which may be NULL. If it fails they are freed, and no handler is called. */
bool connection_init(struct connection *connection, struct network *network, int fd, SSL *tls,
                     const struct connection_handlers *handlers);

/* Tries once more to send what is waiting. */
void connection_close(struct connection *connection);

static inline bool connection_is_open(const struct connection *connection)
{
    return connection->state == CONNECTION_OPEN;
}

/* Starts to send what is in `output`, before the loop next waits. */
void connection_send(struct connection *connection);
bool connection_is_sending(const struct connection *connection);

/* Writes whole frames to `output`, and sends them. */
void connection_send_frames(struct connection *connection, const void *frames, size_t size);

/* Passes `fd`, and closes it, with the next message that is written. */
void connection_attach_fd(struct connection *connection, int fd);

/* Sends bytes from where they lie, after the messages written so far. Their owner is released once they have gone or
 * never will, which may be at once. */
void connection_attach_payload(struct connection *connection, struct bytes bytes, void *owner,
                               void (*release)(void *owner));

/* For how long the peer has read nothing, if a payload of any owner but `except` waits for it; else 0. */
uint64_t connection_payload_wait_ms(const struct connection *connection, const void *except);
