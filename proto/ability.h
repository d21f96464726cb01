/* What a daemon can do beyond the first release. Safe on any thread.
 *
 * A daemon lists its abilities in its hello, and a request lists those that it needs. Unknown fields are ignored, so
 * without that an older daemon would serve something else than what was asked. Abilities travel by name, and a name
 * never changes. To add one, add a value here and its name in ability.c. */
#pragma once

#include <stdint.h>

enum ability {
    ABILITY_NEXT,    /* each "batches" message says where the batch after it lies */
    ABILITY_TRACE,   /* the option trace */
    ABILITY_CHOICE,  /* split, where and indices */
    ABILITY_GET,     /* the messages "get" and "chosen" */
    ABILITY_URLS,    /* sources that are URLs, and the option index */
    ABILITY_CHECK,   /* a start may only ask whether it could */
    ABILITY_MIX,     /* parts, and epoch_size */
    ABILITY_BUCKETS, /* bucket_by */
    ABILITY_TFDS,    /* the expression below */
    ABILITY_COUNT,
};

/* A feature with this expression stands for all those that a TFDS folder's features.json describes. */
#define TFDS_EXPRESSION "@tfds"

/* A set of abilities. */
typedef uint64_t abilities;

#define ABILITY_BIT(ability) (UINT64_C(1) << (ability))
#define ALL_ABILITIES (ABILITY_BIT(ABILITY_COUNT) - 1)

const char *ability_name(enum ability ability);

/* The name of the first in a set that is not empty. */
const char *abilities_first_name(abilities set);
