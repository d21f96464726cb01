#include "client/receiver.h"

#include <assert.h>
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/launch.h"
#include "proto/clock.h"
#include "proto/environment.h"

#define LAUNCH_AGAIN_US 500000

/* So the daemon hears of each batch of a real trainer, and of a few at once from a fast loop. */
#define REPORT_US 2000
#define EAGER_BATCHES 32

int receiver_init(struct receiver *receiver, const tfrd_options *options, tfrd_error *error)
{
    const char *address = options->values.address;
    if (!address[0] && secure_getenv("TFRD_ADDRESS"))
        address = secure_getenv("TFRD_ADDRESS");

    memset(receiver, 0, sizeof *receiver);
    receiver->options = options->values;
    receiver->needs = request_needs(options);
    receiver->silence.timeout_us = 1000 * options->values.timeout_ms;
    link_init(&receiver->link);
    writer_init(&receiver->request);
    if (strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) != 0) {
        receiver->variables = environment_collect(&receiver->variables_size);
        if (!receiver->variables)
            return error_memory(error);
    }
    int code = request_write(options, address, &receiver->request, error);
    if (code)
        return code;
    return route_init(&receiver->route, address, error);
}

static void disconnect(struct receiver *receiver)
{
    link_drop(&receiver->link);
    slots_unref(receiver->slots);
    receiver->slots = NULL;
    receiver->state = RECEIVER_UNCONNECTED;
    question_note_disconnect(&receiver->question);
    if (receiver->run.state == RUN_STARTED)
        receiver->run.state = RUN_UNSENT;
}

void receiver_deinit(struct receiver *receiver)
{
    receiver_stop(receiver);
    disconnect(receiver);
    question_forget(&receiver->question);
    link_deinit(&receiver->link);
    writer_deinit(&receiver->request);
    environment_free(receiver->variables, receiver->variables_size);
    opened_source_deinit(&receiver->source);
    while (receiver->warning_count)
        free(receiver_take_warning(receiver));
}

/* ---- To the daemon ---- */

/* A dataset's name may stand for URLs too, so this does not depend on the source. */
static bool may_have_credentials(const struct receiver *receiver)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return receiver->variables && receiver->route.kind != ROUTE_SYSTEM &&
           getsockopt(receiver->link.fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

static void send_open(struct receiver *receiver)
{
    struct writer *output = &receiver->link.output;
    writer_begin(output, "open");
    writer_raw(output, receiver->request.bytes.data, receiver->request.bytes.size);
    output->fields += receiver->request.fields;
    writer_put_abilities(output, "needs", receiver->needs);
    writer_put_options(output, &receiver->options);
    writer_put_number(output, "claims", 1);
    writer_put_number(output, "patience", receiver->options.timeout_ms);
    if (may_have_credentials(receiver))
        writer_put_bytes(output, "credentials", receiver->variables, receiver->variables_size);
    if (receiver->source.pins)
        writer_put_bytes(output, "pins", receiver->source.pins, receiver->source.pins_size);
    writer_end(output);
}

static void put_report(struct receiver *receiver, struct cursor cursor)
{
    struct writer *output = &receiver->link.output;
    writer_put_number(output, "epoch", cursor.epoch);
    writer_put_number(output, "position", cursor.position);
    writer_put_number(output, "records", receiver->report.records);
    writer_put_number(output, "waited", receiver->report.waited_us);
}

static void send_start(struct receiver *receiver)
{
    struct writer *output = &receiver->link.output;
    struct run *run = &receiver->run;
    assert(receiver->state == RECEIVER_OPEN && run->state == RUN_UNSENT);
    run->number++;
    run->state = RUN_STARTED;
    writer_begin(output, "start");
    writer_put_number(output, "run", run->number);
    writer_put_number(output, "lanes", run->expected.lanes);
    if (run->expected.buckets[0])
        writer_put_numbers(output, "buckets", run->expected.buckets, CURSOR_BUCKETS);
    if (receiver->source.mix)
        writer_put_text(output, "mix", run->mix ? run->mix : receiver->source.mix);
    if (run->purpose != RUN_FOR_BATCHES)
        writer_put_text(output, "check", run->purpose == RUN_FOR_CHECK ? "these nodes" : "any nodes");
    put_report(receiver, run->expected);
    writer_put_abilities(output, "needs", receiver->needs);
    writer_put_options(output, &receiver->options);
    writer_end(output);
}

static void send_release(struct receiver *receiver)
{
    struct writer *output = &receiver->link.output;
    struct slots *slots = receiver->slots;
    writer_begin(output, "release");
    writer_put_number(output, "slab", slots->number);
    writer_key(output, "slots");
    msgpack_pack_array(&output->packer, slots->freed_count);
    for (size_t i = 0; i < slots->freed_count; i++)
        msgpack_pack_uint32(&output->packer, slots->freed[i]);
    slots->freed_count = 0;
    put_report(receiver, receiver->report.cursor);
    writer_end(output);
}

/* ---- From the daemon ---- */

/* A daemon that relays passes on the remote one's hello too, and both must have what the loader needs. */
static int take_hello(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    bool is_remote = receiver->state != RECEIVER_CONNECTED;
    if (!is_remote)
        receiver->state = RECEIVER_GREETED;
    message_text(message, "build", receiver->build, sizeof receiver->build);
    receiver->abilities = message_abilities(message, "abilities");
    abilities lacking = receiver->needs & ~receiver->abilities;
    if (!lacking)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_USAGE,
                     "this loader needs \"%s\", which the %s, tfrd %s, does not have\n  upgrade it to tfrd %s%s",
                     abilities_first_name(lacking), is_remote ? "remote daemon" : "daemon", receiver->build,
                     TFRD_BUILD_VERSION, is_remote ? "" : ", or leave the address out to use your own");
}

static int take_opened(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    if (receiver->state != RECEIVER_GREETED)
        return error_protocol(error, "it answered the open out of turn");
    int code = opened_source_take(&receiver->source, message, error);
    if (!code)
        receiver->state = RECEIVER_OPEN;
    return code;
}

static int take_slots(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    struct slots *slots;
    int code = slots_new(&slots, message, link_take_fd(&receiver->link), error);
    if (code)
        return code;
    slots_unref(receiver->slots);
    receiver->slots = slots;
    return TFRD_OK;
}

static int take_batches(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    if (receiver->state != RECEIVER_OPEN)
        return error_protocol(error, "a batch came before the answer to open");
    struct share share = share_of(&receiver->options, receiver->source.records);
    int code = run_receive(&receiver->run, message, receiver->source.catalog, receiver->slots, &share, error);
    if (receiver->run.first)
        route_note_success(&receiver->route);
    return code;
}

static void take_warning(struct receiver *receiver, const struct message *message)
{
    if (receiver->warning_count == RECEIVER_WARNINGS)
        return;
    char *text = object_strdup(message_field(message, "message", MSGPACK_OBJECT_STR));
    if (text)
        receiver->warnings[receiver->warning_count++] = text;
}

static int take_error(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    uint64_t run = message_number(message, "run", 0);
    int code = message_error(message, error);
    if (run == 0)
        return code;
    if (run == receiver->run.number && receiver->run.state == RUN_STARTED)
        run_fail(&receiver->run, error);
    return TFRD_OK;
}

static int take_answer(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    if (receiver->state != RECEIVER_OPEN)
        return error_protocol(error, "an answer came before the one to open");
    route_note_success(&receiver->route);
    return question_take_answer(&receiver->question, message, receiver->source.catalog, error);
}

/* A failure ends the connection. Unknown types are ignored, since a later daemon may say more. */
static int take_message(struct receiver *receiver, const struct message *message, tfrd_error *error)
{
    if (message_is(message, "error"))
        return take_error(receiver, message, error);
    if (message_is(message, "hello"))
        return take_hello(receiver, message, error);
    if (message_is(message, "stalled")) {
        message_error(message, &receiver->trouble);
        return TFRD_OK;
    }

    silence_restart(&receiver->silence, clock_us());
    receiver->trouble.code = TFRD_OK;
    if (message_is(message, "batches"))
        return take_batches(receiver, message, error);
    if (message_is(message, "slots"))
        return take_slots(receiver, message, error);
    if (message_is(message, "answer"))
        return take_answer(receiver, message, error);
    if (message_is(message, "opened"))
        return take_opened(receiver, message, error);
    if (message_is(message, "started"))
        return run_take_answer(&receiver->run, message, error);
    if (message_is(message, "warning"))
        take_warning(receiver, message);
    if (message_is(message, "progress")) {
        receiver->scanned = message_number(message, "done", 0);
        receiver->to_scan = message_number(message, "total", 0);
    }
    return TFRD_OK;
}

/* ---- The connection ---- */

/* `error` says why the connection ended. Returns TFRD_OK if another will be tried. */
static int recover(struct receiver *receiver, enum ending ending, tfrd_error *error)
{
    struct route_failure failure = {ending, receiver->source.catalog != NULL, clock_us(), receiver->silence.timeout_us};
    disconnect(receiver);
    int code = route_recover(&receiver->route, failure, error);
    if (code)
        return code;
    if (error->code == TFRD_ERROR_UNAVAILABLE)
        receiver->trouble = *error;
    if (receiver->route.deaths == 1 && (ending == ENDING_DIED || ending == ENDING_CUT))
        silence_restart(&receiver->silence, failure.now_us);
    return TFRD_OK;
}

/* For a connection that a message has ended. */
static enum ending ending_after(const struct receiver *receiver, const tfrd_error *error)
{
    bool is_other_release = strcmp(receiver->build, TFRD_BUILD_VERSION) != 0;
    if (receiver->state == RECEIVER_CONNECTED)
        return ENDING_STRANGER;
    if (receiver->needs & ~receiver->abilities || (is_other_release && error->code == TFRD_ERROR_USAGE))
        return ENDING_UNABLE;
    if (receiver->state == RECEIVER_OPEN && error->code == TFRD_ERROR_UNAVAILABLE)
        return ENDING_CUT;
    return ENDING_REFUSED;
}

static int lose_link(struct receiver *receiver, enum link_result result, tfrd_error *error)
{
    const char *path = receiver->route.path;
    enum ending ending = ENDING_DIED;
    if (result == LINK_MALFORMED)
        error_write(error, TFRD_ERROR_UNAVAILABLE, "what listens at %s does not speak tfrd's protocol", path);
    else
        error_write(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s has gone", path);
    if (receiver->state == RECEIVER_CONNECTED)
        ending = result == LINK_MALFORMED ? ENDING_STRANGER : ENDING_UNREACHED;
    return recover(receiver, ending, error);
}

static bool should_launch(const struct receiver *receiver, int number)
{
    bool is_absent = number == ENOENT || number == ECONNREFUSED;
    bool is_starting = receiver->launched_us && clock_us() - receiver->launched_us <= LAUNCH_AGAIN_US;
    return is_absent && receiver->route.kind == ROUTE_OWN && !is_starting;
}

static int try_to_connect(struct receiver *receiver, tfrd_error *error)
{
    char *path = receiver->route.path;
    int number = link_connect(&receiver->link, path);
    if (should_launch(receiver, number)) {
        /* Finding the address also makes its folder again, should that have been cleared away. */
        if (address_of_own_daemon(path, error) || launch_daemon(path, error))
            return error->code;
        receiver->launched_us = clock_us();
        number = link_connect(&receiver->link, path);
    }
    if (number) {
        if (error_system(error, number, "cannot reach a daemon at %s", path) == TFRD_ERROR_NOT_FOUND)
            error->code = TFRD_ERROR_UNAVAILABLE;
        return recover(receiver, ENDING_UNREACHED, error);
    }
    receiver->launched_us = 0;
    receiver->state = RECEIVER_CONNECTED;
    send_open(receiver);
    return TFRD_OK;
}

static bool is_satisfied(const struct receiver *receiver)
{
    if (receiver->question.is_awaited)
        return receiver->question.state == QUESTION_ANSWERED;
    if (receiver->run.state == RUN_STOPPED)
        return receiver->source.catalog != NULL;
    if (receiver->run.purpose != RUN_FOR_BATCHES && receiver->run.is_answered)
        return true;
    return receiver->run.first || receiver->run.state == RUN_FAILED;
}

/* While a trainer sleeps, the daemon may take back the batches that wait for it. They are then asked for again. */
static void claim_first(struct receiver *receiver)
{
    struct run *run = &receiver->run;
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

static enum link_result send_owed(struct receiver *receiver)
{
    if (receiver->state == RECEIVER_OPEN && receiver->run.state == RUN_UNSENT)
        send_start(receiver);
    if (receiver->state == RECEIVER_OPEN && receiver->question.is_awaited)
        question_send(&receiver->question, &receiver->link.output);
    if (receiver->slots) {
        slots_collect(receiver->slots);
        if (receiver->slots->freed_count && !is_satisfied(receiver))
            send_release(receiver);
    }
    return link_flush(&receiver->link);
}

/* Sends what is owed and takes what has come, without waiting. */
static int exchange(struct receiver *receiver, tfrd_error *error)
{
    for (;;) {
        enum link_result sending = send_owed(receiver);

        /* A daemon that has hung up may first have said why. */
        struct message message;
        enum link_result result = link_receive(&receiver->link, &message, !is_satisfied(receiver));
        if (result == LINK_WAIT && sending != LINK_LOST)
            return TFRD_OK;
        if (result != LINK_DONE)
            return lose_link(receiver, result, error);

        int code = take_message(receiver, &message, error);
        message_deinit(&message);
        if (code)
            return recover(receiver, ending_after(receiver, error), error);
        claim_first(receiver);
    }
}

/* ---- Waiting ---- */

static int give_up(struct receiver *receiver, tfrd_error *error)
{
    if (receiver->trouble.code)
        *error = receiver->trouble;
    else
        error_write(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s is silent: it is stopped, or stuck on a disk",
                    receiver->route.path);
    error_append(error, "\n  gave up after %g seconds; see that %s, or raise timeout",
                 (double)receiver->options.timeout_ms / 1000,
                 error->path[0] ? "the file can be read" : "the daemon runs");
    disconnect(receiver);
    return TFRD_ERROR_UNAVAILABLE;
}

uint64_t receiver_due_us(const struct receiver *receiver)
{
    if (!receiver->waiting_since_us)
        return 0;
    uint64_t look_us = silence_next_look_us(&receiver->silence);
    if (receiver->state == RECEIVER_UNCONNECTED)
        return MIN(look_us, receiver->route.retry_us);
    return look_us;
}

/* Does what can be done without waiting. */
static int advance(struct receiver *receiver, tfrd_error *error)
{
    if (receiver->state == RECEIVER_UNCONNECTED && clock_us() >= receiver->route.retry_us) {
        int code = try_to_connect(receiver, error);
        if (code)
            return code;
    }
    if (receiver->state == RECEIVER_UNCONNECTED)
        return TFRD_OK;
    return exchange(receiver, error);
}

static int work(struct receiver *receiver, int timeout_ms, tfrd_error *error)
{
    uint64_t start_us = clock_us();
    uint64_t end_us = timeout_ms < 0 ? UINT64_MAX : start_us + 1000 * (uint64_t)timeout_ms;
    if (!receiver->waiting_since_us) {
        receiver->waiting_since_us = start_us;
        silence_restart(&receiver->silence, start_us);
    }
    for (;;) {
        int code = advance(receiver, error);
        if (code || is_satisfied(receiver))
            return code;
        uint64_t now_us = clock_us();
        if (silence_is_too_long(&receiver->silence, now_us))
            return give_up(receiver, error);
        if (now_us >= end_us)
            return TFRD_AGAIN;

        uint64_t until_us = MAX(MIN(receiver_due_us(receiver), end_us), now_us);
        uint64_t wait_ms = (until_us - now_us + 999) / 1000;
        bool is_interrupted = !link_wait(&receiver->link, (int)MIN(wait_ms, INT_MAX));
        if (is_interrupted && timeout_ms >= 0)
            return TFRD_AGAIN;
    }
}

void receiver_end_wait(struct receiver *receiver)
{
    receiver->waiting_since_us = 0;
}

int receiver_wait_for_answer(struct receiver *receiver, int timeout_ms, tfrd_error *error)
{
    struct question *question = &receiver->question;
    question->is_awaited = true;
    int code = is_satisfied(receiver) ? TFRD_OK : work(receiver, timeout_ms, error);
    question->is_awaited = false;
    if (code == TFRD_AGAIN)
        return code;
    receiver_end_wait(receiver);
    if (!code && question->failure.code) {
        *error = question->failure;
        code = error->code;
    }
    if (code)
        question_forget(question);
    return code;
}

int receiver_wait(struct receiver *receiver, int timeout_ms, tfrd_error *error)
{
    struct run *run = &receiver->run;
    claim_first(receiver);
    int code = is_satisfied(receiver) ? TFRD_OK : work(receiver, timeout_ms, error);
    if (code == TFRD_AGAIN)
        return code;
    if (receiver->waiting_since_us && run->state != RUN_STOPPED)
        receiver->report.waited_us += clock_us() - receiver->waiting_since_us;
    receiver_end_wait(receiver);

    /* The batches that came before a failure are good, and are handed over first. */
    if (code)
        run_fail(run, error);
    if (run->first || run->state != RUN_FAILED)
        return TFRD_OK;
    *error = run->failure;
    run_stop(run);
    return error->code;
}

/* ---- Batches ---- */

void receiver_stop(struct receiver *receiver)
{
    run_stop(&receiver->run);
    receiver_end_wait(receiver);
}

void receiver_seek(struct receiver *receiver, struct cursor cursor)
{
    if (run_is_at(&receiver->run, cursor))
        return;
    run_restart(&receiver->run, cursor);
    receiver_end_wait(receiver);
    receiver->report.cursor = cursor;
    receiver->report.batches_in_run = 0;
}

/* Only from here on does a saved state count from the run's mix, so that a mere peek leaves no trace. */
static void adopt_mix(struct receiver *receiver)
{
    if (!receiver->run.mix)
        return;
    free(receiver->source.mix);
    receiver->source.mix = receiver->run.mix;
    receiver->run.mix = NULL;
}

int receiver_check(struct receiver *receiver, struct cursor *cursor, char *mix, bool knows_nodes, tfrd_error *error)
{
    struct run *run = &receiver->run;
    run_restart(run, *cursor);
    receiver_end_wait(receiver);
    run->purpose = knows_nodes ? RUN_FOR_CHECK : RUN_FOR_CHECK_OF_ANY_NODES;
    run->mix = mix;
    int code = receiver_wait(receiver, -1, error);
    if (!code) {
        *cursor = run->expected;
        adopt_mix(receiver);
    }
    receiver_stop(receiver);
    return code;
}

static void report_if_due(struct receiver *receiver)
{
    struct trainer_report *report = &receiver->report;
    struct slots *slots = receiver->slots;
    if (!slots || link_is_sending(&receiver->link))
        return;
    uint64_t now_us = clock_us();
    if (now_us - report->sent_us > REPORT_US || report->batches_in_run <= EAGER_BATCHES ||
        slots->freed_count > slots->count / 4) {
        slots_collect(slots);
        send_release(receiver);
        link_flush(&receiver->link);
        report->sent_us = now_us;
    }
}

tfrd_batch *receiver_take(struct receiver *receiver)
{
    tfrd_batch *batch = receiver->run.first;
    assert(batch && batch->slots); /* only a copy has no slots, and copies are never queued */
    struct slots *slots = batch->slots;
    slots_collect(slots);

    /* The daemon must be left slots to fill, however many batches the program keeps. */
    if (slots == receiver->slots && slots->lent >= MAX(slots->count / 2, 2)) {
        batch = batch_copy(batch);
        if (!batch)
            return NULL;
        tfrd_batch_release(run_shift(&receiver->run));
    } else {
        batch_lend(run_shift(&receiver->run));
    }
    adopt_mix(receiver);
    batch->info.has_warning = receiver->warning_count > 0;
    receiver->report.cursor = batch->after;
    receiver->report.records += batch->info.rows;
    receiver->report.batches_in_run++;
    report_if_due(receiver);
    return batch;
}

char *receiver_take_warning(struct receiver *receiver)
{
    if (receiver->warning_count == 0)
        return NULL;
    char *warning = receiver->warnings[0];
    receiver->warning_count--;
    memmove(receiver->warnings, receiver->warnings + 1, receiver->warning_count * sizeof *receiver->warnings);
    return warning;
}
