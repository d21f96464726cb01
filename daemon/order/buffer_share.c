#include "order/buffer_share.h"

#include <assert.h>

#include "base/macro.h"

static void weigh_claims(struct buffer_claim *claims, size_t count)
{
    size_t claimants = 0;
    for (size_t i = 0; i < count; i++)
        claimants += claims[i].share > 0;
    assert(claimants > 0);
    for (size_t i = 0; i < count; i++)
        claims[i].strength = claims[i].share > 0 ? claims[i].share + 1.0 / (double)claimants : 0;
}

/* Grants `amount` by strength, but none more than its size. Each round that fills a claim frees some for the rest. */
static void grant(struct buffer_claim *claims, size_t count, uint64_t amount)
{
    for (size_t i = 0; i < count; i++)
        claims[i].granted = 0;
    for (bool has_filled_one = true; has_filled_one;) {
        double strength = 0;
        uint64_t left = amount;
        for (size_t i = 0; i < count; i++) {
            if (claims[i].granted == claims[i].size)
                left -= MIN(left, claims[i].size);
            else
                strength += claims[i].strength;
        }
        has_filled_one = false;
        for (size_t i = 0; i < count; i++) {
            struct buffer_claim *claim = &claims[i];
            if (claim->granted == claim->size || claim->strength == 0)
                continue;
            double offer = (double)left * (claim->strength / strength);
            claim->granted = offer < (double)claim->size ? (uint64_t)offer : claim->size;
            has_filled_one |= claim->granted == claim->size;
        }
    }
}

void share_buffer(struct buffer_claim *claims, size_t count, struct shuffle_buffer buffer, uint64_t least_blocks)
{
    weigh_claims(claims, count);
    uint64_t largest_block = 0;
    for (size_t i = 0; i < count; i++) {
        claims[i].size = total_bytes(claims[i].blocks);
        claims[i].bytes = MIN(usual_block_bytes(claims[i].blocks), claims[i].size);
        if (claims[i].share > 0)
            largest_block = MAX(largest_block, usual_block_bytes(claims[i].blocks));
    }
    grant(claims, count, MAX(least_blocks * largest_block, buffer.is_records ? 0 : buffer.amount));
    for (size_t i = 0; i < count; i++)
        claims[i].bytes = MAX(claims[i].bytes, claims[i].granted);
    if (!buffer.is_records)
        return;

    for (size_t i = 0; i < count; i++)
        claims[i].size = total_records(claims[i].blocks);
    grant(claims, count, buffer.amount);
    for (size_t i = 0; i < count; i++)
        claims[i].bytes = MAX(claims[i].bytes, bytes_of_records(claims[i].blocks, claims[i].granted));
}
