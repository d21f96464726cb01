/* Guesses the steps that suit a key from what the scan saw. A guess keeps every stored value where it can, and comes
 * with a note where it cannot, or where the bytes could mean something else. Safe on any thread. */
#pragma once

#include "record/schema.h"

struct guess {
    char steps[64]; /* empty if the key is best read as stored */
    char note[400]; /* a sentence without its full stop, or empty */
};

/* `examples` counts the records that could have the key. */
struct guess guess_steps(const struct schema_key *key, uint64_t examples);

/* A format such as "jpeg", "image" for several, "tensor", "text" or "binary"; NULL if it has no strings. */
const char *guess_content_name(const struct schema_content *content);
