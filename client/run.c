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
}

bool run_is_at(const struct run *run, struct cursor cursor)
{
    struct cursor next = run->first ? run->first->cursor : run->expected;
    return run->state != RUN_STOPPED && next.epoch == cursor.epoch && next.position == cursor.position &&
           (cursor.position == 0 || next.lanes == cursor.lanes);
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

/* Where the batch after item `at` lies: at the next item, or where the message's `next` says. */
static bool read_after(const msgpack_object_array *items, uint32_t at, const msgpack_object *next, uint64_t lanes,
                       struct cursor *after)
{
    uint64_t numbers[BATCH_NUMBERS];
    if (at + 1 < items->size) {
        if (!object_first_numbers(&items->ptr[at + 1], numbers, BATCH_NUMBERS))
            return false;
        *after = (struct cursor){numbers[BATCH_EPOCH], numbers[BATCH_POSITION], lanes};
    } else {
        if (!object_first_numbers(next, numbers, 3))
            return false;
        *after = (struct cursor){numbers[0], numbers[1], numbers[2]};
    }
    if (after->position == 0)
        after->lanes = 0;
    return true;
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
    uint64_t lanes = message_number(message, "lanes", 0);
    bool is_wanted = run->state == RUN_STARTED && message_number(message, "run", 0) == run->number;
    for (uint32_t i = 0; items && i < items->via.array.size; i++) {
        tfrd_batch *batch = batch_receive(catalog, slots, &items->via.array.ptr[i]);
        if (!batch)
            return error_protocol(error, "a batch does not fit its slot");
        if (!is_wanted) {
            tfrd_batch_release(batch);
            continue;
        }
        batch->cursor = (struct cursor){batch->info.epoch, batch->info.position, lanes};
        bool is_sound = true;
        if (next)
            is_sound = read_after(&items->via.array, i, next, lanes, &batch->after);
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
