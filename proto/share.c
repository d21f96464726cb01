#include "proto/share.h"

#include <assert.h>
#include <inttypes.h>
#include <sys/param.h>

struct share share_of(const struct options *options, uint64_t records)
{
    return (struct share){
        .records = records,
        .batch_size = options->batch_size,
        .world_size = options->world_size,
        .rank = options->rank,
        .last_batch = (enum last_batch)options->last_batch,
    };
}

static uint64_t full_step(const struct share *share)
{
    return share->batch_size * share->world_size;
}

/* The fewest positions that make a step. */
static uint64_t least_step(const struct share *share)
{
    return share->last_batch == LAST_BATCH_DROP ? full_step(share) : 1;
}

/* How many of the `left` positions of an epoch its next step takes. */
static uint64_t positions_taken(const struct share *share, uint64_t left)
{
    uint64_t full = full_step(share);
    if (left <= full)
        return left;

    /* The last two steps share their positions, if some rank would else go without. */
    if (share->last_batch == LAST_BATCH_KEEP && left - full < share->world_size)
        return MAX(share->world_size, (left + 1) / 2);
    return full;
}

struct share_step share_step(const struct share *share, uint64_t position)
{
    uint64_t left = share->records - MIN(position, share->records);
    if (left < least_step(share))
        return (struct share_step){0};

    struct share_step step = {.taken = positions_taken(share, left)};
    uint64_t each = step.taken / share->world_size;
    uint64_t extra = step.taken % share->world_size; /* the first ranks get one more */
    step.first = share->rank * each + MIN(share->rank, extra);
    step.valid = each + (share->rank < extra);
    step.rows = share->last_batch == LAST_BATCH_PAD ? share->batch_size : MAX(step.valid, 1);
    step.is_last = left - step.taken < least_step(share);
    assert(step.taken <= left && step.valid <= step.rows && step.rows <= share->batch_size);
    return step;
}

uint64_t share_steps(const struct share *share)
{
    bool has_short_step = share->last_batch != LAST_BATCH_DROP && share->records % full_step(share) != 0;
    return share->records / full_step(share) + has_short_step;
}

int share_check(const struct share *share, tfrd_error *error)
{
    if (share_steps(share) > 0)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "an epoch has no steps: last_batch=\"drop\" needs batch_size * world_size = %" PRIu64
                     " records, and there are %" PRIu64 "\n  lower batch_size, or use last_batch=\"keep\" or \"pad\"",
                     full_step(share), share->records);
}
