#include "server/start.h"

#include <stdlib.h>

#include "order/mix_state.h"

#define BUCKET_NUMBERS 3

void put_cursor(struct writer *writer, const char *key, struct cursor cursor)
{
    struct bucket_frame buckets = cursor.buckets;
    uint64_t numbers[] = {cursor.epoch, cursor.position, cursor.lanes, buckets.step, buckets.phase, buckets.pool_steps};
    writer_put_numbers(writer, key, numbers, ARRAY_SIZE(numbers) - (buckets.step ? 0 : BUCKET_NUMBERS));
}

void put_cursor_form(struct writer *writer, struct cursor cursor)
{
    uint64_t numbers[BUCKET_NUMBERS] = {cursor.buckets.step, cursor.buckets.phase, cursor.buckets.pool_steps};
    writer_put_number(writer, "lanes", cursor.lanes);
    if (cursor.buckets.step)
        writer_put_numbers(writer, "buckets", numbers, BUCKET_NUMBERS);
}

static bool read_start(struct reader_start *start, const struct session *session, const struct message *message)
{
    *start = (struct reader_start){
        .options = session->options,
        .cursor = {session->epoch, session->position, message_number(message, "lanes", 0)},
        .pause_epoch = message_number(message, "pause", UINT64_MAX),
    };
    char check[16];
    message_text(message, "check", check, sizeof check);
    start->is_check = check[0] != '\0';
    start->has_any_nodes = strcmp(check, "any nodes") == 0;

    const msgpack_object *mix = message_field(message, "mix", MSGPACK_OBJECT_STR);
    if (mix)
        start->mix = (struct bytes){(const uint8_t *)mix->via.str.ptr, mix->via.str.size};

    const msgpack_object *buckets = message_field(message, "buckets", MSGPACK_OBJECT_ARRAY);
    uint64_t numbers[BUCKET_NUMBERS] = {0};
    if (buckets && !object_first_numbers(buckets, numbers, BUCKET_NUMBERS))
        return false;
    start->cursor.buckets = (struct bucket_frame){numbers[0], numbers[1], numbers[2]};
    return true;
}

/* A check leaves an unchanged mix as it was saved, since the nodes that it was made for may not be the job's. */
static int send_started(struct session *session, const struct reader *reader, const struct reader_start *start,
                        tfrd_error *error)
{
    bool sends_mix = reader->sequence.mix && (!start->is_check || reader->resumption.has_changed);
    char *mix = sends_mix ? mix_format(reader->sequence.mix) : NULL;
    if (sends_mix && !mix)
        return error_memory(error);
    if (reader->resumption.has_changed)
        session_send_warning(session, reader->resumption.warning);
    struct writer *output = session_begin_message(session, "started");
    writer_put_number(output, "run", session->run);
    put_cursor(output, "cursor", start->cursor);
    if (mix)
        writer_put_text(output, "mix", mix);
    session_end_message(session);
    free(mix);
    return TFRD_OK;
}

int start_run(struct session *session, struct stream *stream, const struct message *message, tfrd_error *error)
{
    struct reader_start start;
    if (session->run == 0 || session->options->batch_size != stream->reader.share.batch_size ||
        !read_start(&start, session, message))
        return error_set(error, TFRD_ERROR_USAGE,
                         "a start message needs a run above 0, and the batch_size of the open");
    if (stream_start(stream, &start, error)) {
        session_send_error(session, session->run, error);
        return TFRD_OK;
    }
    if (!start.is_check && !stream->parts.is_mix)
        return TFRD_OK;
    return send_started(session, &stream->reader, &start, error);
}
