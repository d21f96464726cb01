#include "base/workers.h"

#include <assert.h>
#include <stdlib.h>

#define MOST_WAITING_THREADS 1024 /* in a pool whose jobs mostly wait */

struct device_queue {
    struct list link;
    uint64_t device;
    struct queue queue;
};

static void run_cleanups(struct job *job)
{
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
        workers->cleanup_bytes -= cleanup->bytes;
        cleanup->done(cleanup);
    }
    list_splice(&workers->deferred, &workers->after_cleanups);
    start_cleanups(workers);
}

void workers_clean_up(struct workers *workers, struct cleanup *cleanup)
{
    workers->cleanup_bytes += cleanup->bytes;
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

void workers_defer_past_cleanups(struct workers *workers, struct deferred *deferred)
{
    assert(!list_is_empty(&workers->running_cleanups));
    if (list_is_empty(&deferred->link))
        list_append(&workers->after_cleanups, &deferred->link);
}

static void on_next_turn(uv_idle_t *handle)
{
    struct workers *workers = container_of(handle, struct workers, next_turn);
    list_splice(&workers->deferred, &workers->for_next_turn);
    uv_idle_stop(handle);
}

void workers_defer_to_next_turn(struct workers *workers, struct deferred *deferred)
{
    if (list_is_empty(&deferred->link))
        list_append(&workers->for_next_turn, &deferred->link);
    uv_idle_start(&workers->next_turn, on_next_turn);
}

static void on_before_waiting(uv_prepare_t *handle)
{
    workers_run_deferred(container_of(handle, struct workers, before_waiting));
}

int workers_init(struct workers *workers, uv_loop_t *loop, unsigned threads)
{
    *workers = (struct workers){.loop = loop, .threads = threads};
    workers->cleanup_job = (struct job){.run = run_cleanups, .done = on_cleaned_up};
    list_init(&workers->device_queues);
    list_init(&workers->deferred);
    list_init(&workers->after_cleanups);
    list_init(&workers->for_next_turn);
    uv_idle_init(loop, &workers->next_turn);
    list_init(&workers->queued_cleanups);
    list_init(&workers->running_cleanups);
    uv_prepare_init(loop, &workers->before_waiting);
    uv_prepare_start(&workers->before_waiting, on_before_waiting);

    static const char *const names[WORK_KINDS] = {"tfrd-fill", "tfrd-load", "tfrd-open", "tfrd-scan"};
    int failure = pool_init(&workers->pools[WORK_FILL], loop, names[WORK_FILL], threads, 4 * threads + 16);
    for (enum work_kind kind = WORK_LOAD; !failure && kind < WORK_KINDS; kind++)
        failure = pool_init(&workers->pools[kind], loop, names[kind], MOST_WAITING_THREADS, MOST_WAITING_THREADS);
    if (!failure)
        queue_set_width(&workers->pools[WORK_SCAN].common, 2 * threads + 12);
    return failure;
}

void workers_deinit(struct workers *workers)
{
    for (size_t kind = 0; kind < WORK_KINDS; kind++)
        pool_deinit(&workers->pools[kind]);
    list_for_each (queue, &workers->device_queues, struct device_queue, link)
        free(queue);
    uv_close((uv_handle_t *)&workers->next_turn, NULL);
    uv_close((uv_handle_t *)&workers->before_waiting, NULL);
}

void workers_submit(struct workers *workers, enum work_kind kind, struct job *job)
{
    queue_submit(&workers->pools[kind].common, job);
}

static struct device_queue *find_queue(const struct workers *workers, enum work_kind kind, uint64_t device)
{
    list_for_each (queue, &workers->device_queues, struct device_queue, link) {
        if (queue->device == device && queue->queue.pool == &workers->pools[kind])
            return queue;
    }
    return NULL;
}

static struct device_queue *add_queue(struct workers *workers, enum work_kind kind, uint64_t device, unsigned depth)
{
    list_for_each (other, &workers->device_queues, struct device_queue, link) {
        if (other->queue.pending == 0) {
            list_remove(&other->link);
            free(other);
        }
    }
    struct device_queue *queue = malloc(sizeof *queue);
    if (queue) {
        queue->device = device;
        queue_init(&queue->queue, &workers->pools[kind], depth ? depth : 2 * workers->threads + 4);
        list_append(&workers->device_queues, &queue->link);
    }
    return queue;
}

void workers_submit_read(struct workers *workers, enum work_kind kind, uint64_t device, unsigned depth, struct job *job)
{
    struct device_queue *queue = find_queue(workers, kind, device);
    if (!queue)
        queue = add_queue(workers, kind, device, depth);
    queue_submit(queue ? &queue->queue : &workers->pools[kind].common, job);
}

size_t workers_reads_pending(const struct workers *workers, enum work_kind kind, uint64_t device)
{
    const struct device_queue *queue = find_queue(workers, kind, device);
    return queue ? queue->queue.pending : 0;
}

uint64_t workers_reads_finished(const struct workers *workers, enum work_kind kind, uint64_t device)
{
    const struct device_queue *queue = find_queue(workers, kind, device);
    return queue ? queue->queue.finished : 0;
}

size_t workers_pending(const struct workers *workers, enum work_kind kind)
{
    return workers->pools[kind].pending;
}

double workers_busy_seconds(const struct workers *workers, enum work_kind kind)
{
    return (double)workers->pools[kind].busy_ns / 1e9;
}
