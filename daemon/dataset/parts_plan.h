/* Names the opened parts of a mix, and compiles their features.
 *
 * Parts with the same features share one plan, compiled as if they were one source. That lets a chunk of rows run on
 * from part to part, and lets `default` stand in for a key that a whole part lacks. Can take long, so not for the loop.
 */
#pragma once

#include "base/memory.h"
#include "dataset/part.h"

struct part_facts {
    const char *label;
    struct plan_request request; /* for the part alone */
};

/* Gives a name to each part that has none, and refuses two of one name. */
int parts_name(struct parts *parts, tfrd_error *error);

/* Gives every part its plan, and refuses parts whose outputs differ. It stops once the plans pass the limit. */
int parts_compile(struct parts *parts, const struct part_facts *facts, struct named_limit limit, tfrd_error *error);
