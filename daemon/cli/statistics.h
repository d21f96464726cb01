/* The minimum, maximum, mean and deviation of each key's numbers, for `tfrd inspect --stats`. One pass over the shards,
 * on every core, in memory that depends only on the number of keys. */
#pragma once

#include <jansson.h>

#include "cli/shards.h"

/* Of finite numbers. A long double holds every int64. */
struct moments {
    uint64_t count, not_finite;
    long double min, max, mean;
    long double squares; /* of the distances from the mean, summed */
};

/* Gives the moments of each key of the schema, in its order, for the caller to free. */
int statistics_gather(const struct shards *shards, const struct schema *schema, struct moments **all,
                      tfrd_error *error);

void statistics_print(const struct schema *schema, const struct moments *all);

/* NULL if the key has no numbers. */
json_t *statistics_json(const struct schema_key *key, const struct moments *moments);
