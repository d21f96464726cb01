#include "proto/share.h"

#include <inttypes.h>
#include <sys/param.h>

struct share share_of(const struct options *options, uint64_t records)
{
    return (struct share){records, options->batch_size, options->world_size, options->rank,
                          (enum last_batch)options->last_batch};
}

struct share_step share_step(const struct share *share, uint64_t position)
{
    uint64_t ranks = share->world_size, full = share->batch_size * ranks;
    uint64_t left = share->records - MIN(position, share->records),
             least = share->last_batch == LAST_BATCH_DROP ? full : 1;
    if (left < least)
        return (struct share_step){0};
    struct share_step step = {.taken = MIN(left, full)};
    if (share->last_batch == LAST_BATCH_KEEP && left > full && left - full < ranks)
        step.taken = MAX(ranks, (left + 1) / 2); /* the last two steps share, so that no rank goes without */

    uint64_t each = step.taken / ranks, extra = step.taken % ranks;
    step.first = share->rank * each + MIN(share->rank, extra);
    step.valid = each + (share->rank < extra);
    step.rows = share->last_batch == LAST_BATCH_PAD ? share->batch_size : MAX(step.valid, 1);
    step.is_last = left - step.taken < least;
    return step;
}

uint64_t share_steps(const struct share *share)
{
    uint64_t full = share->batch_size * share->world_size;
    return share->records / full + (share->last_batch != LAST_BATCH_DROP && share->records % full);
}

int share_check(const struct share *share, tfrd_error *error)
{
    if (share_steps(share))
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "an epoch has no steps: last_batch=\"drop\" needs batch_size * world_size = %" PRIu64
                     " records, and there are %" PRIu64 "\n  lower batch_size, or use last_batch=\"keep\" or \"pad\"",
                     share->batch_size * share->world_size, share->records);
}
