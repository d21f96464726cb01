#include "server/stream_messages.h"

#include "server/start.h"

/* A relay passes a message on only when all its batches have come, so this is what a broken link can waste. */
#define REMOTE_MESSAGE_BYTES (64 * KiB)

static void write_output(struct writer *writer, const struct output *output)
{
    msgpack_pack_array(&writer->packer, 5);
    writer_text(writer, output->name);
    msgpack_pack_uint64(&writer->packer, output->dtype);
    msgpack_pack_uint64(&writer->packer, output->levels);
    msgpack_pack_uint64(&writer->packer, output->offset);
    msgpack_pack_array(&writer->packer, output->axes);
    for (unsigned axis = 0; axis < output->axes; axis++)
        msgpack_pack_int64(&writer->packer, output->shape[axis]);
}

void put_outputs(struct writer *writer, const struct plan *plan)
{
    writer_key(writer, "outputs");
    msgpack_pack_array(&writer->packer, plan->column_count);
    for (size_t i = 0; i < plan->column_count; i++)
        write_output(writer, &plan->columns[i].output);
}

/* A mix's fingerprint is of its parts, in whatever order they are listed. */
void put_totals(struct writer *output, const struct stream *stream)
{
    uint64_t skipped = 0, fingerprint = 0;
    for (size_t i = 0; i < stream->parts.count; i++) {
        const struct part *part = &stream->parts.all[i];
        skipped += part->rows->skipped;
        fingerprint += part->name ? mix_part_seed(part->rows->fingerprint, part->name) : part->rows->fingerprint;
    }
    writer_put_number(output, "records", stream->reader.share.records);
    writer_put_number(output, "skipped", skipped);
    writer_put_number(output, "fingerprint", fingerprint);
}

static void write_item(struct writer *writer, const struct batch *batch, size_t extent_count)
{
    uint64_t numbers[BATCH_NUMBERS] = {
        [BATCH_SLOT] = batch->slot,      [BATCH_EPOCH] = batch->cursor.epoch, [BATCH_POSITION] = batch->cursor.position,
        [BATCH_ROWS] = batch->step.rows, [BATCH_SKIPPED] = batch->skipped,    [BATCH_BYTES] = batch->bytes};
    msgpack_pack_array(&writer->packer, BATCH_NUMBERS + 2 * extent_count);
    for (size_t i = 0; i < BATCH_NUMBERS; i++)
        msgpack_pack_uint64(&writer->packer, numbers[i]);
    for (size_t i = 0; i < extent_count; i++) {
        msgpack_pack_uint64(&writer->packer, batch->extents[i].offset);
        msgpack_pack_uint64(&writer->packer, batch->extents[i].count);
    }
}

static void release_slab(void *slab)
{
    slab_unref(slab);
}

static void send_message(struct session *session, const struct stream *stream, struct batch *const *batches,
                         size_t count)
{
    const struct batch *last = batches[count - 1];
    struct writer *output = session_begin_message(session, "batches");
    writer_put_number(output, "run", session->run);
    put_cursor_form(output, batches[0]->cursor);
    put_cursor(output, "next", reader_after(&stream->reader, last->cursor, &last->step));
    writer_key(output, "items");
    msgpack_pack_array(&output->packer, count);
    for (size_t i = 0; i < count; i++)
        write_item(output, batches[i], stream->plan->extent_count);
    session_end_message(session);

    for (size_t i = 0; session_is_remote(session) && i < count; i++) {
        struct bytes payload = {slab_slot(batches[i]->slab, batches[i]->slot), batches[i]->bytes};
        connection_attach_payload(&session->connection, payload, slab_ref(batches[i]->slab), release_slab);
    }
}

void send_batches(struct session *session, const struct stream *stream, struct batch *const *batches, size_t count)
{
    size_t first = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += batches[i]->bytes;
        if (i + 1 == count || (session_is_remote(session) && bytes >= REMOTE_MESSAGE_BYTES)) {
            send_message(session, stream, batches + first, i + 1 - first);
            first = i + 1;
            bytes = 0;
        }
    }
}
