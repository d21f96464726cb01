/* One HTTP request and its reply, on libcurl. The caller pulls the body, so nothing is held but what it asked for.
 *
 * Nothing here retries, signs or follows a redirect, and nothing is taken from the process's own environment. A
 * transfer blocks, and belongs to one thread at a time. Connections are kept between transfers, for any thread. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "storage/remote/reply.h"

struct http_request {
    const char *method; /* NULL for GET */
    const char *url;
    struct bytes headers;  /* from http_add_header */
    struct bytes body;     /* of a PUT or a POST */
    const char *user;      /* "name:password", percent-encoded; or NULL */
    struct bytes settings; /* for proxies and certificates */
    bool is_direct;        /* through no proxy */
    unsigned stall_ms;     /* how long it may go with no byte moving */
    const atomic_bool *cancel;
};

/* Fails for want of memory, and for a value that would break out of its line. */
bool http_add_header(struct buffer *headers, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);

struct http_transfer;

/* Errors here name no URL. TFRD_ERROR_UNAVAILABLE marks those that may pass. */

/* Sends the request, and returns once the reply's headers have come. On failure nothing is left to end. */
int http_start(struct http_transfer **transfer, const struct http_request *request, tfrd_error *error);
void http_end(struct http_transfer *transfer);

const struct reply *http_reply(const struct http_transfer *transfer);

/* Where a redirect leads, as a whole URL for the caller to free; or NULL. */
char *http_location(const struct http_transfer *transfer);

/* Gives at least one byte of the body, or 0 at its end, or -1. */
ssize_t http_read(struct http_transfer *transfer, void *data, size_t size, tfrd_error *error);

/* Appends the rest of the body, and a NUL that the size does not count. More than `limit` bytes are a DataError. */
int http_read_all(struct http_transfer *transfer, size_t limit, struct buffer *body, tfrd_error *error);

/* All of a short exchange. The caller deinitialises `body`, also on failure. */
int http_fetch(const struct http_request *request, unsigned *status, struct buffer *body, tfrd_error *error);

/* Whether a reply with this status may be another the next time. */
bool http_status_may_pass(unsigned status);

void http_close_idle_connections(void);

uint64_t http_now_ms(void);
