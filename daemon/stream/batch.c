#include "stream/batch.h"

#include <stdlib.h>

#define COLD_SLAB (8 * MiB) /* more than the cache would keep until the trainer reads it */
#define LARGEST_KEPT_ROWS (4 * MiB)

struct fill_local {
    struct fill_workspace *workspace;
    struct buffer rows;
};

struct batch *batch_new(struct selection *selection, struct slab *slab, size_t extent_count)
{
    struct batch *batch = calloc(1, sizeof *batch + extent_count * sizeof *batch->extents);
    if (!batch) {
        selection_free(selection);
        return NULL;
    }
    batch->selection = selection;
    batch->slab = slab_ref(slab);
    return batch;
}

void batch_free(struct batch *batch)
{
    selection_free(batch->selection);
    slab_unref(batch->slab);
    free(batch->error);
    free(batch);
}

static int fill_part(const struct fill_setup *setup, struct fill_part *part, struct fill_local *space,
                     tfrd_error *error)
{
    struct batch *batch = part->batch;
    const struct slab *slab = batch->slab;
    if (!space || !space->workspace)
        return error_memory(error);
    struct fill_row *rows = selection_gather(batch->selection, part->first, part->count, &space->rows);
    if (!rows)
        return error_memory(error);
    struct fill_task task = {.rows = rows,
                             .first = part->first,
                             .count = part->count,
                             .valid_rows = batch->step.valid,
                             .seed = batch->selection->seed,
                             .epoch = batch->selection->epoch,
                             .slot = slab_slot(slab, batch->slot),
                             .slot_bytes = slab->slot_bytes,
                             .is_cold = slab->slot_count * slab->slot_bytes > COLD_SLAB,
                             .extents = batch->extents,
                             .cache = setup->cache,
                             .counters = setup->counters,
                             .cancel = &batch->is_discarded};
    int code = fill_run(setup->plan, space->workspace, &task, &part->result, error);
    if (part->result.failed_row != SIZE_MAX)
        selection_blame(batch->selection, &rows[part->result.failed_row], error);
    if (space->rows.capacity > LARGEST_KEPT_ROWS)
        buffer_deinit(&space->rows);
    return code;
}

/* A mapping goes on showing a file that has been replaced, so only a look at the path can tell. */
static int watch_shard(const struct fill_job *fill, tfrd_error *error)
{
    const struct dataset *dataset = fill->setup.dataset;
    const struct shard_file *file = &dataset->shards[fill->watched_shard % dataset->shard_count]->file;
    int64_t modified_ns;
    return file->is_remote ? TFRD_OK : file_check(file, &modified_ns, error);
}

void fill_job_run(struct job *job, void **local)
{
    struct fill_job *fill = container_of(job, struct fill_job, job);
    struct fill_local *space = *local ? *local : (*local = calloc(1, sizeof *space));
    if (space && !space->workspace)
        space->workspace = fill_workspace_new();
    uint64_t start = uv_hrtime();
    tfrd_error error;
    for (struct fill_part *part = fill->parts; part < fill->parts + fill->part_count; part++) {
        if (part->batch->is_discarded)
            continue;
        if (part > fill->parts || !(part->code = watch_shard(fill, &error)))
            part->code = fill_part(&fill->setup, part, space, &error);
        if ((part->code || part->result.skipped) && (part->error = malloc(sizeof error)))
            *part->error = error;
        fill->rows += part->batch->is_discarded ? 0 : part->count;
    }
    fill->spent_ns = uv_hrtime() - start;
}

void fill_job_free_local(void *local)
{
    struct fill_local *space = local;
    if (space->workspace)
        fill_workspace_free(space->workspace);
    buffer_deinit(&space->rows);
    free(space);
}

void batch_finish_part(struct fill_part *part)
{
    struct batch *batch = part->batch;
    batch->jobs--;
    batch->bytes = MAX(batch->bytes, part->result.bytes);
    batch->skipped += part->result.skipped;
    bool is_earlier = !batch->error || part->first < batch->error_row;
    if (part->code ? !batch->has_failed || is_earlier : part->error && !batch->has_failed && is_earlier) {
        free(batch->error);
        batch->error = part->error;
        batch->error_row = part->first;
        batch->has_failed = part->code;
    } else {
        free(part->error);
    }
}
