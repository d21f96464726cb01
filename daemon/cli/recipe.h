/* Writes the tfrd.Loader(...) call that reads a dataset. Every expression in it has been compiled against the schema.
 * Safe on any thread. */
#pragma once

#include "cli/shards.h"
#include "feature/plan.h"

struct recipe {
    char *const *sources;
    size_t source_count;
    const struct summary *summary;
    const struct limits *limits;
    const struct plan_feature *hints; /* a key, and the steps that the caller knows to suit it */
    size_t hint_count;
    const struct plan_feature *described; /* NULL, or a whole expression for each key of the schema */
    const char *split;                    /* or NULL */
    const char *const *where;
    size_t where_count;
};

/* Fails only for want of memory. */
bool recipe_write(const struct recipe *recipe, struct buffer *call);

/* The expression that suits a key best; empty if none can read it. `note`, unless NULL, gets what a user should know of
 * it: what is a guess, and what else it might be. */
void recipe_expression(const struct recipe *recipe, const struct schema_key *key, struct buffer *expression,
                       struct buffer *note);
