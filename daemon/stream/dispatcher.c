#include "stream/dispatcher.h"

#include <stdlib.h>

#include "stream/sizing.h"

#define JOBS_A_WORKER 6
#define WATCH_MS 5

void dispatcher_init(struct dispatcher *dispatcher, const struct dispatcher_handlers *handlers, struct account *account,
                     struct fill_setup setup, const struct parts *parts, uint64_t batch_size)
{
    *dispatcher =
        (struct dispatcher){handlers, account, setup, .row_ns = setup.plan->row_cost_ns, .watched_parts = parts};
    workspaces_init(&dispatcher->workspaces, account, 0, sizing_workspace_overhead(batch_size));
}

void dispatcher_deinit(struct dispatcher *dispatcher)
{
    workspaces_deinit(&dispatcher->workspaces);
}

static void on_filled(struct job *job)
{
    struct fill_job *fill = container_of(job, struct fill_job, job);
    struct dispatcher *dispatcher = fill->owner;
    if (fill->rows) {
        /* A guess that was too low makes long jobs, so it is given up at once. */
        uint64_t row_ns = job->spent_ns / fill->rows;
        bool was_far_too_long = job->spent_ns > 16 * LONG_JOB_NS && row_ns > 4 * dispatcher->row_ns;
        dispatcher->row_ns = was_far_too_long ? row_ns / 2 : (7 * dispatcher->row_ns + row_ns) / 8 + 1;
    }
    workspaces_settle(&dispatcher->workspaces);
    account_note_work(dispatcher->account);
    for (struct fill_stripe *stripe = fill->stripes; stripe < fill->stripes + fill->stripe_count; stripe++) {
        batch_finish_stripe(stripe);
        dispatcher->handlers->on_stripe_done(dispatcher, stripe->batch);
    }
    free(fill);
}

static uint64_t choose_stripe_rows(struct dispatcher *dispatcher, struct batch *batch)
{
    const struct plan *plan = dispatcher->setup.plan;
    uint64_t rows = sizing_stripe_rows(batch->step.rows, dispatcher->row_ns);
    bool needs_assembly = plan->extent_count && rows < batch->step.rows && batch->rows_given == 0;
    if (needs_assembly && !batch_borrow_assembly(batch, plan, dispatcher->account))
        return batch->step.rows;
    return MIN(rows, batch->step.rows - batch->rows_given);
}

static const struct shard *next_watched_shard(struct dispatcher *dispatcher)
{
    const struct parts *parts = dispatcher->watched_parts;
    uint64_t now = memory_now_ms(dispatcher->account->accounts->memory);
    if (now - dispatcher->watched_ms < WATCH_MS)
        return NULL;
    dispatcher->watched_ms = now;
    uint64_t watch = dispatcher->watches++;
    const struct dataset *dataset = parts->all[watch % parts->count].dataset;
    const struct shard *shard = dataset->shards[watch / parts->count % dataset->shard_count];
    return shard->file.is_remote ? NULL : shard;
}

static void add_stripes(struct dispatcher *dispatcher, struct fill_job *fill, size_t most_stripes)
{
    for (uint64_t cost_ns = 0; fill->stripe_count < most_stripes && cost_ns < SHORT_JOB_NS;) {
        struct batch *batch = dispatcher->handlers->next_batch(dispatcher);
        if (!batch)
            return;
        uint64_t rows = choose_stripe_rows(dispatcher, batch);
        fill->stripes[fill->stripe_count++] = (struct fill_stripe){batch, batch->rows_given, rows};
        batch->rows_given += rows;
        batch->jobs++;
        cost_ns += rows * dispatcher->row_ns;
    }
}

bool dispatcher_run(struct dispatcher *dispatcher, size_t slot_count)
{
    unsigned threads = dispatcher->account->accounts->memory->workers->threads;
    size_t most_stripes = CLAMP(slot_count / (2 * MIN(threads, 4)), 1, JOB_MAX_BATCHES);
    while (dispatcher_jobs(dispatcher) < JOBS_A_WORKER * threads) {
        struct fill_job *fill = malloc(sizeof *fill);
        if (!fill)
            return false;
        memset(fill, 0, offsetof(struct fill_job, stripes));
        add_stripes(dispatcher, fill, most_stripes);
        if (fill->stripe_count == 0) {
            free(fill);
            break;
        }
        const struct batch *batch = fill->stripes[0].batch;
        bool has_more_stripes = batch->rows_given < batch->step.rows;
        fill->job = (struct job){.run = fill_job_run, .done = on_filled, .can_wait = has_more_stripes};
        fill->owner = dispatcher;
        fill->setup = &dispatcher->setup;
        fill->workspaces = &dispatcher->workspaces;
        fill->watched_shard = next_watched_shard(dispatcher);
        workspaces_submit(&dispatcher->workspaces, &fill->job);
    }
    return true;
}
