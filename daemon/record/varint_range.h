/* Tells without decoding whether a packed run of varints stays within a range. A key's range soon stops growing, so a
 * scan need decode hardly any of its long lists. Pure; safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

#define VARINT_RANGE_LOOKBACK 7

/* If it returns true, the run is well formed, has `count` numbers, and all lie from `low` to `high`. False says
 * nothing. It reads up to VARINT_RANGE_LOOKBACK bytes before the run, of which the last must end a varint, as a
 * field's length does, and 16 after it. */
bool varint_range_holds(struct bytes run, int64_t low, int64_t high, uint64_t *count);
