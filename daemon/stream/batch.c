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

static void note_mending(struct fill_stripe *stripe, const struct fill_row *rows)
{
    tfrd_error note;
    error_write(&note, TFRD_ERROR_DATA, "%s", stripe->result.mending);
    selection_blame(stripe->batch->selection, &rows[stripe->result.mended_row], &note);
    stripe->mending = strdup(note.message);
}

static int fill_stripe(const struct fill_job *fill, struct fill_stripe *stripe, struct workspace *workspace,
                       tfrd_error *error)
{
    struct batch *batch = stripe->batch;
    if (!workspace)
        return error_memory(error);
    struct fill_task task = {.first = stripe->first,
                             .count = stripe->count,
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
        return packed_rows_fill(batch->selection, fill->setup->plan, workspace, &task, &stripe->result, error);
    struct fill_row *rows = selection_gather(batch->selection, stripe->first, stripe->count, &workspace->rows);
    if (!rows)
        return error_memory(error);
    task.rows = rows;
    int code = fill_run(fill->setup->plan, workspace->fill, &task, &stripe->result, error);
    if (stripe->result.failed_row != SIZE_MAX)
        selection_blame(batch->selection, &rows[stripe->result.failed_row], error);
    if (stripe->result.mending)
        note_mending(stripe, rows);
    return code;
}

void fill_job_run(struct job *job)
{
    struct fill_job *fill = container_of(job, struct fill_job, job);
    struct workspace *workspace = workspaces_take(fill->workspaces);
    tfrd_error error;
    for (struct fill_stripe *stripe = fill->stripes; stripe < fill->stripes + fill->stripe_count; stripe++) {
        if (stripe->batch->is_discarded)
            continue;
        int64_t modified_ns;
        if (stripe == fill->stripes && fill->watched_shard)
            stripe->code = file_check(&fill->watched_shard->file, &modified_ns, &error);
        if (!stripe->code)
            stripe->code = fill_stripe(fill, stripe, workspace, &error);
        if (stripe->code || stripe->result.skipped)
            stripe->error = malloc(sizeof error);
        if (stripe->error)
            *stripe->error = error;
        if (!stripe->batch->is_discarded && stripe->result.working_bytes <= fill->workspaces->grant)
            fill->rows += stripe->count;
    }
    if (workspace)
        workspaces_put(fill->workspaces, workspace);
}

/* A failure outranks a skipped row, and of two alike the earlier counts. */
static bool outranks(const struct fill_stripe *stripe, const struct batch *batch)
{
    bool has_failed = stripe->code != TFRD_OK;
    if (has_failed != batch->has_failed)
        return has_failed;
    return stripe->error && (!batch->error || stripe->first < batch->error_row);
}

void batch_finish_stripe(struct fill_stripe *stripe)
{
    struct batch *batch = stripe->batch;
    batch->jobs--;
    batch->bytes = MAX(batch->bytes, stripe->result.bytes);
    batch->working_bytes = MAX(batch->working_bytes, stripe->result.working_bytes);
    batch->skipped += stripe->result.skipped;
    if (batch->mending)
        free(stripe->mending);
    else
        batch->mending = stripe->mending;
    if (!outranks(stripe, batch)) {
        free(stripe->error);
        return;
    }
    free(batch->error);
    batch->error = stripe->error;
    batch->error_row = stripe->first;
    batch->has_failed = stripe->code != TFRD_OK;
}
