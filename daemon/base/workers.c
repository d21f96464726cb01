#include "base/workers.h"

static void run_cleanups(struct job *job, void **local)
{
    (void)local;
    struct workers *workers = container_of(job, struct workers, cleanup_job);
    list_for_each (cleanup, &workers->running_cleanups, struct cleanup, link)
        cleanup->run(cleanup);
}

static void start_cleanups(struct workers *workers)
{
    if (!list_is_empty(&workers->running_cleanups) || list_is_empty(&workers->queued_cleanups))
        return;
    list_splice(&workers->running_cleanups, &workers->queued_cleanups);
    workers_submit(workers, WORK_LOAD, &workers->cleanup_job);
}

static void on_cleaned_up(struct job *job)
{
    struct workers *workers = container_of(job, struct workers, cleanup_job);
    struct list finished;
    list_init(&finished);
    list_splice(&finished, &workers->running_cleanups);
    while (!list_is_empty(&finished)) {
        struct cleanup *cleanup = container_of(list_shift(&finished), struct cleanup, link);
        cleanup->done(cleanup);
    }
    start_cleanups(workers);
}

void workers_clean_up(struct workers *workers, struct cleanup *cleanup)
{
    list_append(&workers->queued_cleanups, &cleanup->link);
    start_cleanups(workers);
}

void deferred_init(struct deferred *deferred, void (*run)(struct deferred *deferred))
{
    list_init(&deferred->link);
    deferred->run = run;
}

void workers_defer(struct workers *workers, struct deferred *deferred)
{
    if (list_is_empty(&deferred->link))
        list_append(&workers->deferred, &deferred->link);
}

void workers_run_deferred(struct workers *workers)
{
    while (!list_is_empty(&workers->deferred)) {
        struct deferred *deferred = container_of(list_shift(&workers->deferred), struct deferred, link);
        deferred->run(deferred);
    }
}

static void on_before_waiting(uv_prepare_t *handle)
{
    workers_run_deferred(container_of(handle, struct workers, before_waiting));
}

int workers_init(struct workers *workers, uv_loop_t *loop, unsigned threads, void (*free_fill_local)(void *))
{
    *workers = (struct workers){.loop = loop, .threads = threads};
    workers->cleanup_job = (struct job){.run = run_cleanups, .done = on_cleaned_up};
    list_init(&workers->deferred);
    list_init(&workers->queued_cleanups);
    list_init(&workers->running_cleanups);
    uv_prepare_init(loop, &workers->before_waiting);
    uv_prepare_start(&workers->before_waiting, on_before_waiting);

    /* Loads and scans wait for disks, so they have more threads than there are cores. */
    int failure = pool_init(&workers->pools[WORK_FILL], loop, "tfrd-fill", threads, free_fill_local);
    if (!failure)
        failure = pool_init(&workers->pools[WORK_LOAD], loop, "tfrd-load", 2 * threads + 4, NULL);
    if (!failure)
        failure = pool_init(&workers->pools[WORK_SCAN], loop, "tfrd-scan", 2 * threads + 12, NULL);
    return failure;
}

void workers_deinit(struct workers *workers)
{
    for (size_t kind = 0; kind < WORK_KINDS; kind++)
        pool_deinit(&workers->pools[kind]);
    uv_close((uv_handle_t *)&workers->before_waiting, NULL);
}

void workers_submit(struct workers *workers, enum work_kind kind, struct job *job)
{
    pool_submit(&workers->pools[kind], job);
}

size_t workers_pending(const struct workers *workers, enum work_kind kind)
{
    return workers->pools[kind].pending;
}

double workers_busy_seconds(const struct workers *workers, enum work_kind kind)
{
    return (double)workers->pools[kind].busy_ns / 1e9;
}
