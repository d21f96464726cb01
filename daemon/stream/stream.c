#include "stream/stream.h"

#include <assert.h>
#include <stdlib.h>

#define HELD_SLOTS 2              /* a training loop holds this batch and the last */
#define PREFETCH_BYTES (64 * MiB) /* at full speed a few milliseconds of work, which is what a wake-up can take */
#define PREFETCH_LEAST 3
#define PREFETCH_MOST 126
#define PREFETCH_MOST_DISTANT 1022
#define SHORT_JOB_NS 600000 /* small batches share a job up to this, to spare wake-ups */
#define LONG_JOB_NS 2000000 /* a large batch is split into jobs of this, to be fair and to use every worker */
#define JOBS_A_WORKER 6
#define PUBLISHED_AT_ONCE 64

static void pump_soon(struct stream *stream)
{
    workers_defer(&stream->engine->workers, &stream->pump);
}

static void on_turn(struct account *account)
{
    pump_soon(container_of(account, struct stream, account));
}

static size_t choose_slot_count(const struct stream *stream, uint64_t slot_bytes)
{
    if (stream->prefetch)
        return stream->prefetch + HELD_SLOTS;
    const struct engine *engine = stream->engine;
    uint64_t batch_ns = stream->row_ns * stream->reader.share.batch_size;
    uint64_t count = CLAMP(PREFETCH_BYTES / slot_bytes, PREFETCH_LEAST, PREFETCH_MOST);
    if (stream->listener->is_distant)
        count = CLAMP(PREFETCH_BYTES / 2 / slot_bytes, 2 * PREFETCH_LEAST, PREFETCH_MOST_DISTANT);
    if (stream->reader.window_steps) /* running further ahead would read windows that the trainer may never want */
        count = MIN(count, MAX(stream->reader.window_steps / 2, PREFETCH_LEAST));
    if (stream->plan->extent_count || batch_ns < LONG_JOB_NS) /* one batch cannot keep many workers busy */
        count = MAX(count, MIN(engine->workers.threads + 1, PREFETCH_MOST));

    /* Of memory that is getting short, each new client takes less. */
    uint64_t limit = MIN(stream->account.budget->limit, engine->memory.budget.limit);
    uint64_t taken = MIN(engine->slabs.bytes, engine->memory.budget.limit);
    uint64_t share = MIN(limit / 4, (engine->memory.budget.limit - taken) / 16);
    return CLAMP(share / slot_bytes, 1 + HELD_SLOTS, count + HELD_SLOTS);
}

static int renew_slab(struct stream *stream, uint64_t slot_bytes, tfrd_error *error)
{
    slot_bytes = round_up(slot_bytes, OUTPUT_ALIGNMENT);
    size_t count = choose_slot_count(stream, slot_bytes);
    assert(count > HELD_SLOTS);
    slab_unref(stream->slab);
    free(stream->free_slots);
    free(stream->is_lent);
    stream->slab = NULL;
    stream->slab_number++;
    stream->is_slab_announced = false;
    stream->free_count = 0;
    stream->free_slots = calloc(count, sizeof *stream->free_slots);
    stream->is_lent = calloc(count, sizeof *stream->is_lent);
    if (!stream->free_slots || !stream->is_lent)
        return error_memory(error);
    int code = slab_new(&stream->slab, &stream->engine->slabs, stream->account.budget, count, slot_bytes, error);
    while (!code && count)
        stream->free_slots[stream->free_count++] = (uint32_t)--count;
    return code;
}

static void free_discarded(struct stream *stream, struct batch *batch)
{
    if (batch->slab == stream->slab)
        stream->free_slots[stream->free_count++] = (uint32_t)batch->slot;
    batch_free(batch);
}

static void discard_batches(struct stream *stream)
{
    while (!list_is_empty(&stream->batches)) {
        struct batch *batch = container_of(list_shift(&stream->batches), struct batch, link);
        batch->is_discarded = true;
        if (!batch->jobs)
            free_discarded(stream, batch);
    }
    free(stream->failure);
    stream->failure = NULL;
}

static void fail(struct stream *stream, const tfrd_error *error)
{
    tfrd_error no_memory;
    (void)error_memory(&no_memory);
    stream->state = STREAM_STOPPED;
    stream->listener->on_failure(stream->listener, error ? error : &no_memory);
    discard_batches(stream);
}

/* Makes the batches from this one on again, in larger slots. */
static void outgrow(struct stream *stream, const struct batch *batch)
{
    tfrd_error error;
    uint64_t bytes = batch->bytes + batch->bytes / 4;
    stream->cursor = batch->cursor;
    discard_batches(stream);
    if (renew_slab(stream, bytes, &error))
        fail(stream, &error);
}

static bool is_filled(const struct batch *batch)
{
    return !batch->jobs && batch->rows_given == batch->step.rows;
}

/* Returns the first batch that is filled and still cannot go out, or NULL. */
static struct batch *publish_some(struct stream *stream, bool *has_more)
{
    struct batch *ready[PUBLISHED_AT_ONCE], *stuck = NULL;
    size_t count = 0;
    list_for_each (batch, &stream->batches, struct batch, link) {
        if (!is_filled(batch) || count == PUBLISHED_AT_ONCE ||
            (count && batch->cursor.lanes != ready[0]->cursor.lanes)) {
            *has_more = is_filled(batch);
            break;
        }
        if (batch->has_failed || batch->bytes > stream->slab->slot_bytes) {
            stuck = batch;
            break;
        }
        list_remove(&batch->link);
        stream->is_lent[batch->slot] = true;
        stream->engine->records_served += batch->step.valid;
        ready[count++] = batch;
    }
    if (count && !stream->is_slab_announced)
        stream->listener->on_slab(stream->listener, stream->slab);
    stream->is_slab_announced |= count > 0;
    if (count)
        stream->listener->on_batches(stream->listener, ready, count);
    for (size_t i = 0; i < count; i++)
        batch_free(ready[i]);
    return stuck;
}

static void publish(struct stream *stream)
{
    struct batch *stuck;
    bool has_more;
    do {
        has_more = false;
        stuck = publish_some(stream, &has_more);
    } while (has_more);
    if (stuck && stuck->has_failed)
        fail(stream, stuck->error);
    else if (stuck)
        outgrow(stream, stuck);
    else if (stream->failure && list_is_empty(&stream->batches))
        fail(stream, stream->failure);
}

static void on_filled(struct job *job)
{
    struct fill_job *fill = container_of(job, struct fill_job, job);
    struct stream *stream = fill->owner;
    for (size_t i = 0; i < fill->part_count; i++) {
        struct batch *batch = fill->parts[i].batch;
        batch_finish_part(&fill->parts[i]);
        if (batch->is_discarded && !batch->jobs)
            free_discarded(stream, batch);
    }
    if (fill->rows)
        stream->row_ns = (7 * stream->row_ns + fill->spent_ns / fill->rows) / 8 + 1;
    free(fill);
    stream->jobs--;
    pump_soon(stream);
}

static void fail_in_turn(struct stream *stream, const tfrd_error *error)
{
    if (!(stream->failure = malloc(sizeof *error))) {
        fail(stream, error);
        return;
    }
    *stream->failure = *error;
    pump_soon(stream);
}

/* The batch that has rows left to give to a job: the last one, or a new one if a slot and its windows are there. */
static struct batch *next_batch(struct stream *stream)
{
    struct batch *batch = container_of(stream->batches.previous, struct batch, link);
    if (!list_is_empty(&stream->batches) && batch->rows_given < batch->step.rows)
        return batch;
    if (!stream->free_count || stream->failure || stream->state != STREAM_RUNNING)
        return NULL;
    tfrd_error error;
    struct share_step step = reader_step(&stream->reader, stream->cursor);
    struct selection *selection;
    int code = reader_find(&stream->reader, stream->cursor, &step, &selection, &error);
    if (!code && !(batch = batch_new(selection, stream->slab, stream->plan->extent_count)))
        code = error_memory(&error);
    if (code && code != TFRD_AGAIN)
        fail_in_turn(stream, &error);
    if (code)
        return NULL;
    account_note_batch(&stream->account);
    batch->cursor = stream->cursor;
    batch->step = step;
    batch->slot = stream->free_slots[--stream->free_count];
    stream->cursor = reader_after(&stream->reader, stream->cursor, &step);
    list_append(&stream->batches, &batch->link);
    return batch;
}

/* Equal parts, so that the last is no straggler. */
static uint64_t part_rows(const struct stream *stream, const struct batch *batch)
{
    uint64_t rows = batch->step.rows;
    uint64_t parts = stream->plan->extent_count ? 1 : MAX(rows * stream->row_ns / LONG_JOB_NS, 1);
    return MIN(divide_up(rows, parts), rows - batch->rows_given);
}

static bool start_job(struct stream *stream)
{
    struct engine *engine = stream->engine;
    size_t most = CLAMP(stream->slab->slot_count / (2 * MIN(engine->workers.threads, 4)), 1, JOB_MAX_BATCHES);
    struct fill_job *fill = malloc(sizeof *fill);
    if (!fill) {
        fail(stream, NULL);
        return false;
    }
    memset(fill, 0, offsetof(struct fill_job, parts));
    for (uint64_t cost = 0; fill->part_count < most && cost < SHORT_JOB_NS;) {
        struct batch *batch = next_batch(stream);
        if (!batch)
            break;
        uint64_t rows = part_rows(stream, batch);
        fill->parts[fill->part_count++] = (struct fill_part){batch, batch->rows_given, rows};
        batch->rows_given += rows;
        batch->jobs++;
        cost += rows * stream->row_ns;
    }
    if (!fill->part_count) {
        free(fill);
        return false;
    }
    fill->job = (struct job){.run = fill_job_run, .done = on_filled};
    fill->owner = stream;
    fill->setup = (struct fill_setup){stream->plan, stream->dataset, stream->images ? stream->images->cache : NULL,
                                      &engine->images.counters};
    fill->watched_shard = stream->jobs_ever++;
    stream->jobs++;
    workers_submit(&engine->workers, WORK_FILL, &fill->job);
    return true;
}

static void finish_closing(struct stream *stream)
{
    account_deinit(&stream->account);
    image_set_unref(stream->images);
    plan_free(stream->plan);
    rows_unref(stream->rows);
    dataset_unref(stream->dataset);
    free(stream->free_slots);
    free(stream->is_lent);
    stream->listener->on_gone(stream->listener);
}

static void pump(struct deferred *deferred)
{
    struct stream *stream = container_of(deferred, struct stream, pump);
    if (stream->state == STREAM_CLOSED && !stream->jobs && !reader_is_busy(&stream->reader)) {
        finish_closing(stream);
        return;
    }
    if (stream->state == STREAM_RUNNING)
        publish(stream);
    while (stream->state == STREAM_RUNNING && stream->jobs < JOBS_A_WORKER * stream->engine->workers.threads &&
           start_job(stream))
        ;
    /* The trainer may stop at this epoch's end, so of the next one only the first window is read. */
    bool is_wanted =
        stream->cursor.epoch <= stream->entered_epoch || !stream->reader.window_steps || !stream->cursor.position;
    if (stream->state == STREAM_RUNNING && is_wanted)
        reader_look_ahead(&stream->reader);
    account_settle(&stream->account);
}

static int admit(struct stream *stream, struct cursor cursor, tfrd_error *error)
{
    struct block_need need = reader_need(&stream->reader, cursor);
    return account_admit(&stream->account, &need, error);
}

int stream_open(struct stream *stream, struct engine *engine, struct stream_listener *listener, struct dataset *dataset,
                struct plan *plan, const struct options *options, struct budget *budget, tfrd_error *error)
{
    *stream = (struct stream){.engine = engine,
                              .listener = listener,
                              .dataset = dataset,
                              .rows = rows_ref(dataset->rows),
                              .plan = plan,
                              .prefetch = options->prefetch,
                              .row_ns = plan->row_cost_ns};
    deferred_init(&stream->pump, pump);
    list_init(&stream->batches);
    account_init(&stream->account, &engine->accounts, budget, options->cache, on_turn);
    reader_init(&stream->reader, dataset, stream->rows, &stream->account);
    if (plan->decodes && options->cache)
        stream->images = image_set_get(&engine->images, dataset->fingerprint);
    int code = reader_configure(&stream->reader, options, error);
    if (code || (code = renew_slab(stream, plan->slot_bytes, error)) ||
        (code = admit(stream, (struct cursor){0}, error)))
        stream_close(stream);
    return code;
}

void stream_close(struct stream *stream)
{
    if (stream->state == STREAM_CLOSED)
        return;
    stream->state = STREAM_CLOSED;
    discard_batches(stream);
    reader_close(&stream->reader);
    slab_unref(stream->slab);
    stream->slab = NULL;
    pump_soon(stream);
}

int stream_start(struct stream *stream, const struct options *options, struct cursor cursor, tfrd_error *error)
{
    struct reader *reader = &stream->reader;
    stream->state = STREAM_STOPPED;
    discard_batches(stream);
    pump_soon(stream);
    int code = stream->slab ? TFRD_OK : renew_slab(stream, stream->plan->slot_bytes, error);
    if (code || (code = reader_configure(reader, options, error)))
        return code;
    code = reader_seek(reader, &cursor, error);
    if (code)
        return code;
    code = admit(stream, cursor, error);
    if (code)
        return code;
    stream->cursor = cursor;
    stream->entered_epoch = cursor.epoch;
    stream->state = STREAM_RUNNING;
    return TFRD_OK;
}

bool stream_release(struct stream *stream, uint64_t slab_number, uint64_t slot)
{
    if (slab_number < stream->slab_number)
        return true;
    if (slab_number > stream->slab_number || !stream->slab || slot >= stream->slab->slot_count ||
        !stream->is_lent[slot])
        return false;
    stream->is_lent[slot] = false;
    stream->free_slots[stream->free_count++] = (uint32_t)slot;
    pump_soon(stream);
    return true;
}

void stream_note_position(struct stream *stream, uint64_t epoch, uint64_t position)
{
    if (position && epoch > stream->entered_epoch) {
        stream->entered_epoch = epoch;
        pump_soon(stream);
    }
}

bool stream_is_working(const struct stream *stream, uint64_t *progress)
{
    if (stream->state != STREAM_RUNNING)
        return false;
    *progress = stream->jobs_ever - stream->jobs + reader_progress(&stream->reader);
    if (memory_is_waiting(&stream->account.waiter))
        *progress += memory_now_ms(&stream->engine->memory);
    return stream->free_count || !list_is_empty(&stream->batches);
}
