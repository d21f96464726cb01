/* Finds the keys that an expression names in the schema, and adds them to its column. Safe on any thread. */
#pragma once

#include "feature/compile/compile.h"

/* The context feature of this name, or else the feature list. NULL with the error set if there is none. */
const struct schema_key *keys_find(struct compiler *compiler, struct bytes name, bool wants_list);

/* Adds a key of which only the place and `is_list` are set. NULL with the error set. */
struct column_key *keys_add(struct compiler *compiler, const struct schema_key *key);

/* Adds the keys that one argument of a stack names. Braces, as in I{1..13} or {x,y}_min, give their keys in the order
 * written, and each must exist. The wildcards *, ? and [...] give theirs in natural order: x2 before x10. */
int keys_add_matching(struct compiler *compiler, const struct key_name *pattern);

static inline const struct schema_key *keys_stored(const struct compiler *compiler, const struct column_key *key)
{
    return &compiler->request->schema->keys[key->place];
}
