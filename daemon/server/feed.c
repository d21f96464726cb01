#include "server/feed.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/parts_message.h"
#include "server/questions.h"
#include "server/start.h"
#include "server/stream_messages.h"
#include "storage/traffic.h"
#include "stream/stream.h"

#define STALLED_SCAN_BEATS (10 * BEATS_A_SECOND)
#define LEAST_PATIENCE_MS 2000 /* for loaders that are just closing */
#define UNREAD_MS 2000         /* for which a client that reads nothing may keep memory that another waits for */
#define STALL_MS 120000        /* work that shows no progress for this long no longer counts as life */

enum feed_state { FEED_OPENING, FEED_AWAITING_ROOM, FEED_ADMITTING, FEED_STREAMING, FEED_STOPPED };

struct feed {
    struct producer producer;
    struct session *session;
    struct engine *engine;
    enum feed_state state;
    struct charge charge;    /* the request, and then the plan */
    struct parts_task *task; /* while it is opening */
    struct stream stream;    /* from then on */
    struct stream_listener listener;
    struct questions questions;
    struct buffer pins, warnings; /* of the open, until it is admitted */
    bool makes_claims;            /* a client that makes claims also understands "stalled" */
    uint64_t patience_ms;

    struct buffer request;  /* the message, for as long as the open may have to start over */
    tfrd_error refusal;     /* while it awaits room */
    uint64_t promised_then; /* to others, when it was refused */

    uint64_t progress, progress_ms; /* the work's count, and when it last changed */
    uint64_t still_beats;           /* since then, while it opens */
    uint64_t signs_of_life;         /* of all requests to servers, at the last beat */
    bool has_warned_of_skipping, has_warned_of_mending;
};

/* ---- What the stream gives ---- */

static struct feed *feed_of(struct stream_listener *listener)
{
    return container_of(listener, struct feed, listener);
}

static void on_slab(struct stream_listener *listener, struct slab *slab)
{
    struct feed *feed = feed_of(listener);
    session_send_slab(feed->session, slab, feed->stream.slots.number);
}

static void warn_of_skipping(struct feed *feed, const struct batch *batch)
{
    if (feed->has_warned_of_skipping || !batch->skipped || !batch->error)
        return;
    const char *reason = batch->error->message;
    char text[sizeof batch->error->message + 128];
    snprintf(text, sizeof text,
             "skipped a damaged record, which is now a filler row; later ones are only counted: %.*s",
             (int)strcspn(reason, "\n"), reason);
    session_send_warning(feed->session, text);
    feed->has_warned_of_skipping = true;
}

static void warn_of_mending(struct feed *feed, const struct batch *batch)
{
    if (feed->has_warned_of_mending || !batch->mending)
        return;
    char text[sizeof batch->error->message + 128];
    snprintf(text, sizeof text, "%s; it is decoded all the same, as are any others, which `tfrd verify --images` lists",
             batch->mending);
    session_send_warning(feed->session, text);
    feed->has_warned_of_mending = true;
}

static void on_batches(struct stream_listener *listener, struct batch *const *batches, size_t count)
{
    struct feed *feed = feed_of(listener);
    for (size_t i = 0; i < count; i++) {
        warn_of_skipping(feed, batches[i]);
        warn_of_mending(feed, batches[i]);
    }
    send_batches(feed->session, &feed->stream, batches, count);
}

static void on_warning(struct stream_listener *listener, const char *text)
{
    session_send_warning(feed_of(listener)->session, text);
}

static void on_failure(struct stream_listener *listener, const tfrd_error *error)
{
    struct session *session = feed_of(listener)->session;
    session_send_error(session, session->run, error);
}

static void on_paused(struct stream_listener *listener)
{
    struct session *session = feed_of(listener)->session;
    writer_put_number(session_begin_message(session, "paused"), "run", session->run);
    session_end_message(session);
}

static void on_gone(struct stream_listener *listener)
{
    session_unref(feed_of(listener)->session);
}

/* ---- The open ---- */

static void send_warnings(struct session *session, char *lines)
{
    while (lines) {
        char *line = strsep(&lines, "\n");
        if (line[0])
            session_send_warning(session, line);
    }
}

static void send_opened(struct feed *feed)
{
    const struct stream *stream = &feed->stream;
    char *mix = stream->parts.is_mix ? format_unread_mix(&stream->reader.sequence, feed->session->options) : NULL;
    if (stream->parts.is_mix && !mix) {
        tfrd_error error;
        (void)error_memory(&error);
        session_send_error(feed->session, 0, &error);
        return;
    }
    send_warnings(feed->session, (char *)feed->warnings.data);
    struct writer *output = session_begin_message(feed->session, "opened");
    put_totals(output, stream);
    if (mix)
        writer_put_text(output, "mix", mix);
    free(mix);
    put_outputs(output, stream->plan);
    struct buffer pins = feed->pins;
    feed->pins = (struct buffer){0};
    session_end_message_with(feed->session, "pins", (struct bytes){pins.data, pins.size}, pins.data, free);
}

static void on_admitted(struct stream_listener *listener, const tfrd_error *error)
{
    struct feed *feed = feed_of(listener);
    feed->state = FEED_STREAMING;
    if (error)
        session_send_error(feed->session, 0, error);
    else
        send_opened(feed);
    buffer_deinit(&feed->pins);
    buffer_deinit(&feed->warnings);
}

static enum slot_return slot_return_of(const struct feed *feed)
{
    if (session_is_remote(feed->session))
        return SLOTS_COPIED;
    return feed->makes_claims ? SLOTS_CLAIMED : SLOTS_KEPT;
}

static void forget_request(struct feed *feed)
{
    if (feed->request.size)
        explicit_bzero(feed->request.data, feed->request.size); /* it may hold credentials */
    buffer_deinit(&feed->request);
    charge_refund(&feed->charge);
}

static void refuse(struct feed *feed, const tfrd_error *error)
{
    feed->state = FEED_STOPPED;
    session_send_error(feed->session, 0, error);
}

/* Its indexes or tables do not fit beside what others were promised. It starts over when that is less. */
static void await_room(struct feed *feed, const tfrd_error *error)
{
    feed->state = FEED_AWAITING_ROOM;
    feed->refusal = *error;
    feed->refusal.code = TFRD_ERROR_LIMIT;
    feed->promised_then = feed->engine->memory.promised;
}

static void on_opened(void *context, struct opened_parts *opened, const tfrd_error *failure)
{
    struct feed *feed = context;
    struct session *session = feed->session;
    feed->task = NULL;
    if (!opened && failure->code == TFRD_AGAIN) {
        await_room(feed, failure);
        return;
    }
    forget_request(feed);
    if (!opened) {
        refuse(feed, failure);
        return;
    }

    tfrd_error error;
    feed->state = FEED_ADMITTING;
    feed->pins = opened->pins;
    feed->warnings = opened->warnings;
    opened->pins = opened->warnings = (struct buffer){0};
    feed->listener = (struct stream_listener){on_admitted,
                                              on_slab,
                                              on_batches,
                                              on_warning,
                                              on_failure,
                                              on_paused,
                                              on_gone,
                                              .is_distant = session_is_remote(session),
                                              .slot_return = slot_return_of(feed),
                                              .patience_ms = feed->patience_ms};
    session_ref(session); /* until on_gone */
    charge_force(&feed->charge, &session->budget, parts_plan_memory(&opened->parts));
    if (stream_open(&feed->stream, feed->engine, &feed->listener, &opened->parts, session->options, &session->budget,
                    &error))
        session_send_error(session, 0, &error);
}

static int start_open(struct feed *feed, const struct message *message, tfrd_error *error)
{
    struct parts_request request;
    uint64_t inherited_bytes;
    int code = parts_request_read(&request, feed->session, message, &inherited_bytes, error);
    if (code) {
        parts_request_deinit(&request);
        return code;
    }
    charge_refund(&feed->charge);
    charge_force(&feed->charge, &feed->session->budget, 2 * message->frame_size + inherited_bytes);
    feed->task = parts_open_start(&feed->engine->catalogue, &request, on_opened, feed);
    if (!feed->task)
        return error_memory(error);
    feed->state = FEED_OPENING;
    return TFRD_OK;
}

static void start_over(struct feed *feed)
{
    struct message message;
    tfrd_error error;
    if (!message_parse(&message, feed->request.data, feed->request.size)) {
        refuse(feed, &feed->refusal);
        return;
    }
    if (start_open(feed, &message, &error))
        refuse(feed, &error);
    message_deinit(&message);
}

/* ---- What the client asks ---- */

static int release(struct feed *feed, const struct message *message, tfrd_error *error)
{
    const msgpack_object *slots = message_field(message, "slots", MSGPACK_OBJECT_ARRAY);
    uint64_t slab = message_number(message, "slab", 0);
    stream_note_position(&feed->stream, feed->session->epoch, feed->session->position);
    for (uint32_t i = 0; slots && i < slots->via.array.size; i++) {
        const msgpack_object *slot = &slots->via.array.ptr[i];
        if (slot->type != MSGPACK_OBJECT_POSITIVE_INTEGER || !stream_release(&feed->stream, slab, slot->via.u64))
            return error_set(error, TFRD_ERROR_USAGE, "the client released a slot that it does not hold");
    }
    return TFRD_OK;
}

static int feed_handle(struct producer *producer, const struct message *message, tfrd_error *error)
{
    struct feed *feed = container_of(producer, struct feed, producer);
    if (feed->state == FEED_STREAMING && message_is(message, "release"))
        return release(feed, message, error);
    if (feed->state == FEED_STREAMING && message_is(message, "start"))
        return start_run(feed->session, &feed->stream, message, error);
    if (feed->state == FEED_STREAMING && message_is_question(message))
        return questions_take(&feed->questions, message, &feed->stream.parts, error);
    return message_refuse(message, error);
}

/* ---- The rest of a producer ---- */

/* It is no sign of life: it only gives the client its reason, should it wait in vain. */
static void send_stall(struct feed *feed, const tfrd_error *stall)
{
    if (connection_is_sending(&feed->session->connection))
        return;
    writer_put_error(session_begin_message(feed->session, "stalled"), stall);
    session_end_message(feed->session);
}

static enum stream_life beat_opening(struct feed *feed, uint64_t *progress, uint64_t *total, tfrd_error *stall)
{
    parts_open_progress(feed->task, progress, total);
    const struct open_task *open = parts_open_awaited(feed->task);
    const struct shard *shard = open ? open_awaited_shard(open) : NULL;
    bool is_queued = shard && shard_activity(shard) == SHARD_QUEUED; /* behind others' scans, which is no fault */
    feed->still_beats = *progress == feed->progress && !is_queued ? feed->still_beats + 1 : 0;
    uint64_t signs_of_life = traffic_signs_of_life();
    if (is_queued || (open && open_has_urls(open) && signs_of_life != feed->signs_of_life))
        feed->progress_ms = session_now_ms(feed->session);
    feed->signs_of_life = signs_of_life;
    if (!shard || file_queue_depth(&shard->file) || feed->still_beats <= STALLED_SCAN_BEATS)
        return STREAM_WORKS;
    error_write(stall, TFRD_ERROR_UNAVAILABLE, "the scan has stalled: its disk or mount does not answer");
    error_locate(stall, shard->file.path, -1, -1);
    return STREAM_STALLS;
}

static enum stream_life beat_awaiting_room(struct feed *feed)
{
    feed->progress_ms = session_now_ms(feed->session);
    if (feed->engine->memory.promised < feed->promised_then) {
        start_over(feed);
    } else if (feed->patience_ms < BEAT_MS) {
        refuse(feed, &feed->refusal);
    } else {
        feed->patience_ms -= BEAT_MS;
        return STREAM_WORKS;
    }
    return feed->state == FEED_OPENING ? STREAM_WORKS : STREAM_OWES_NOTHING;
}

/* A large answer, or slots that were taken back, are free only once they have been sent. */
static bool withholds_memory(const struct feed *feed)
{
    return memory_first_waiter(&feed->engine->memory) &&
           connection_payload_wait_ms(&feed->session->connection, feed->stream.slots.slab) > UNREAD_MS;
}

static enum stream_life beat_streaming(struct feed *feed, uint64_t *progress, tfrd_error *stall)
{
    if (withholds_memory(feed)) {
        session_cut(feed->session, "it reads nothing, and another loader waits for the memory of what it was sent");
        return STREAM_OWES_NOTHING;
    }
    enum stream_life batches = stream_beat(&feed->stream, progress, stall);
    enum stream_life answer = questions_beat(&feed->questions, progress, stall);
    return answer == STREAM_OWES_NOTHING ? batches : answer; /* a client that has asked waits for that alone */
}

/* Tells a client that may be waiting that work goes on. */
static bool feed_beat(struct producer *producer)
{
    struct feed *feed = container_of(producer, struct feed, producer);
    uint64_t now_ms = session_now_ms(feed->session);
    uint64_t progress = 0, total = 0;
    tfrd_error stall;
    enum stream_life life;
    if (feed->state == FEED_OPENING)
        life = beat_opening(feed, &progress, &total, &stall);
    else if (feed->state == FEED_AWAITING_ROOM)
        life = beat_awaiting_room(feed);
    else
        life = beat_streaming(feed, &progress, &stall);

    if (life == STREAM_OWES_NOTHING) {
        feed->progress = UINT64_MAX; /* so that the next work counts as progress */
        return false;
    }
    if (life == STREAM_STALLS && feed->makes_claims) {
        send_stall(feed, &stall);
        return true;
    }
    if (progress != feed->progress)
        feed->progress_ms = now_ms;
    feed->progress = progress;
    if (!feed->session->has_spoken && now_ms - feed->progress_ms < STALL_MS)
        session_send_progress(feed->session, total ? progress : 0, total);
    return true;
}

static void feed_describe(const struct producer *producer, struct producer_status *status)
{
    const struct feed *feed = container_of(producer, struct feed, producer);
    status->state = feed->state == FEED_STREAMING ? "open" : "opening";
    if (feed->state == FEED_OPENING && parts_open_awaited(feed->task))
        open_describe_wait(parts_open_awaited(feed->task), status->waits_for, sizeof status->waits_for);
    if (feed->state == FEED_AWAITING_ROOM)
        snprintf(status->waits_for, sizeof status->waits_for, "memory that is kept for other loaders");
    if (feed->state == FEED_ADMITTING || feed->state == FEED_STREAMING)
        stream_describe_wait(&feed->stream, status->waits_for, sizeof status->waits_for);
    questions_describe_wait(&feed->questions, status->waits_for, sizeof status->waits_for);
}

static bool feed_reads(const struct producer *producer, const struct dataset *dataset)
{
    const struct feed *feed = container_of(producer, struct feed, producer);
    for (size_t i = 0; feed->state == FEED_STREAMING && i < feed->stream.parts.count; i++) {
        if (feed->stream.parts.all[i].dataset == dataset)
            return true;
    }
    return false;
}

/* The stream holds what an answer is made from, so it is closed last. */
static void on_questions_idle(struct questions *questions)
{
    stream_close(&container_of(questions, struct feed, questions)->stream);
}

static void feed_close(struct producer *producer)
{
    struct feed *feed = container_of(producer, struct feed, producer);
    if (feed->state == FEED_OPENING)
        parts_open_cancel(feed->task);
    bool has_stream = feed->state == FEED_ADMITTING || feed->state == FEED_STREAMING;
    if (has_stream && questions_close(&feed->questions))
        stream_close(&feed->stream);
    feed->state = FEED_STOPPED;
}

static void feed_free(struct producer *producer)
{
    struct feed *feed = container_of(producer, struct feed, producer);
    forget_request(feed);
    buffer_deinit(&feed->pins);
    buffer_deinit(&feed->warnings);
    free(feed);
}

static const struct producer_type feed_type = {.handle = feed_handle,
                                               .beat = feed_beat,
                                               .describe = feed_describe,
                                               .reads = feed_reads,
                                               .close = feed_close,
                                               .free = feed_free};

int feed_open(struct session *session, struct engine *engine, const struct message *message, tfrd_error *error)
{
    struct feed *feed = malloc(sizeof *feed);
    if (!feed)
        return error_memory(error);
    *feed = (struct feed){
        .producer = {&feed_type}, .session = session, .engine = engine, .state = FEED_STOPPED, .progress = UINT64_MAX};
    session->producer = &feed->producer;
    questions_init(&feed->questions, session, &feed->stream.account, on_questions_idle);
    feed->makes_claims = message_number(message, "claims", 0);
    bool is_reconnect = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    feed->questions.patience_ms = MAX(message_number(message, "patience", 0), LEAST_PATIENCE_MS);
    feed->patience_ms = is_reconnect ? UINT64_MAX : feed->questions.patience_ms;
    if (!buffer_append(&feed->request, message->frame, message->frame_size))
        return error_memory(error);
    return start_open(feed, message, error);
}
