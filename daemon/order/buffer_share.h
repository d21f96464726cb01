/* Shares one shuffle buffer among the parts of a mix: half of it by their weights, and half evenly, so that a rare part
 * is shuffled well too. What a small part cannot use goes to the others. Each gets at least a block.
 *
 * Pure, and part of the order: any change of output needs a new ORDER_VERSION. Safe on any thread. */
#pragma once

#include "order/order.h"

struct buffer_claim {
    const struct block_totals *blocks;
    double share;   /* of the rows */
    uint64_t bytes; /* the result; no more than the part has */

    /* Used on the way. */
    double strength;
    uint64_t size, granted;
};

/* The buffer is first raised to `least_blocks` of the largest. */
void share_buffer(struct buffer_claim *claims, size_t count, struct shuffle_buffer buffer, uint64_t least_blocks);
