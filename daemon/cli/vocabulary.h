/* A key's different values, commonest first, for `tfrd inspect --vocabulary`.
 *
 * The counts are exact in any memory: when the table is full, it keeps only the values in the lower half of its range
 * of hashes, and the shards are read again for the rest. */
#pragma once

#include "cli/shards.h"

struct vocabulary_request {
    const char *key; /* as stored, or with [] after it for a feature list */
    uint64_t top;    /* how many values at most */
    uint64_t memory; /* bytes: half for counting, and half for the result */
};

#define VOCABULARY_DEFAULTS ((struct vocabulary_request){.top = UINT64_MAX, .memory = GiB})

/* Prints one JSON list. Values that are equally common come in their own order. */
int vocabulary_print(const struct shards *shards, const struct schema *schema, const struct vocabulary_request *request,
                     tfrd_error *error);
