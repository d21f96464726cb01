#include "proto/ability.h"

#include <assert.h>

static const char *const names[ABILITY_COUNT] = {
    [ABILITY_NEXT] = "next", [ABILITY_TRACE] = "trace",     [ABILITY_CHOICE] = "choice",
    [ABILITY_GET] = "get",   [ABILITY_URLS] = "urls",       [ABILITY_CHECK] = "check",
    [ABILITY_MIX] = "mix",   [ABILITY_BUCKETS] = "buckets", [ABILITY_TFDS] = "tfds",
};

const char *ability_name(enum ability ability)
{
    assert(ability < ABILITY_COUNT && names[ability]);
    return names[ability];
}

const char *abilities_first_name(abilities set)
{
    assert(set);
    return ability_name((enum ability)__builtin_ctzll(set));
}
