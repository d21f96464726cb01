#include "client/dialogue.h"

#include <assert.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/address.h"
#include "proto/clock.h"
#include "proto/environment.h"

/* So the daemon hears of each batch of a real trainer, and of a few at once from a fast loop. */
#define REPORT_US 2000
#define EAGER_BATCHES 32

int dialogue_init(struct dialogue *dialogue, const tfrd_options *options, const char *address, tfrd_error *error)
{
    *dialogue = (struct dialogue){.options = options->values, .needs = request_needs(options)};
    link_init(&dialogue->link);
    writer_init(&dialogue->request);
    if (strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) != 0) {
        dialogue->variables = environment_collect(&dialogue->variables_size);
        if (!dialogue->variables)
            return error_memory(error);
    }
    return request_write(options, address, &dialogue->request, error);
}

void dialogue_disconnect(struct dialogue *dialogue)
{
    link_drop(&dialogue->link);
    slots_unref(dialogue->slots);
    dialogue->slots = NULL;
    dialogue->state = DIALOGUE_UNCONNECTED;
    question_note_disconnect(&dialogue->question);
    if (dialogue->run.state == RUN_STARTED)
        dialogue->run.state = RUN_UNSENT;
}

void dialogue_deinit(struct dialogue *dialogue)
{
    run_stop(&dialogue->run);
    dialogue_disconnect(dialogue);
    question_forget(&dialogue->question);
    link_deinit(&dialogue->link);
    writer_deinit(&dialogue->request);
    environment_free(dialogue->variables, dialogue->variables_size);
    opened_source_deinit(&dialogue->source);
    while (dialogue->warning_count)
        free(dialogue_take_warning(dialogue));
}

bool dialogue_is_satisfied(const struct dialogue *dialogue)
{
    if (dialogue->question.is_awaited)
        return dialogue->question.state == QUESTION_ANSWERED;
    if (dialogue->run.state == RUN_STOPPED)
        return dialogue->source.catalog != NULL;
    if (dialogue->run.purpose != RUN_FOR_BATCHES && dialogue->run.is_answered)
        return true;
    return dialogue->run.first || dialogue->run.state == RUN_FAILED;
}

/* ---- To the daemon ---- */

static bool is_of_same_user(const struct link *link)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(link->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

void dialogue_begin(struct dialogue *dialogue, bool is_system_service)
{
    struct writer *output = &dialogue->link.output;
    assert(dialogue->state == DIALOGUE_UNCONNECTED);
    dialogue->state = DIALOGUE_CONNECTED;
    writer_begin(output, "open");
    writer_raw(output, dialogue->request.bytes.data, dialogue->request.bytes.size);
    output->fields += dialogue->request.fields;
    writer_put_abilities(output, "needs", dialogue->needs);
    writer_put_options(output, &dialogue->options);
    writer_put_number(output, "claims", 1);
    writer_put_number(output, "patience", dialogue->options.timeout_ms);

    /* A dataset's name may stand for URLs too, so this does not depend on the source. */
    if (dialogue->variables && !is_system_service && is_of_same_user(&dialogue->link))
        writer_put_bytes(output, "credentials", dialogue->variables, dialogue->variables_size);
    if (dialogue->source.pins)
        writer_put_bytes(output, "pins", dialogue->source.pins, dialogue->source.pins_size);
    writer_end(output);
}

static void put_report(struct dialogue *dialogue, struct cursor cursor)
{
    struct writer *output = &dialogue->link.output;
    writer_put_number(output, "epoch", cursor.epoch);
    writer_put_number(output, "position", cursor.position);
    writer_put_number(output, "records", dialogue->report.records);
    writer_put_number(output, "waited", dialogue->report.waited_us);
}

static void send_start(struct dialogue *dialogue)
{
    struct writer *output = &dialogue->link.output;
    struct run *run = &dialogue->run;
    assert(dialogue->state == DIALOGUE_OPEN && run->state == RUN_UNSENT);
    run->number++;
    run->state = RUN_STARTED;
    writer_begin(output, "start");
    writer_put_number(output, "run", run->number);
    writer_put_number(output, "lanes", run->expected.lanes);
    if (run->expected.buckets[0])
        writer_put_numbers(output, "buckets", run->expected.buckets, CURSOR_BUCKETS);
    if (dialogue->source.mix)
        writer_put_text(output, "mix", run->mix ? run->mix : dialogue->source.mix);
    if (run->purpose != RUN_FOR_BATCHES)
        writer_put_text(output, "check", run->purpose == RUN_FOR_CHECK ? "these nodes" : "any nodes");
    else if (!dialogue->has_paused && dialogue->end_epoch != UINT64_MAX)
        writer_put_number(output, "pause", dialogue->end_epoch);
    put_report(dialogue, run->expected);
    writer_put_abilities(output, "needs", dialogue->needs);
    writer_put_options(output, &dialogue->options);
    writer_end(output);
}

static void send_release(struct dialogue *dialogue)
{
    struct writer *output = &dialogue->link.output;
    struct slots *slots = dialogue->slots;
    writer_begin(output, "release");
    writer_put_number(output, "slab", slots->number);
    writer_key(output, "slots");
    msgpack_pack_array(&output->packer, slots->freed_count);
    for (size_t i = 0; i < slots->freed_count; i++)
        msgpack_pack_uint32(&output->packer, slots->freed[i]);
    slots->freed_count = 0;
    put_report(dialogue, dialogue->report.cursor);
    writer_end(output);
}

enum link_result dialogue_send(struct dialogue *dialogue)
{
    if (dialogue->run.state == RUN_PAUSED && !dialogue->run.first && !dialogue->question.is_awaited) {
        dialogue->run.state = RUN_UNSENT;
        dialogue->has_paused = true;
    }
    if (dialogue->state == DIALOGUE_OPEN && dialogue->run.state == RUN_UNSENT)
        send_start(dialogue);
    if (dialogue->state == DIALOGUE_OPEN && dialogue->question.is_awaited)
        question_send(&dialogue->question, &dialogue->link.output);
    if (dialogue->slots) {
        slots_collect(dialogue->slots);
        if (dialogue->slots->freed_count && !dialogue_is_satisfied(dialogue))
            send_release(dialogue);
    }
    return link_flush(&dialogue->link);
}

/* ---- From the daemon ---- */

/* A daemon that relays passes on the remote one's hello too, and both must have what the loader needs. */
static int take_hello(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    bool is_remote = dialogue->state != DIALOGUE_CONNECTED;
    if (!is_remote)
        dialogue->state = DIALOGUE_GREETED;
    message_text(message, "build", dialogue->build, sizeof dialogue->build);
    dialogue->abilities = message_abilities(message, "abilities");
    abilities lacking = dialogue->needs & ~dialogue->abilities;
    if (!lacking)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "this loader needs \"%s\", which the %s, tfrd %s, does not have\n  upgrade it to tfrd %s%s",
                     abilities_first_name(lacking), is_remote ? "remote daemon" : "daemon", dialogue->build,
                     TFRD_BUILD_VERSION, is_remote ? "" : ", or leave the address out to use your own");
}

static int take_opened(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    if (dialogue->state != DIALOGUE_GREETED)
        return error_protocol(error, "it answered the open out of turn");
    int code = opened_source_take(&dialogue->source, message, error);
    if (!code)
        dialogue->state = DIALOGUE_OPEN;
    return code;
}

static int take_slots(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    struct slots *slots;
    int code = slots_new(&slots, message, link_take_fd(&dialogue->link), error);
    if (code)
        return code;
    slots_unref(dialogue->slots);
    dialogue->slots = slots;
    return TFRD_OK;
}

static int take_batches(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    if (dialogue->state != DIALOGUE_OPEN)
        return error_protocol(error, "a batch came before the answer to open");
    struct share share = share_of(&dialogue->options, dialogue->source.records);
    return run_receive(&dialogue->run, message, dialogue->source.catalog, dialogue->slots, &share, error);
}

static void take_warning(struct dialogue *dialogue, const struct message *message)
{
    if (dialogue->warning_count == DIALOGUE_WARNINGS)
        return;
    char *text = object_strdup(message_field(message, "message", MSGPACK_OBJECT_STR));
    if (text)
        dialogue->warnings[dialogue->warning_count++] = text;
}

static int take_error(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    uint64_t run = message_number(message, "run", 0);
    int code = message_error(message, error);
    if (run == 0)
        return code;
    if (run == dialogue->run.number && dialogue->run.state == RUN_STARTED)
        run_fail(&dialogue->run, error);
    return TFRD_OK;
}

static void take_pause(struct dialogue *dialogue, const struct message *message)
{
    if (message_number(message, "run", 0) == dialogue->run.number && dialogue->run.state == RUN_STARTED)
        dialogue->run.state = RUN_PAUSED;
}

static int take_answer(struct dialogue *dialogue, const struct message *message, tfrd_error *error)
{
    if (dialogue->state != DIALOGUE_OPEN)
        return error_protocol(error, "an answer came before the one to open");
    return question_take_answer(&dialogue->question, message, dialogue->source.catalog, error);
}

/* Unknown types are ignored, since a later daemon may say more. */
int dialogue_take_message(struct dialogue *dialogue, const struct message *message, enum sign *sign, tfrd_error *error)
{
    *sign = SIGN_NONE;
    if (message_is(message, "error"))
        return take_error(dialogue, message, error);
    if (message_is(message, "hello"))
        return take_hello(dialogue, message, error);
    if (message_is(message, "stalled")) {
        *sign = SIGN_STALL;
        message_error(message, error);
        return TFRD_OK;
    }

    *sign = SIGN_LIFE;
    if (message_is(message, "batches")) {
        int code = take_batches(dialogue, message, error);
        if (dialogue->state == DIALOGUE_OPEN && dialogue->run.first)
            *sign = SIGN_DELIVERY;
        return code;
    }
    if (message_is(message, "answer")) {
        if (dialogue->state == DIALOGUE_OPEN)
            *sign = SIGN_DELIVERY;
        return take_answer(dialogue, message, error);
    }
    if (message_is(message, "slots"))
        return take_slots(dialogue, message, error);
    if (message_is(message, "opened"))
        return take_opened(dialogue, message, error);
    if (message_is(message, "started"))
        return run_take_answer(&dialogue->run, message, error);
    if (message_is(message, "warning"))
        take_warning(dialogue, message);
    if (message_is(message, "paused"))
        take_pause(dialogue, message);
    if (message_is(message, "progress")) {
        dialogue->scanned = message_number(message, "done", 0);
        dialogue->to_scan = message_number(message, "total", 0);
    }
    return TFRD_OK;
}

/* ---- To the program ---- */

void dialogue_claim_first(struct dialogue *dialogue)
{
    struct run *run = &dialogue->run;
    enum claim_result result = run->first ? batch_claim(run->first) : CLAIM_HELD;
    if (result == CLAIM_HELD)
        return;
    run->expected = run->first->cursor;
    while (run->first)
        tfrd_batch_release(run_shift(run));
    run->state = RUN_UNSENT;
    if (result == CLAIM_MALFORMED) {
        tfrd_error error;
        (void)error_protocol(&error, "a batch's offsets are out of order");
        run_fail(run, &error);
    }
}

void dialogue_adopt_mix(struct dialogue *dialogue)
{
    if (!dialogue->run.mix)
        return;
    free(dialogue->source.mix);
    dialogue->source.mix = dialogue->run.mix;
    dialogue->run.mix = NULL;
}

static void report_if_due(struct dialogue *dialogue)
{
    struct trainer_report *report = &dialogue->report;
    struct slots *slots = dialogue->slots;
    if (!slots || link_is_sending(&dialogue->link))
        return;
    uint64_t now_us = clock_us();
    if (now_us - report->sent_us > REPORT_US || report->batches_in_run <= EAGER_BATCHES ||
        slots->freed_count > slots->count / 4) {
        slots_collect(slots);
        send_release(dialogue);
        link_flush(&dialogue->link);
        report->sent_us = now_us;
    }
}

tfrd_batch *dialogue_take_batch(struct dialogue *dialogue)
{
    tfrd_batch *batch = dialogue->run.first;
    assert(batch && batch->slots); /* only a copy has no slots, and copies are never queued */
    struct slots *slots = batch->slots;
    slots_collect(slots);

    /* The daemon must be left slots to fill, however many batches the program keeps. */
    if (slots == dialogue->slots && slots->lent >= MAX(slots->count / 2, 2)) {
        batch = batch_copy(batch);
        if (!batch)
            return NULL;
        tfrd_batch_release(run_shift(&dialogue->run));
    } else {
        batch_lend(run_shift(&dialogue->run));
    }
    dialogue_adopt_mix(dialogue);
    batch->info.has_warning = dialogue->warning_count > 0;
    dialogue->report.cursor = batch->after;
    dialogue->report.records += batch->info.rows;
    dialogue->report.batches_in_run++;
    report_if_due(dialogue);
    return batch;
}

char *dialogue_take_warning(struct dialogue *dialogue)
{
    if (dialogue->warning_count == 0)
        return NULL;
    char *warning = dialogue->warnings[0];
    dialogue->warning_count--;
    memmove(dialogue->warnings, dialogue->warnings + 1, dialogue->warning_count * sizeof *dialogue->warnings);
    return warning;
}
