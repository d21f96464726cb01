#include "stream/fetch.h"

#include <stdlib.h>

#include "base/guard.h"
#include "proto/indices.h"
#include "record/frame.h"

#define KEPT_WORKSPACE (4 * MiB)

/* Stands for a damaged record. Its CRC is wrong, so it becomes a filler row as any other such record does. */
static const uint8_t damaged_frame[FRAME_OVERHEAD + FRAME_SLACK];

void fetch_sort(struct fetch *fetch)
{
    fetch->keys = numbers_sort(fetch->key_room, fetch->key_room + fetch->count, fetch->count, ROW_BITS);
    uint32_t repeat = 0;
    for (size_t i = 0; i < fetch->count; i++) {
        uint64_t index = key_index(fetch->keys[i]);
        repeat = i > 0 && index == key_index(fetch->keys[i - 1]) ? repeat + 1 : fetch->request.repeat;
        fetch->rows[key_row(fetch->keys[i])] =
            (struct fill_row){.frame = damaged_frame, .index = index, .part = fetch->request.part, .repeat = repeat};
    }
}

static void blame(struct fetch *fetch, uint64_t index)
{
    const struct dataset *dataset = fetch->request.dataset;
    struct record_place place = dataset_locate(dataset, index);
    error_locate(&fetch->error, dataset->shards[place.shard]->file.path,
                 (int64_t)(index - dataset->first_index[place.shard]), -1);
}

static void copy_frames(void *context)
{
    struct fetch *fetch = context;
    for (fetch->at = fetch->first; fetch->at < fetch->end; fetch->at++) {
        size_t row = key_row(fetch->keys[fetch->at]);
        memcpy(fetch->frames.data + fetch->frames_at[row], fetch->rows[row].frame,
               fetch->rows[row].length + FRAME_OVERHEAD);
    }
}

void fetch_fill(struct fetch *fetch, struct fill_workspace *workspace, const atomic_bool *cancel)
{
    struct cache_counters counters = {0};
    free(fetch->slot);
    fetch->slot = calloc(1, fetch->slot_bytes + OUTPUT_ALIGNMENT); /* the gaps between outputs are sent too */
    if (!fetch->slot) {
        fetch->code = error_memory(&fetch->error);
        return;
    }
    for (size_t row = 0; row < fetch->count; row++)
        fetch->rows[row].frame = fetch->frames.data + fetch->frames_at[row];
    struct fill_task task = {.rows = fetch->rows,
                             .count = fetch->count,
                             .valid_rows = fetch->count,
                             .seed = fetch->request.seed,
                             .epoch = fetch->request.epoch,
                             .slot = (uint8_t *)round_up((uintptr_t)fetch->slot, OUTPUT_ALIGNMENT),
                             .slot_bytes = fetch->slot_bytes,
                             .extents = fetch->extents,
                             .counters = &counters,
                             .cancel = cancel,
                             .working_bytes = fetch->working_bytes};
    fetch->code = fill_run(fetch->plan, workspace, &task, &fetch->result, &fetch->error);
    if (fetch->code && fetch->result.failed_row < fetch->count)
        blame(fetch, fetch->rows[fetch->result.failed_row].index);
    if (fill_workspace_size(workspace) > KEPT_WORKSPACE)
        fill_workspace_trim(workspace);
}

void fetch_copy_round(struct fetch *fetch)
{
    size_t size = fetch->frames.size;
    for (size_t i = fetch->first; i < fetch->end; i++) {
        size_t row = key_row(fetch->keys[i]);
        fetch->frames_at[row] = size;
        size += fetch->rows[row].length + FRAME_OVERHEAD;
    }
    if (!buffer_reserve(&fetch->frames, size - fetch->frames.size + FRAME_SLACK)) {
        fetch->code = error_memory(&fetch->error);
        return;
    }
    fetch->frames.size = size;
    if (guard_call(copy_frames, fetch)) {
        fetch->code = error_set(&fetch->error, TFRD_ERROR_DATA,
                                "the shard was cut after the loader opened, or its disk has failed\n"
                                "  leave shards as they are while they are read");
        blame(fetch, key_index(fetch->keys[fetch->at]));
    }
}
