/* Says what a file that does not start with a TFRecord header looks like. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

struct lookalike {
    const char *what;   /* "an HTML page" */
    const char *remedy; /* one line */
};

/* `start` is the file's first bytes, after inflating if `was_inflated`. Returns NULL if they say nothing. */
const struct lookalike *sniff(struct bytes start, bool was_inflated);
