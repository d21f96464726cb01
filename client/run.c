#include "client/run.h"

#include <assert.h>

tfrd_batch *run_shift(struct run *run)
{
    tfrd_batch *batch = run->first;
    assert(batch);
    run->first = batch->next;
    return batch;
}

static void append(struct run *run, tfrd_batch *batch)
{
    if (run->first)
        run->last->next = batch;
    else
        run->first = batch;
    run->last = batch;
}

void run_stop(struct run *run)
{
    while (run->first)
        tfrd_batch_release(run_shift(run));
    run->state = RUN_STOPPED;
    run->purpose = RUN_FOR_BATCHES;
    run->is_answered = false;
    free(run->mix);
    run->mix = NULL;
}

bool run_is_at(const struct run *run, struct cursor cursor)
{
    struct cursor next = run->first ? run->first->cursor : run->expected;
    bool has_same_buckets = memcmp(next.buckets, cursor.buckets, sizeof next.buckets) == 0;
    return run->state != RUN_STOPPED && next.epoch == cursor.epoch && next.position == cursor.position &&
           (cursor.position == 0 || (next.lanes == cursor.lanes && has_same_buckets));
}

void run_restart(struct run *run, struct cursor cursor)
{
    run_stop(run);
    run->expected = cursor;
    run->state = RUN_UNSENT;
}

void run_fail(struct run *run, const tfrd_error *error)
{
    run->failure = *error;
    run->state = RUN_FAILED;
}

/* The rule of the first release, whose daemon has no other order. */
static struct cursor predict_after(struct cursor cursor, const struct share *share)
{
    struct share_step step = share_step(share, cursor.position);
    if (step.is_last || step.taken == 0)
        return (struct cursor){cursor.epoch + 1};
    return (struct cursor){cursor.epoch, cursor.position + step.taken, cursor.lanes};
}

/* What the daemon has chosen for an epoch counts only once it has begun. */
static struct cursor settled(struct cursor cursor)
{
    return cursor.position > 0 ? cursor : (struct cursor){cursor.epoch};
}

/* The buckets are left out by a daemon that has none. */
static bool read_cursor(const msgpack_object *array, struct cursor *cursor)
{
    uint64_t numbers[3 + CURSOR_BUCKETS] = {0};
    bool has_buckets = array && array->via.array.size >= 3 + CURSOR_BUCKETS;
    if (!object_first_numbers(array, numbers, has_buckets ? 3 + CURSOR_BUCKETS : 3))
        return false;
    *cursor = settled((struct cursor){numbers[0], numbers[1], numbers[2], {numbers[3], numbers[4], numbers[5]}});
    return true;
}

/* Where the batch after item `at` lies: at the next item, or where the message's `next` says. */
static bool read_after(const msgpack_object_array *items, uint32_t at, const msgpack_object *next, tfrd_batch *batch)
{
    if (at + 1 == items->size)
        return read_cursor(next, &batch->after);
    uint64_t numbers[BATCH_NUMBERS];
    if (!object_first_numbers(&items->ptr[at + 1], numbers, BATCH_NUMBERS))
        return false;
    struct cursor after = batch->cursor;
    after.epoch = numbers[BATCH_EPOCH];
    after.position = numbers[BATCH_POSITION];
    batch->after = settled(after);
    return true;
}

/* Only a run's first answer counts. One after a lost connection is about a later cursor than the program's. */
int run_take_answer(struct run *run, const struct message *message, tfrd_error *error)
{
    if (run->state != RUN_STARTED || message_number(message, "run", 0) != run->number || run->is_answered)
        return TFRD_OK;
    const msgpack_object *mix = message_field(message, "mix", MSGPACK_OBJECT_STR);
    if (mix) {
        free(run->mix);
        run->mix = object_strdup(mix);
        if (!run->mix)
            return error_memory(error);
    }
    const msgpack_object *cursor = message_field(message, "cursor", MSGPACK_OBJECT_ARRAY);
    if (run->purpose != RUN_FOR_BATCHES && cursor && !read_cursor(cursor, &run->expected))
        return error_protocol(error, "its answer to a state is malformed");
    run->is_answered = true;
    return TFRD_OK;
}

static bool is_before(struct cursor a, struct cursor b)
{
    return a.epoch < b.epoch || (a.epoch == b.epoch && a.position < b.position);
}

static bool follows(const struct run *run, const tfrd_batch *batch)
{
    return batch->cursor.lanes > 0 && batch->cursor.epoch == run->expected.epoch &&
           batch->cursor.position == run->expected.position && is_before(batch->cursor, batch->after);
}

int run_receive(struct run *run, const struct message *message, struct catalog *catalog, struct slots *slots,
                const struct share *share, tfrd_error *error)
{
    const msgpack_object *items = message_field(message, "items", MSGPACK_OBJECT_ARRAY);
    const msgpack_object *next = message_field(message, "next", MSGPACK_OBJECT_ARRAY);
    const msgpack_object *buckets = message_field(message, "buckets", MSGPACK_OBJECT_ARRAY);
    struct cursor shared = {.lanes = message_number(message, "lanes", 0)};
    if (buckets && !object_first_numbers(buckets, shared.buckets, CURSOR_BUCKETS))
        return error_protocol(error, "its buckets are malformed");
    bool is_wanted = run->state == RUN_STARTED && message_number(message, "run", 0) == run->number;
    for (uint32_t i = 0; items && i < items->via.array.size; i++) {
        tfrd_batch *batch = batch_receive(catalog, slots, &items->via.array.ptr[i]);
        if (!batch)
            return error_protocol(error, "a batch does not fit its slot");
        if (!is_wanted) {
            tfrd_batch_release(batch);
            continue;
        }
        batch->cursor = shared;
        batch->cursor.epoch = batch->info.epoch;
        batch->cursor.position = batch->info.position;
        bool is_sound = true;
        if (next)
            is_sound = read_after(&items->via.array, i, next, batch);
        else
            batch->after = predict_after(batch->cursor, share);
        if (!is_sound || !follows(run, batch)) {
            tfrd_batch_release(batch);
            return error_protocol(error, "a batch came out of order");
        }
        run->expected = batch->after;
        append(run, batch);
    }
    return TFRD_OK;
}
