/* One thing that is asked of a site, until it is answered: signs the request, follows redirects and a change of region,
 * renews credentials, and tries again after whatever may pass, with back-off and jitter.
 *
 * Errors say what to do, and name neither the URL nor any secret. Blocks; an exchange belongs to one thread. */
#pragma once

#include "storage/remote/site.h"

struct exchange {
    struct site *site;
    const char *method; /* NULL for GET */
    const char *path;   /* of a file, or the site's name for a listing */
    const char *query;  /* encoded and sorted, or NULL */
    struct bytes body;
    uint64_t first, end; /* the range, if `end` is not 0 */
    const char *version; /* that the object must have, or NULL */
    const atomic_bool *cancel;

    /* The failures since anything last came. All zeros at first. */
    unsigned failures;
    uint64_t first_failure_ms;

    bool is_missing_object; /* out: it failed since there is no such object, though the bucket may be there */
};

/* Gives a transfer whose reply has a status of 2xx, 412 or 416. */
int exchange_start(struct exchange *exchange, struct http_transfer **transfer, tfrd_error *error);

/* After `error` ended a transfer: waits, and returns TFRD_OK if the exchange should be started again. */
int exchange_back_off(struct exchange *exchange, tfrd_error *error);

/* All of an exchange whose reply has at most `limit` bytes. The caller deinitialises `body`, also on failure. */
int exchange_fetch(struct exchange *exchange, size_t limit, struct buffer *body, tfrd_error *error);
