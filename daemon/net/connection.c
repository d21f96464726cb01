#include "net/connection.h"

#include <stdlib.h>
#include <unistd.h>

#define SMALL_INPUT (16 * KiB)
#define TURN_BYTES MiB         /* that one connection moves before the others have a turn */
#define UNREAD_LIMIT (4 * MiB) /* of messages, beside the largest */
#define MAX_ATTACHMENTS (2 * MAX_SLOTS)

struct attachment {
    struct list link;
    size_t at; /* in the output */
    int fd;    /* or -1 for a payload */
    struct slab *slab;
    const uint8_t *data;
    size_t size;
};

static void lose(struct connection *connection, int code, const char *reason)
{
    if (!connection->is_closed)
        connection->handlers->on_lost(connection, code, reason);
}

static void lose_transport(struct connection *connection, ssize_t result)
{
    lose(connection, result == TRANSPORT_REFUSED ? TFRD_ERROR_ACCESS : TFRD_ERROR_UNAVAILABLE,
         connection->transport.reason);
}

static struct attachment *first_attachment(struct connection *connection)
{
    return list_is_empty(&connection->attachments) ? NULL
                                                   : list_first(&connection->attachments, struct attachment, link);
}

static void drop_first_attachment(struct connection *connection)
{
    struct attachment *attachment = container_of(list_shift(&connection->attachments), struct attachment, link);
    connection->attachment_count--;
    if (attachment->fd >= 0)
        close(attachment->fd);
    slab_unref(attachment->slab);
    free(attachment);
}

/* Returns a count, 0 if nothing is left, or what the transport said. */
static ssize_t write_some(struct connection *connection)
{
    struct attachment *first = first_attachment(connection);
    const msgpack_sbuffer *bytes = &connection->output.bytes;
    bool is_due = first && first->at == connection->output_at;
    if (is_due && first->fd < 0) {
        ssize_t put = transport_write(&connection->transport, first->data, first->size, -1);
        first->data += MAX(put, 0);
        if (put > 0 && (first->size -= (size_t)put) == 0)
            drop_first_attachment(connection);
        return put;
    }
    /* A descriptor goes with one byte, so that it is never sent twice. */
    size_t end = is_due ? connection->output_at + 1 : first ? first->at : bytes->size;
    if (connection->output_at == bytes->size)
        return 0;
    ssize_t put = transport_write(&connection->transport, bytes->data + connection->output_at,
                                  end - connection->output_at, is_due ? first->fd : -1);
    connection->output_at += (size_t)MAX(put, 0);
    if (put > 0 && is_due)
        drop_first_attachment(connection);
    return put;
}

static void forget_sent(struct connection *connection)
{
    msgpack_sbuffer *bytes = &connection->output.bytes;
    size_t sent = connection->output_at;
    if (sent == 0 || sent < bytes->size - sent)
        return;
    memmove(bytes->data, bytes->data + sent, bytes->size -= sent);
    connection->output_at = 0;
    list_for_each (attachment, &connection->attachments, struct attachment, link)
        attachment->at -= sent;
    if (bytes->size == 0 && bytes->alloc > 4 * SMALL_INPUT)
        writer_deinit(&connection->output);
}

static ssize_t write_turn(struct connection *connection)
{
    ssize_t put = 0;
    for (size_t moved = 0; moved < TURN_BYTES && (put = write_some(connection)) > 0;)
        moved += (size_t)put;
    connection->transport.wants_write |= put > 0;
    return put < 0 ? put : transport_flush(&connection->transport);
}

static void on_poll(uv_poll_t *poll, int status, int events);
static void read_turn(struct connection *connection);

static void flush(struct deferred *deferred)
{
    struct connection *connection = container_of(deferred, struct connection, flush);
    struct transport *transport = &connection->transport;
    if (connection->output.failed) {
        lose(connection, TFRD_ERROR_LIMIT, "out of memory");
        return;
    }
    transport->wants_write = false;
    bool was_established = transport->is_established;
    ssize_t result = transport_establish(transport);
    if (result == 0 && !was_established && transport_has_buffered(transport))
        read_turn(connection); /* what came with the handshake's end is no longer on the socket */
    if (result == 0 && !connection->is_closed)
        result = write_turn(connection);
    if (result < TRANSPORT_WAIT)
        lose_transport(connection, result);
    else if (connection->attachment_count > MAX_ATTACHMENTS ||
             connection->output.bytes.size - connection->output_at > UNREAD_LIMIT + connection->output.largest)
        lose(connection, TFRD_ERROR_LIMIT, "it does not read what it asks for");
    if (connection->is_closed)
        return;
    forget_sent(connection);
    int events = UV_READABLE | (transport->wants_write ? UV_WRITABLE : 0);
    if (events != connection->events)
        uv_poll_start(&connection->poll, connection->events = events, on_poll);
}

/* Hands over a payload's bytes or one message from the input. Says whether there may be more. */
static bool deliver(struct connection *connection)
{
    const uint8_t *data = connection->input.data + connection->input_at;
    size_t ready = connection->input.size - connection->input_at;
    if (connection->payload_left) {
        size_t size = MIN(ready, connection->payload_left);
        memcpy(connection->payload, data, size);
        connection->input_at += size;
        connection->payload += size;
        if ((connection->payload_left -= size) == 0)
            connection->handlers->on_payload(connection);
        return size < ready;
    }
    size_t size = ready < MESSAGE_HEADER ? MESSAGE_HEADER : message_frame_size(data);
    struct message message;
    if (size > connection->message_limit) {
        lose(connection, TFRD_ERROR_LIMIT, "a message is larger than max_message_size, or is no tfrd message");
    } else if (size <= ready && !message_parse(&message, data, size)) {
        lose(connection, TFRD_ERROR_USAGE, "a message is malformed: expected a msgpack map with a type");
    } else if (size <= ready) {
        connection->input_at += size;
        connection->handlers->on_message(connection, &message);
        message_deinit(&message);
    }
    return size < ready;
}

/* The input grows as bytes come, never by what a header claims. */
static bool make_input_room(struct connection *connection)
{
    struct buffer *input = &connection->input;
    if (connection->input_at)
        memmove(input->data, input->data + connection->input_at, input->size -= connection->input_at);
    connection->input_at = 0;
    if (input->size == 0 && input->capacity > 4 * SMALL_INPUT) {
        buffer_deinit(input);
        charge_refund(&connection->charge);
    }
    if (input->size > 2 * SMALL_INPUT && 2 * input->size > connection->charge.bytes) {
        memory_make_room(&connection->engine->memory, input->size, RECLAIM_DECODED);
        if (!charge_take(&connection->charge, connection->budget, input->size))
            return false;
    }
    return buffer_reserve(input, SMALL_INPUT);
}

static ssize_t read_some(struct connection *connection)
{
    struct buffer *input = &connection->input;
    if (connection->payload_left) {
        ssize_t got = transport_read(&connection->transport, connection->payload, connection->payload_left);
        connection->payload += MAX(got, 0);
        if (got > 0 && (connection->payload_left -= (size_t)got) == 0)
            connection->handlers->on_payload(connection);
        return got;
    }
    if (!make_input_room(connection)) {
        lose(connection, TFRD_ERROR_LIMIT, "a message does not fit the daemon's memory");
        return TRANSPORT_WAIT;
    }
    size_t room = input->capacity - input->size;
    ssize_t got = transport_read(&connection->transport, input->data + input->size, room);
    input->size += (size_t)MAX(got, 0);
    while (got > 0 && !connection->is_closed && deliver(connection))
        ;
    return got > 0 && (size_t)got < room && !connection->transport.tls ? TRANSPORT_WAIT : got;
}

static void read_turn(struct connection *connection)
{
    struct transport *transport = &connection->transport;
    ssize_t result = transport_establish(transport);
    for (size_t moved = 0;
         result >= 0 && !connection->is_closed && (moved < TURN_BYTES || transport_has_buffered(transport));) {
        result = read_some(connection);
        moved += (size_t)MAX(result, 0);
        connection->received += (size_t)MAX(result, 0);
    }
    if (result < TRANSPORT_WAIT)
        lose_transport(connection, result);
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = container_of(poll, struct connection, poll);
    if (events & UV_WRITABLE || !connection->transport.is_established)
        connection_send(connection);
    read_turn(connection);
    if (status < 0)
        lose(connection, TFRD_ERROR_UNAVAILABLE, "the connection broke");
}

bool connection_init(struct connection *connection, struct engine *engine, int fd, SSL *tls,
                     const struct connection_handlers *handlers)
{
    *connection = (struct connection){.flush.run = flush,
                                      .engine = engine,
                                      .transport = {fd, tls},
                                      .handlers = handlers,
                                      .budget = &engine->memory.budget,
                                      .message_limit = SMALL_INPUT};
    list_init(&connection->flush.link);
    list_init(&connection->attachments);
    writer_init(&connection->output);
    if (uv_poll_init(engine->workers.loop, &connection->poll, fd) != 0) {
        transport_deinit(&connection->transport);
        return false;
    }
    connection_send(connection);
    return true;
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct connection *connection = container_of(handle, struct connection, poll);
    transport_deinit(&connection->transport);
    buffer_deinit(&connection->input);
    writer_deinit(&connection->output);
    charge_refund(&connection->charge);
    connection->handlers->on_closed(connection);
}

void connection_close(struct connection *connection)
{
    if (connection->is_closed)
        return;
    connection->is_closed = true;
    if (connection->transport.is_established && !connection->output.failed)
        write_turn(connection);
    while (connection->attachment_count)
        drop_first_attachment(connection);
    list_remove(&connection->flush.link);
    uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
}

void connection_send(struct connection *connection)
{
    if (!connection->is_closed)
        workers_defer(&connection->engine->workers, &connection->flush);
}

bool connection_is_sending(const struct connection *connection)
{
    return connection->output_at < connection->output.bytes.size || connection->attachment_count;
}

static void attach(struct connection *connection, struct attachment attachment)
{
    struct attachment *copy = connection->is_closed ? NULL : malloc(sizeof *copy);
    if (!copy) {
        connection->output.failed = true;
        if (attachment.fd >= 0)
            close(attachment.fd);
        return;
    }
    *copy = attachment;
    copy->at = connection->output.bytes.size;
    if (copy->slab)
        slab_ref(copy->slab);
    list_append(&connection->attachments, &copy->link);
    connection->attachment_count++;
}

void connection_attach_fd(struct connection *connection, int fd)
{
    attach(connection, (struct attachment){.fd = fd});
}

void connection_attach_payload(struct connection *connection, struct slab *slab, size_t slot, size_t size)
{
    if (size)
        attach(connection, (struct attachment){.fd = -1, .slab = slab, .data = slab_slot(slab, slot), .size = size});
}

void connection_expect(struct connection *connection, uint8_t *data, size_t size)
{
    connection->payload = data;
    connection->payload_left = size;
}
