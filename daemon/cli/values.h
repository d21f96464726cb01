/* Reads the values of a shard's keys, for the reports that need more than its index holds. Damaged records, and those
 * that are no Examples, are passed over. Blocks; safe on any thread. */
#pragma once

#include "cli/shards.h"
#include "record/example.h"

struct value_visitor {
    const struct schema *schema;

    /* Whether a key of the schema is to be visited. */
    bool (*wants)(void *context, const struct schema_key *key);

    /* Takes one run of a key's values, as example_next_run gives it. */
    int (*visit)(void *context, const struct schema_key *key, enum example_kind kind, struct bytes run,
                 tfrd_error *error);
    void *context;
};

/* Adds the bytes of the file that it has read to `progress`. */
int values_read(const struct shards *shards, size_t shard, const struct value_visitor *visitor,
                atomic_uint_least64_t *progress, tfrd_error *error);
