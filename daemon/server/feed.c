#include "server/feed.h"

#include <stdlib.h>

static struct session *session_of(struct stream_listener *listener)
{
    return container_of(listener, struct session, listener);
}

static void on_slab(struct stream_listener *listener, struct slab *slab)
{
    struct session *session = session_of(listener);
    session_send_slab(session, slab, session->stream->slab_number);
}

static void send_warning(struct session *session, const char *text)
{
    writer_begin(&session->connection.output, "warning");
    writer_put_text(&session->connection.output, "message", text);
    session_end_message(session);
}

static void warn_of_skipping(struct session *session, const tfrd_error *reason)
{
    char text[sizeof reason->message + 128];
    snprintf(text, sizeof text,
             "skipped a damaged record, which is now a filler row; later ones are only counted: %.*s",
             (int)strcspn(reason->message, "\n"), reason->message);
    send_warning(session, text);
    session->has_warned_of_skipping = true;
}

static void on_batches(struct stream_listener *listener, struct batch *const *batches, size_t count)
{
    struct session *session = session_of(listener);
    struct writer *output = &session->connection.output;
    size_t extent_count = session->stream->plan->extent_count;
    for (size_t i = 0; i < count && !session->has_warned_of_skipping; i++) {
        if (batches[i]->skipped && batches[i]->error)
            warn_of_skipping(session, batches[i]->error);
    }
    writer_begin(output, "batches");
    writer_put_number(output, "run", session->run);
    writer_put_number(output, "lanes", batches[0]->cursor.lanes);
    const struct batch *last = batches[count - 1];
    struct cursor next = reader_after(&session->stream->reader, last->cursor, &last->step);
    writer_key(output, "next");
    msgpack_pack_array(&output->packer, 3);
    msgpack_pack_uint64(&output->packer, next.epoch);
    msgpack_pack_uint64(&output->packer, next.position);
    msgpack_pack_uint64(&output->packer, next.lanes);
    writer_key(output, "items");
    msgpack_pack_array(&output->packer, count);
    for (size_t i = 0; i < count; i++) {
        const struct batch *batch = batches[i];
        uint64_t numbers[BATCH_NUMBERS] = {[BATCH_SLOT] = batch->slot,
                                           [BATCH_EPOCH] = batch->cursor.epoch,
                                           [BATCH_POSITION] = batch->cursor.position,
                                           [BATCH_ROWS] = batch->step.rows,
                                           [BATCH_SKIPPED] = batch->skipped,
                                           [BATCH_BYTES] = batch->bytes};
        msgpack_pack_array(&output->packer, BATCH_NUMBERS + 2 * extent_count);
        for (size_t n = 0; n < BATCH_NUMBERS; n++)
            msgpack_pack_uint64(&output->packer, numbers[n]);
        for (size_t e = 0; e < extent_count; e++) {
            msgpack_pack_uint64(&output->packer, batch->extents[e].offset);
            msgpack_pack_uint64(&output->packer, batch->extents[e].count);
        }
    }
    session_end_message(session);
    for (size_t i = 0; session->peer.user == REMOTE_USER && i < count; i++)
        connection_attach_payload(&session->connection, batches[i]->slab, batches[i]->slot, batches[i]->bytes);
}

static void on_failure(struct stream_listener *listener, const tfrd_error *error)
{
    session_send_error(session_of(listener), session_of(listener)->run, error);
}

static void on_gone(struct stream_listener *listener)
{
    struct session *session = session_of(listener);
    free(session->stream);
    session->stream = NULL;
    session_let_go(session);
}

static void write_output(struct writer *writer, const struct output *output)
{
    msgpack_pack_array(&writer->packer, 5);
    writer_text(writer, output->name);
    msgpack_pack_uint64(&writer->packer, output->dtype);
    msgpack_pack_uint64(&writer->packer, output->levels);
    msgpack_pack_uint64(&writer->packer, output->offset);
    msgpack_pack_array(&writer->packer, output->axes);
    for (unsigned a = 0; a < output->axes; a++)
        msgpack_pack_int64(&writer->packer, output->shape[a]);
}

static void send_opened(struct session *session, struct opened *opened)
{
    struct writer *output = &session->connection.output;
    char *rest = NULL;
    for (char *line = (char *)opened->warnings.data; (line || rest) && (line = strtok_r(line, "\n", &rest));
         line = NULL)
        send_warning(session, line);
    writer_begin(output, "opened");
    writer_put_number(output, "records", opened->dataset->records);
    writer_put_number(output, "skipped", opened->dataset->skipped);
    writer_put_number(output, "fingerprint", opened->dataset->fingerprint);
    writer_put_bytes(output, "pins", opened->pins.data, opened->pins.size);
    writer_key(output, "outputs");
    msgpack_pack_array(&output->packer, opened->plan->column_count);
    for (size_t i = 0; i < opened->plan->column_count; i++)
        write_output(output, &opened->plan->columns[i].output);
    session_end_message(session);
}

static void on_opened(void *context, struct opened *opened, const tfrd_error *failure)
{
    struct session *session = context;
    tfrd_error error;
    session->opening = NULL;
    charge_refund(&session->request_charge);
    if (!opened) {
        session_send_error(session, 0, failure);
        return;
    }
    if (!(session->stream = malloc(sizeof *session->stream))) {
        dataset_unref(opened->dataset);
        plan_free(opened->plan);
        (void)error_memory(&error);
        session_send_error(session, 0, &error);
        return;
    }
    session->holds++;
    session->listener =
        (struct stream_listener){on_slab, on_batches, on_failure, on_gone, session->peer.user == REMOTE_USER};
    charge_force(&session->request_charge, &session->budget, plan_memory(opened->plan));
    if (stream_open(session->stream, &session->server->engine, &session->listener, opened->dataset, opened->plan,
                    session->options, &session->budget, &error))
        session_send_error(session, 0, &error);
    else
        send_opened(session, opened);
}

int feed_open(struct session *session, const struct message *message, bool is_owner, tfrd_error *error)
{
    struct server *server = session->server;
    struct open_request request = {.batch_size = session->options->batch_size,
                                   .skip = session->options->skip,
                                   .working_memory = MIN(session->budget.limit, server->config.memory / 2)};
    int code = access_request(&request, message, &session->peer, is_owner, &server->config, error);
    if (code) {
        open_request_deinit(&request);
        return code;
    }
    charge_force(&session->request_charge, &session->budget, message->frame_size);
    session->opening = open_start(&server->engine.catalogue, &request, on_opened, session);
    return session->opening ? TFRD_OK : error_memory(error);
}

static int release(struct session *session, const struct message *message, tfrd_error *error)
{
    const msgpack_object *slots = message_field(message, "slots", MSGPACK_OBJECT_ARRAY);
    uint64_t slab = message_number(message, "slab", 0);
    stream_note_position(session->stream, session->epoch, session->position);
    for (uint32_t i = 0; slots && i < slots->via.array.size; i++) {
        const msgpack_object *slot = &slots->via.array.ptr[i];
        if (slot->type != MSGPACK_OBJECT_POSITIVE_INTEGER || !stream_release(session->stream, slab, slot->via.u64))
            return error_set(error, TFRD_ERROR_USAGE, "the client released a slot that it does not hold");
    }
    return TFRD_OK;
}

int feed_steer(struct session *session, const struct message *message, tfrd_error *error)
{
    if (message_is(message, "release"))
        return release(session, message, error);
    if (session->run == 0 || session->options->batch_size != session->stream->reader.share.batch_size)
        return error_set(error, TFRD_ERROR_USAGE,
                         "a start message needs a run above 0, and the batch_size of the open");
    struct cursor cursor = {session->epoch, session->position, message_number(message, "lanes", 0)};
    if (stream_start(session->stream, session->options, cursor, error))
        session_send_error(session, session->run, error);
    return TFRD_OK;
}
