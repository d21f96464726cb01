#include "stream/stall.h"

#include <stdio.h>

#include "memory/block_set.h"
#include "memory/probe.h"
#include "proto/quantity.h"
#include "storage/traffic.h"

#define STALLED_BEATS (2 * BEATS_A_SECOND)
#define PROBE_BEATS BEATS_A_SECOND

bool stall_is_waiting(const struct account *account)
{
    return account->lack != LACK_NOTHING || block_sets_awaited_shard(account);
}

uint64_t stall_watch_beat(struct stall_watch *watch, struct account *account, uint64_t progress)
{
    const struct shard *shard = block_sets_awaited_shard(account);
    if (shard)
        progress += workers_reads_finished(account->accounts->memory->workers, WORK_LOAD, file_queue(&shard->file));
    if (shard && file_queue_depth(&shard->file))
        progress += traffic_signs_of_life(); /* a read from a URL gives up by itself */
    if (account->probe)
        progress += account->probe->progress;
    watch->beats = progress == watch->progress ? watch->beats + 1 : 0;
    watch->progress = progress;
    if (watch->beats % PROBE_BEATS == PROBE_BEATS - 1 && !stall_is_waiting(account))
        block_sets_probe(account);
    return watch->beats;
}

bool stall_report(const struct account *account, uint64_t beats, tfrd_error *error)
{
    const struct shard *shard = block_sets_awaited_shard(account);
    if (!shard || file_queue_depth(&shard->file) || account->lack != LACK_NOTHING || beats < STALLED_BEATS)
        return false;
    error_write(error, TFRD_ERROR_UNAVAILABLE, "reading has stalled: its disk or mount does not answer");
    error_locate(error, shard->file.path, -1, -1);
    return true;
}

bool stall_describe(const struct account *account, char *text, size_t size)
{
    static const char *const uses[] = {
        [LACK_SLOTS] = "slots", [LACK_WORKING_SPACE] = "working space", [LACK_BLOCKS] = "blocks"};
    const struct shard *shard = block_sets_awaited_shard(account);
    if (account->lack == LACK_PROMISE)
        snprintf(text, size, "memory that is kept for other loaders");
    else if (account->lack != LACK_NOTHING)
        snprintf(text, size, "its turn at %s of memory, for %s", quantity_size(account->waiter.bytes).text,
                 uses[account->lack]);
    else if (shard)
        snprintf(text, size, "a read of %s", shard->file.path);
    return stall_is_waiting(account);
}
