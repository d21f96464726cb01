#include "stream/stream.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

#define PUBLISHED_AT_ONCE 64

#define WARNING_BEATS (10 * BEATS_A_SECOND)

static void pump_soon(struct stream *stream)
{
    workers_defer(&stream->engine->workers, &stream->pump);
}

static void on_turn(struct account *account)
{
    pump_soon(container_of(account, struct stream, account));
}

/* ---- Stopping and going back ---- */

static void free_discarded(struct stream *stream, struct batch *batch)
{
    if (batch->slab == stream->slots.slab)
        slots_put_back(&stream->slots, batch->slot);
    batch_free(batch, &stream->account);
}

/* The next batch to be made is then the first that was not published. */
static void discard_batches(struct stream *stream)
{
    if (!list_is_empty(&stream->batches))
        stream->cursor = list_first(&stream->batches, struct batch, link)->cursor;
    while (!list_is_empty(&stream->batches)) {
        struct batch *batch = container_of(list_shift(&stream->batches), struct batch, link);
        batch->is_discarded = true;
        if (batch->jobs == 0)
            free_discarded(stream, batch);
    }
    free(stream->failure);
    stream->failure = NULL;
    stream->dispatcher.workspaces.is_in_use = false;
    pump_soon(stream);
}

/* `error` is NULL for want of memory. */
static void fail(struct stream *stream, const tfrd_error *error)
{
    tfrd_error no_memory;
    (void)error_memory(&no_memory);
    stream->state = STREAM_STOPPED;
    stream->listener->on_failure(stream->listener, error ? error : &no_memory);
    discard_batches(stream);
}

static void fail_in_turn(struct stream *stream, const tfrd_error *error)
{
    stream->failure = malloc(sizeof *error);
    if (stream->failure)
        *stream->failure = *error;
    else
        fail(stream, error);
    pump_soon(stream);
}

/* ---- Memory ---- */

static void on_slots_taken_back(struct slots *slots, bool client_has_lost)
{
    struct stream *stream = container_of(slots, struct stream, slots);
    discard_batches(stream);
    if (client_has_lost && stream->state == STREAM_RUNNING)
        stream->state = STREAM_STOPPED;
}

static void renew_slots(struct stream *stream)
{
    slots_drop(&stream->slots);
    discard_batches(stream);
    stream->provision.is_promised = false;
}

static int promise(struct stream *stream, tfrd_error *error)
{
    struct block_need blocks = reader_need(&stream->reader, stream->cursor);
    return provision_promise(&stream->provision, blocks, stream->state == STREAM_ADMITTING, error);
}

static struct slot_wish slot_wish(const struct stream *stream)
{
    struct prefetch_facts facts = {.slot_bytes = stream->provision.slot_size.bytes,
                                   .batch_ns = stream->dispatcher.row_ns * stream->reader.share.batch_size,
                                   .window_steps = stream->reader.window_steps,
                                   .threads = stream->engine->workers.threads,
                                   .is_distant = stream->listener->is_distant};
    size_t prefetch = stream->prefetch ? stream->prefetch : sizing_prefetch(&facts);
    return (struct slot_wish){prefetch + HELD_SLOTS, stream->provision.slot_size.bytes, stream->prefetch > 0};
}

static bool is_at_pause(const struct stream *stream)
{
    return stream->cursor.epoch >= stream->reader.pause_epoch;
}

static bool wants_batch(const struct stream *stream)
{
    return stream->state == STREAM_RUNNING && !stream->failure && !is_at_pause(stream) &&
           (!stream->slots.slab || stream->slots.free_count);
}

static void admit(struct stream *stream)
{
    tfrd_error error;
    int code = promise(stream, &error);
    if (code == TFRD_AGAIN && stream->watch.beats * BEAT_MS < stream->listener->patience_ms)
        return;
    stream->state = STREAM_STOPPED;
    stream->listener->on_admitted(stream->listener, code ? &error : NULL);
}

/* ---- Publishing ---- */

static bool is_good(const struct stream *stream, const struct batch *batch)
{
    return batch_is_filled(batch) && !batch->has_failed && batch->bytes <= batch->slab->slot_bytes &&
           batch->working_bytes <= stream->dispatcher.workspaces.grant;
}

/* Publishes one message's worth, and returns how many that was. */
static size_t publish_some(struct stream *stream)
{
    struct batch *ready[PUBLISHED_AT_ONCE];
    size_t count = 0;
    list_for_each (batch, &stream->batches, struct batch, link) {
        if (count == PUBLISHED_AT_ONCE || !is_good(stream, batch) ||
            (count && !cursors_are_alike(&batch->cursor, &ready[0]->cursor)))
            break;
        list_remove(&batch->link);
        slots_lend(&stream->slots, batch->slot);
        ready[count++] = batch;
    }
    if (count == 0)
        return 0;
    if (stream->announced_slab != stream->slots.number)
        stream->listener->on_slab(stream->listener, stream->slots.slab);
    stream->announced_slab = stream->slots.number;
    stream->listener->on_batches(stream->listener, ready, count);

    bool have_slots_shrunk = false, has_grant_shrunk = false;
    for (size_t i = 0; i < count; i++) {
        stream->engine->records_served += ready[i]->step.valid;
        have_slots_shrunk |= elastic_size_note_use(&stream->provision.slot_size, ready[i]->bytes);
        has_grant_shrunk |= elastic_size_note_use(&stream->provision.working_size, ready[i]->working_bytes);
        batch_free(ready[i], &stream->account);
    }
    if (have_slots_shrunk)
        renew_slots(stream);
    if (has_grant_shrunk) {
        discard_batches(stream);
        stream->provision.is_promised = false;
    }
    return count;
}

/* For a first batch that is filled and cannot go out. One that lacked room is made again, with those after it. */
static void mend(struct stream *stream, const struct batch *batch)
{
    if (batch->working_bytes > stream->dispatcher.workspaces.grant) {
        elastic_size_grow(&stream->provision.working_size, batch->working_bytes);
        discard_batches(stream);
        stream->provision.is_promised = false;
    } else if (batch->has_failed) {
        fail(stream, batch->error);
    } else {
        elastic_size_grow(&stream->provision.slot_size, batch->bytes);
        renew_slots(stream);
    }
}

static void publish(struct stream *stream)
{
    while (stream->state == STREAM_RUNNING && publish_some(stream))
        continue;
    if (stream->state != STREAM_RUNNING)
        return;
    if (list_is_empty(&stream->batches)) {
        stream->dispatcher.workspaces.is_in_use = false;
        if (stream->failure) {
            fail(stream, stream->failure);
        } else if (is_at_pause(stream)) {
            stream->state = STREAM_STOPPED;
            stream->listener->on_paused(stream->listener);
        }
    } else if (batch_is_filled(list_first(&stream->batches, struct batch, link))) {
        mend(stream, list_first(&stream->batches, struct batch, link));
    }
}

/* ---- Making batches ---- */

static int begin_batch(struct stream *stream, struct batch **result, tfrd_error *error)
{
    struct share_step step = reader_step(&stream->reader, stream->cursor);
    struct selection *selection;
    int code = reader_find(&stream->reader, stream->cursor, &step, &selection, error);
    if (code)
        return code;
    struct batch *batch = batch_new(selection, stream->slots.slab, stream->plan->extent_count);
    if (!batch)
        return error_memory(error);
    batch->cursor = stream->cursor;
    batch->step = step;
    batch->slot = slots_take(&stream->slots);
    stream->cursor = reader_after(&stream->reader, stream->cursor, &step);
    list_append(&stream->batches, &batch->link);
    stream->dispatcher.workspaces.is_in_use = true;
    account_note_batch(&stream->account);
    *result = batch;
    return TFRD_OK;
}

static struct batch *next_batch(struct dispatcher *dispatcher)
{
    struct stream *stream = container_of(dispatcher, struct stream, dispatcher);
    if (!list_is_empty(&stream->batches)) {
        struct batch *last = container_of(stream->batches.previous, struct batch, link);
        if (last->rows_given < last->step.rows)
            return last;
    }
    if (!wants_batch(stream) || stream->account.recalled)
        return NULL;
    struct batch *batch = NULL;
    tfrd_error error;
    int code = begin_batch(stream, &batch, &error);
    if (code && code != TFRD_AGAIN)
        fail_in_turn(stream, &error);
    return batch;
}

static void on_stripe_done(struct dispatcher *dispatcher, struct batch *batch)
{
    struct stream *stream = container_of(dispatcher, struct stream, dispatcher);
    if (batch->is_discarded && batch->jobs == 0)
        free_discarded(stream, batch);
    pump_soon(stream);
}

static void make_batches(struct stream *stream)
{
    if (list_is_empty(&stream->batches)) {
        if (!wants_batch(stream) || stream->account.recalled)
            return;
        tfrd_error error;
        int code = stream->provision.is_promised ? TFRD_OK : promise(stream, &error);
        if (!code)
            code = provision_request(&stream->provision, slot_wish(stream), &error);
        if (code && code != TFRD_AGAIN)
            fail(stream, &error);
        if (code)
            return;
    }
    if (account_may_touch(&stream->account) && !dispatcher_run(&stream->dispatcher, stream->slots.slab->slot_count))
        fail(stream, NULL);
}

/* The trainer may stop at this epoch's end, so of the next one only the first window is read. */
static bool should_read_ahead(const struct stream *stream)
{
    return stream->state == STREAM_RUNNING && stream->provision.is_promised &&
           (stream->cursor.epoch <= stream->entered_epoch || !stream->reader.window_steps || !stream->cursor.position);
}

static void finish_closing(struct stream *stream)
{
    dispatcher_deinit(&stream->dispatcher);
    slots_deinit(&stream->slots);
    account_deinit(&stream->account);
    reader_deinit(&stream->reader);
    for (size_t i = 0; stream->images && i < stream->parts.count; i++)
        image_set_unref(stream->images[i]);
    free(stream->images);
    free(stream->sources);
    parts_deinit(&stream->parts, &stream->engine->memory);
    list_remove(&stream->pump.link);
    stream->listener->on_gone(stream->listener);
}

static void pump(struct deferred *deferred)
{
    struct stream *stream = container_of(deferred, struct stream, pump);
    if (stream->state == STREAM_ADMITTING)
        admit(stream);
    publish(stream);
    if (stream->state == STREAM_RUNNING)
        make_batches(stream);
    if (should_read_ahead(stream))
        reader_look_ahead(&stream->reader);
    if (!wants_batch(stream) || !stream->provision.is_promised)
        account_note_rest(&stream->account);
    account_settle(&stream->account);
    if (stream->state == STREAM_CLOSED && dispatcher_jobs(&stream->dispatcher) == 0 && !reader_is_busy(&stream->reader))
        finish_closing(stream);
}

/* ---- The interface ---- */

static void reset_sizes(struct stream *stream)
{
    uint64_t slot_bytes = 1, working_bytes = 0;
    for (size_t i = 0; i < stream->parts.count; i++) {
        slot_bytes = MAX(slot_bytes, stream->parts.all[i].plan->slot_bytes);
        working_bytes = MAX(working_bytes, stream->parts.all[i].plan->working_bytes);
    }
    provision_set_sizes(&stream->provision, slot_bytes, working_bytes, stream->plan->working_memory);
}

static bool list_sources(struct stream *stream, bool caches)
{
    stream->images = calloc(stream->parts.count, sizeof *stream->images);
    stream->sources = calloc(stream->parts.count, sizeof *stream->sources);
    if (!stream->images || !stream->sources)
        return false;
    for (size_t i = 0; i < stream->parts.count; i++) {
        const struct part *part = &stream->parts.all[i];
        if (part->plan->decodes && caches)
            stream->images[i] = image_set_get(&stream->engine->images, part->dataset->fingerprint);
        stream->sources[i] = (struct fill_source){part->plan, stream->images[i] ? stream->images[i]->cache : NULL};
    }
    return true;
}

int stream_open(struct stream *stream, struct engine *engine, struct stream_listener *listener, struct parts *parts,
                const struct options *options, struct budget *budget, tfrd_error *error)
{
    static const struct dispatcher_handlers handlers = {next_batch, on_stripe_done};
    *stream = (struct stream){.engine = engine,
                              .listener = listener,
                              .state = STREAM_ADMITTING,
                              .parts = *parts,
                              .plan = parts->all->plan,
                              .prefetch = options->prefetch};
    *parts = (struct parts){0};
    deferred_init(&stream->pump, pump);
    list_init(&stream->batches);
    account_init(&stream->account, &engine->accounts, budget, options->cache, on_turn);
    stream->account.parts = &stream->parts;
    slots_init(&stream->slots, &stream->account, listener->slot_return, on_slots_taken_back);
    int code = reader_init(&stream->reader, &stream->parts, options, &stream->account, error);
    if (!code && !list_sources(stream, options->cache))
        code = error_memory(error);
    struct fill_setup setup = {stream->plan, stream->sources, stream->parts.is_mix, &engine->images.counters};
    dispatcher_init(&stream->dispatcher, &handlers, &stream->account, setup, &stream->parts, options->batch_size);
    stream->provision = (struct provision){&stream->account, &stream->slots, &stream->dispatcher.workspaces};
    reset_sizes(stream);
    pump_soon(stream);
    if (code)
        stream_close(stream);
    return code;
}

void stream_close(struct stream *stream)
{
    if (stream->state == STREAM_CLOSED)
        return;
    stream->state = STREAM_CLOSED;
    slots_drop(&stream->slots);
    discard_batches(stream);
    reader_close(&stream->reader);
}

int stream_start(struct stream *stream, struct reader_start *start, tfrd_error *error)
{
    assert(stream->state == STREAM_STOPPED || stream->state == STREAM_RUNNING);
    stream->state = STREAM_STOPPED;
    stream->account.run++;
    stream->watch = (struct stall_watch){0};
    discard_batches(stream);
    slots_note_start(&stream->slots);
    if (!stream->provision.is_promised) { /* it may have outgrown all memory, for a record that it will now pass by */
        slots_drop(&stream->slots);
        reset_sizes(stream);
    }
    int code = reader_start(&stream->reader, start, error);
    if (code)
        return code;
    if (start->is_check)
        return provision_check(&stream->provision, reader_need(&stream->reader, start->cursor), error);
    stream->cursor = start->cursor;
    code = promise(stream, error);
    if (code && code != TFRD_AGAIN)
        return code;
    stream->entered_epoch = start->cursor.epoch;
    stream->state = STREAM_RUNNING;
    return TFRD_OK;
}

bool stream_release(struct stream *stream, uint64_t slab_number, uint64_t slot)
{
    pump_soon(stream);
    return slots_release(&stream->slots, slab_number, slot);
}

void stream_note_position(struct stream *stream, uint64_t epoch, uint64_t position)
{
    if (stream->state == STREAM_RUNNING && provision_has_room_for_more_slots(&stream->provision, slot_wish(stream)))
        renew_slots(stream);
    if (position && epoch > stream->entered_epoch) {
        stream->entered_epoch = epoch;
        pump_soon(stream);
    }
}

static bool owes(const struct stream *stream)
{
    return stream->state == STREAM_ADMITTING || wants_batch(stream) || !list_is_empty(&stream->batches);
}

static void warn_of_waiting(struct stream *stream)
{
    char what[1024], text[1100];
    if (!stall_describe(&stream->account, what, sizeof what))
        return;
    snprintf(text, sizeof text, "the loader has waited %d seconds for %s", WARNING_BEATS / BEATS_A_SECOND, what);
    log_warning("%s", text);
    stream->listener->on_warning(stream->listener, text);
}

enum stream_life stream_beat(struct stream *stream, uint64_t *progress, tfrd_error *stall)
{
    if (!owes(stream)) {
        stream->watch = (struct stall_watch){0};
        return STREAM_OWES_NOTHING;
    }
    *progress = stream->dispatcher.workspaces.queue.finished + reader_progress(&stream->reader);
    uint64_t beats = stall_watch_beat(&stream->watch, &stream->account, *progress);
    if (beats == WARNING_BEATS)
        warn_of_waiting(stream);
    if (stream->account.lack == LACK_PROMISE)
        pump_soon(stream);
    if (stall_report(&stream->account, beats, stall)) {
        account_note_rest(&stream->account);
        return STREAM_STALLS;
    }
    if (stall_is_waiting(&stream->account))
        *progress += beats;
    return STREAM_WORKS;
}

void stream_describe_wait(const struct stream *stream, char *text, size_t size)
{
    if (!owes(stream))
        snprintf(text, size, "%s", "");
    else if (!stall_describe(&stream->account, text, size))
        snprintf(text, size, "workers");
}
