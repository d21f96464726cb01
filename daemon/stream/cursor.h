/* Where a step starts, with all that was chosen when its epoch began. Safe on any thread. */
#pragma once

#include "order/bucket.h"

struct cursor {
    uint64_t epoch, position;
    uint64_t lanes;              /* 1 in a mix, whose parts have their own */
    struct bucket_frame buckets; /* zeros without bucket_by */
};

/* Whether all but the epoch and the position is equal, as it is for the batches of one message. */
static inline bool cursors_are_alike(const struct cursor *a, const struct cursor *b)
{
    return a->lanes == b->lanes && a->buckets.step == b->buckets.step && a->buckets.phase == b->buckets.phase &&
           a->buckets.pool_steps == b->buckets.pool_steps;
}
