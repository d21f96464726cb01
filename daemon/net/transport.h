/* Bytes over a socket that does not block, plain or through TLS. One thread at a time. */
#pragma once

#include "net/tls.h"

/* What a call returns in place of a count. */
enum {
    TRANSPORT_WAIT = -1,    /* until the socket is readable, or writable if `wants_write` */
    TRANSPORT_CLOSED = -2,  /* or broken; `reason` says how */
    TRANSPORT_REFUSED = -3, /* the other end does not hold the key, or does not speak TLS */
};

struct transport {
    int fd;
    SSL *tls; /* or NULL */
    bool is_established, wants_write;
    const char *reason;
};

void transport_deinit(struct transport *transport);

/* Returns 0 once both ends have proved that they hold the key, and at once without TLS. */
int transport_establish(struct transport *transport);

/* Descriptors that the other end sends are dropped by the kernel. */
ssize_t transport_read(struct transport *transport, void *data, size_t size);

/* Whether there are bytes to read that polling would not show. */
bool transport_has_buffered(const struct transport *transport);

/* Sends `passed_fd` along, unless it is -1. */
ssize_t transport_write(struct transport *transport, const void *data, size_t size, int passed_fd);

/* Returns 0 when all that was written has reached the socket. */
int transport_flush(struct transport *transport);

/* For TCP: no delay for small messages, and a peer that has vanished is given up after about `seconds`. */
void transport_tune(int fd, int seconds);
