#include "client/receiver.h"

#include <errno.h>

#include "client/launch.h"
#include "proto/clock.h"

#define LAUNCH_AGAIN_US 500000

int receiver_init(struct receiver *receiver, struct dialogue *dialogue, const char *address, const char *folder,
                  tfrd_error *error)
{
    *receiver = (struct receiver){.dialogue = dialogue, .silence.timeout_us = 1000 * dialogue->options.timeout_ms};
    return route_init(&receiver->route, address, folder, error);
}

/* ---- The connection ---- */

/* `error` says why the connection ended. Returns TFRD_OK if another will be tried. */
static int recover(struct receiver *receiver, enum ending ending, tfrd_error *error)
{
    struct route_failure failure = {ending, receiver->dialogue->source.catalog != NULL, clock_us(),
                                    receiver->silence.timeout_us};
    dialogue_disconnect(receiver->dialogue);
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
static enum ending ending_after(const struct dialogue *dialogue, const tfrd_error *error)
{
    bool is_other_release = strcmp(dialogue->build, TFRD_BUILD_VERSION) != 0;
    if (dialogue->state == DIALOGUE_CONNECTED)
        return ENDING_STRANGER;
    if (dialogue->needs & ~dialogue->abilities || (is_other_release && error->code == TFRD_ERROR_USAGE))
        return ENDING_UNABLE;
    if (dialogue->state == DIALOGUE_OPEN && error->code == TFRD_ERROR_UNAVAILABLE)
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
    if (receiver->dialogue->state == DIALOGUE_CONNECTED)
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
    struct dialogue *dialogue = receiver->dialogue;
    char *path = receiver->route.path;
    int number = link_connect(&dialogue->link, path);
    if (should_launch(receiver, number)) {
        /* Finding the address also makes its folder again, should that have been cleared away. */
        if (address_of_own_daemon(path, error) || launch_daemon(path, error))
            return error->code;
        receiver->launched_us = clock_us();
        number = link_connect(&dialogue->link, path);
    }
    if (number) {
        if (error_system(error, number, "cannot reach a daemon at %s", path) == TFRD_ERROR_NOT_FOUND)
            error->code = TFRD_ERROR_UNAVAILABLE;
        return recover(receiver, ENDING_UNREACHED, error);
    }
    receiver->launched_us = 0;
    dialogue_begin(dialogue, receiver->route.kind == ROUTE_SYSTEM);
    return TFRD_OK;
}

static void note_sign(struct receiver *receiver, enum sign sign, const tfrd_error *stall)
{
    if (sign == SIGN_STALL)
        receiver->trouble = *stall;
    if (sign == SIGN_LIFE || sign == SIGN_DELIVERY) {
        silence_restart(&receiver->silence, clock_us());
        receiver->trouble.code = TFRD_OK;
    }
    if (sign == SIGN_DELIVERY)
        route_note_success(&receiver->route);
}

/* Sends what is owed and takes what has come, without waiting. */
static int exchange(struct receiver *receiver, tfrd_error *error)
{
    struct dialogue *dialogue = receiver->dialogue;
    for (;;) {
        enum link_result sending = dialogue_send(dialogue);

        /* A daemon that has hung up may first have said why. */
        struct message message;
        enum link_result result = link_receive(&dialogue->link, &message, !dialogue_is_satisfied(dialogue));
        if (result == LINK_WAIT && sending != LINK_LOST)
            return TFRD_OK;
        if (result != LINK_DONE)
            return lose_link(receiver, result, error);

        enum sign sign;
        int code = dialogue_take_message(dialogue, &message, &sign, error);
        message_deinit(&message);
        note_sign(receiver, sign, error);
        if (code)
            return recover(receiver, ending_after(dialogue, error), error);
        dialogue_claim_first(dialogue);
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
                 (double)receiver->dialogue->options.timeout_ms / 1000,
                 error->path[0] ? "the file can be read" : "the daemon runs");
    dialogue_disconnect(receiver->dialogue);
    return TFRD_ERROR_UNAVAILABLE;
}

uint64_t receiver_due_us(const struct receiver *receiver)
{
    if (!receiver->waiting_since_us)
        return 0;
    uint64_t look_us = silence_next_look_us(&receiver->silence);
    if (receiver->dialogue->state == DIALOGUE_UNCONNECTED)
        return MIN(look_us, receiver->route.retry_us);
    return look_us;
}

/* Does what can be done without waiting. */
static int advance(struct receiver *receiver, tfrd_error *error)
{
    if (receiver->dialogue->state == DIALOGUE_UNCONNECTED && clock_us() >= receiver->route.retry_us) {
        int code = try_to_connect(receiver, error);
        if (code)
            return code;
    }
    if (receiver->dialogue->state == DIALOGUE_UNCONNECTED)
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
        if (code || dialogue_is_satisfied(receiver->dialogue))
            return code;
        uint64_t now_us = clock_us();
        if (silence_is_too_long(&receiver->silence, now_us))
            return give_up(receiver, error);
        if (now_us >= end_us)
            return TFRD_AGAIN;

        uint64_t until_us = MAX(MIN(receiver_due_us(receiver), end_us), now_us);
        uint64_t wait_ms = (until_us - now_us + 999) / 1000;
        bool is_interrupted = !link_wait(&receiver->dialogue->link, (int)MIN(wait_ms, INT_MAX));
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
    struct question *question = &receiver->dialogue->question;
    question->is_awaited = true;
    int code = dialogue_is_satisfied(receiver->dialogue) ? TFRD_OK : work(receiver, timeout_ms, error);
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
    struct dialogue *dialogue = receiver->dialogue;
    struct run *run = &dialogue->run;
    dialogue_claim_first(dialogue);
    int code = dialogue_is_satisfied(dialogue) ? TFRD_OK : work(receiver, timeout_ms, error);
    if (code == TFRD_AGAIN)
        return code;
    if (receiver->waiting_since_us && run->state != RUN_STOPPED)
        dialogue->report.waited_us += clock_us() - receiver->waiting_since_us;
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

/* ---- Runs ---- */

void receiver_stop(struct receiver *receiver)
{
    run_stop(&receiver->dialogue->run);
    receiver_end_wait(receiver);
}

void receiver_seek(struct receiver *receiver, struct cursor cursor)
{
    struct dialogue *dialogue = receiver->dialogue;
    if (run_is_at(&dialogue->run, cursor))
        return;
    run_restart(&dialogue->run, cursor);
    receiver_end_wait(receiver);
    dialogue->report.cursor = cursor;
    dialogue->report.batches_in_run = 0;
}

int receiver_check(struct receiver *receiver, struct cursor *cursor, char *mix, bool knows_nodes, tfrd_error *error)
{
    struct run *run = &receiver->dialogue->run;
    run_restart(run, *cursor);
    receiver_end_wait(receiver);
    run->purpose = knows_nodes ? RUN_FOR_CHECK : RUN_FOR_CHECK_OF_ANY_NODES;
    run->mix = mix;
    int code = receiver_wait(receiver, -1, error);
    if (!code) {
        *cursor = run->expected;
        dialogue_adopt_mix(receiver->dialogue);
    }
    receiver_stop(receiver);
    return code;
}
