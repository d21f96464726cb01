/* The authorities whose certificates a caller trusts. Safe on any thread. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

#include "base/bytes.h"

struct trust {
    char *file, *folder; /* either may be NULL, and with neither libcurl has its own */
};

/* Once, after libcurl has been started and before all else here. */
void trust_start(void);

/* Finds them in a caller's settings, or else takes the system's. */
void trust_init(struct trust *trust, struct bytes settings);
void trust_deinit(struct trust *trust);

/* A connection that was made under one trust may serve only requests with an equal hash. */
uint64_t trust_hash(const struct trust *trust);

/* The handle borrows the trust until it is reset. */
void trust_apply(const struct trust *trust, CURL *easy);
