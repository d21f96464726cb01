/* A mix as the JSON object that a saved state holds under "mix". Every later release must read what this one writes.
 * Safe on any thread. */
#pragma once

#include "base/bytes.h"
#include "order/mix.h"

/* For the caller to free; NULL for want of memory. */
char *mix_format(const struct mix *mix);

/* The text is a user's, so everything in it is checked. `seed` is the state's. */
int mix_parse(struct mix **mix, struct bytes text, uint64_t seed, tfrd_error *error);
