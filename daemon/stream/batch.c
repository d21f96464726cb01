#include "stream/batch.h"

#include <assert.h>
#include <stdlib.h>

#include "stream/packed_rows.h"

#define COLD_SLAB (8 * MiB) /* more than the cache would keep until the trainer reads it */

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

void batch_free(struct batch *batch, struct account *account)
{
    assert(batch->jobs == 0);
    if (batch->assembly) {
        memory_note_heap_freed(account->accounts->memory, fill_assembly_size(batch->assembly));
        fill_assembly_free(batch->assembly);
        account_refund_working(account, &batch->assembly_charge, batch->assembly_charge.bytes);
    }
    selection_free(batch->selection);
    slab_unref(batch->slab);
    free(batch->error);
    free(batch->mending);
    free(batch);
}

bool batch_borrow_assembly(struct batch *batch, const struct plan *plan, struct account *account)
{
    uint64_t bytes = batch->slab->slot_bytes - plan->fixed_bytes;
    batch->assembly = account_borrow(account, bytes) ? fill_assembly_new() : NULL;
    if (!batch->assembly)
        return false;
    fill_assembly_reset(batch->assembly, batch->step.rows);
    account_charge_working(account, &batch->assembly_charge, bytes);
    return true;
}

static void note_mending(struct fill_part *part, const struct fill_row *rows)
{
    tfrd_error note;
    error_write(&note, TFRD_ERROR_DATA, "%s", part->result.mending);
    selection_blame(part->batch->selection, &rows[part->result.mended_row], &note);
    part->mending = strdup(note.message);
}

static int fill_part(const struct fill_job *fill, struct fill_part *part, struct workspace *workspace,
                     tfrd_error *error)
{
    struct batch *batch = part->batch;
    if (!workspace)
        return error_memory(error);
    struct fill_task task = {.first = part->first,
                             .count = part->count,
                             .valid_rows = batch->step.valid,
                             .seed = batch->selection->seed,
                             .epoch = batch->selection->epoch,
                             .slot = slab_slot(batch->slab, batch->slot),
                             .slot_bytes = batch->slab->slot_bytes,
                             .is_cold = slab_bytes(batch->slab) > COLD_SLAB,
                             .extents = batch->extents,
                             .cache = fill->setup->sources->cache,
                             .counters = fill->setup->counters,
                             .cancel = &batch->is_discarded,
                             .assembly = batch->assembly,
                             .working_bytes = fill->workspaces->grant,
                             .sources = fill->setup->is_mix ? fill->setup->sources : NULL};
    if (fill->setup->plan->pieces)
        return packed_rows_fill(batch->selection, fill->setup->plan, workspace, &task, &part->result, error);
    struct fill_row *rows = selection_gather(batch->selection, part->first, part->count, &workspace->rows);
    if (!rows)
        return error_memory(error);
    task.rows = rows;
    int code = fill_run(fill->setup->plan, workspace->fill, &task, &part->result, error);
    if (part->result.failed_row != SIZE_MAX)
        selection_blame(batch->selection, &rows[part->result.failed_row], error);
    if (part->result.mending)
        note_mending(part, rows);
    return code;
}

void fill_job_run(struct job *job)
{
    struct fill_job *fill = container_of(job, struct fill_job, job);
    struct workspace *workspace = workspaces_take(fill->workspaces);
    uint64_t start = uv_hrtime();
    tfrd_error error;
    for (struct fill_part *part = fill->parts; part < fill->parts + fill->part_count; part++) {
        if (part->batch->is_discarded)
            continue;
        int64_t modified_ns;
        if (part == fill->parts && fill->watched_shard)
            part->code = file_check(&fill->watched_shard->file, &modified_ns, &error);
        if (!part->code)
            part->code = fill_part(fill, part, workspace, &error);
        if (part->code || part->result.skipped)
            part->error = malloc(sizeof error);
        if (part->error)
            *part->error = error;
        if (!part->batch->is_discarded && part->result.working_bytes <= fill->workspaces->grant)
            fill->rows += part->count;
    }
    fill->spent_ns = uv_hrtime() - start;
    if (workspace)
        workspaces_put(fill->workspaces, workspace);
}

/* A failure outranks a skipped row, and of two alike the earlier counts. */
static bool outranks(const struct fill_part *part, const struct batch *batch)
{
    bool has_failed = part->code != TFRD_OK;
    if (has_failed != batch->has_failed)
        return has_failed;
    return part->error && (!batch->error || part->first < batch->error_row);
}

void batch_finish_part(struct fill_part *part)
{
    struct batch *batch = part->batch;
    batch->jobs--;
    batch->bytes = MAX(batch->bytes, part->result.bytes);
    batch->working_bytes = MAX(batch->working_bytes, part->result.working_bytes);
    batch->skipped += part->result.skipped;
    if (batch->mending)
        free(part->mending);
    else
        batch->mending = part->mending;
    if (!outranks(part, batch)) {
        free(part->error);
        return;
    }
    free(batch->error);
    batch->error = part->error;
    batch->error_row = part->first;
    batch->has_failed = part->code != TFRD_OK;
}
