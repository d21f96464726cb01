/* AWS's Signature Version 4, for S3. libcurl's own leaves out a header that AWS requires. Pure; safe on any thread. */
#pragma once

#include "storage/remote/credentials.h"

struct signature_request {
    const char *method;
    const char *url; /* with its path and query encoded as the signature wants them, and the query sorted */
    struct bytes body;
    const char *region;
    time_t now;
};

/* Adds the headers that sign the request. Fails only for want of memory. */
bool signature_add(struct buffer *headers, const struct signature_request *request,
                   const struct credentials *credentials);
