/* What each message from the daemon does to a supply. */
#include "client/supply.h"

static int malformed(const char *what, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_DATA,
                     "the daemon has broken the protocol: %s\n  is it a tfrd daemon, of a matching version?", what);
}

static int take_first_opened(struct supply *supply, const struct message *message, struct catalog *catalog,
                             tfrd_error *error)
{
    const msgpack_object *pins = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    supply->records = message_number(message, "records", 0);
    supply->skipped = message_number(message, "skipped", 0);
    supply->fingerprint = message_number(message, "fingerprint", 0);
    if (!pins || !supply->records || supply->records > INT64_MAX / 2)
        return malformed("its answer to open is incomplete", error);
    if (!(supply->pins = malloc(pins->via.bin.size + 1)))
        return error_memory(error);
    memcpy(supply->pins, pins->via.bin.ptr, supply->pins_size = pins->via.bin.size);
    supply->catalog = catalog;
    catalog->references++;
    return TFRD_OK;
}

static int take_opened(struct supply *supply, const struct message *message, tfrd_error *error)
{
    struct catalog *catalog = catalog_new(message_field(message, "outputs", MSGPACK_OBJECT_ARRAY));
    int code = TFRD_OK;
    if (!catalog)
        code = malformed("its outputs are malformed", error);
    else if (!supply->catalog)
        code = take_first_opened(supply, message, catalog, error);
    else if (message_number(message, "fingerprint", 0) != supply->fingerprint ||
             !catalog_equals(catalog, supply->catalog))
        code = error_set(error, TFRD_ERROR_DATA,
                         "the dataset or its features changed while the daemon was away\n  open a new loader");
    catalog_release(catalog);
    supply->is_open = !code;
    return code;
}

static int take_slots(struct supply *supply, const struct message *message, tfrd_error *error)
{
    struct slots *slots;
    int code = slots_new(&slots, message, link_take_fd(&supply->link), error);
    if (code)
        return code;
    slots_release(supply->slots);
    free(supply->freed);
    supply->slots = slots;
    supply->freed_count = 0;
    return (supply->freed = calloc(slots->count, sizeof *supply->freed)) ? TFRD_OK : error_memory(error);
}

struct cursor supply_after(const struct supply *supply, struct cursor cursor, uint64_t lanes)
{
    struct share share = share_of(&supply->options, supply->records);
    struct share_step step = share_step(&share, cursor.position);
    return step.is_last || !step.taken ? (struct cursor){cursor.epoch + 1}
                                       : (struct cursor){cursor.epoch, cursor.position + step.taken, lanes};
}

static int take_batches(struct supply *supply, const struct message *message, tfrd_error *error)
{
    const msgpack_object *items = message_field(message, "items", MSGPACK_OBJECT_ARRAY);
    bool is_wanted = supply->is_started && message_number(message, "run", 0) == supply->run;
    uint64_t lanes = message_number(message, "lanes", 0);
    struct share share = share_of(&supply->options, supply->records);
    for (uint32_t i = 0; items && i < items->via.array.size; i++) {
        tfrd_batch *batch =
            supply->is_open ? batch_receive(supply->catalog, supply->slots, &items->via.array.ptr[i]) : NULL;
        if (!batch)
            return malformed("a batch does not fit its slot", error);
        batch->lanes = lanes;
        bool is_next = lanes && batch->info.epoch == supply->expected.epoch &&
                       batch->info.position == supply->expected.position &&
                       batch->info.rows == share_step(&share, batch->info.position).rows;
        if (!is_wanted || !is_next) {
            tfrd_batch_release(batch);
            if (is_wanted)
                return malformed("a batch came out of order", error);
            continue;
        }
        *(supply->first ? &supply->last->next : &supply->first) = batch;
        supply->last = batch;
        supply->expected = supply_after(supply, supply->expected, lanes);
        supply->attempts = supply->deaths = 0;
    }
    return TFRD_OK;
}

static void take_warning(struct supply *supply, const struct message *message)
{
    char *text = object_strdup(message_field(message, "message", MSGPACK_OBJECT_STR));
    if (text && supply->warning_count < SUPPLY_WARNINGS)
        supply->warnings[supply->warning_count++] = text;
    else
        free(text);
}

static int take_error(struct supply *supply, const struct message *message, tfrd_error *error)
{
    uint64_t run = message_number(message, "run", 0);
    if (run == 0)
        return message_error(message, error);
    if (run == supply->run && supply->is_started) {
        message_error(message, &supply->failure);
        supply->has_failure = true;
    }
    return TFRD_OK;
}

int supply_handle(struct supply *supply, const struct message *message, tfrd_error *error)
{
    if (message_is(message, "error"))
        return take_error(supply, message, error);
    if (message_is(message, "hello")) {
        supply->is_greeted = true;
        return TFRD_OK;
    }
    supply->life_us = clock_us();
    supply->trouble.code = TFRD_OK;
    if (message_is(message, "batches"))
        return take_batches(supply, message, error);
    if (message_is(message, "slots"))
        return take_slots(supply, message, error);
    if (message_is(message, "opened"))
        return take_opened(supply, message, error);
    if (message_is(message, "warning"))
        take_warning(supply, message);
    if (message_is(message, "progress")) {
        supply->scanned = message_number(message, "done", 0);
        supply->to_scan = message_number(message, "total", 0);
    }
    return TFRD_OK; /* a later daemon may say more */
}
