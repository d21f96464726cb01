#include "net/connection.h"

#include <assert.h>
#include <unistd.h>

#define SMALL_INPUT (16 * KiB)
#define TURN_BYTES MiB         /* that one connection moves each way before the others have a turn */
#define UNREAD_LIMIT (4 * MiB) /* of messages, beside the largest */
#define MAX_ATTACHMENTS (2 * MAX_SLOTS)

int network_init(struct network *network, struct memory *memory, unsigned threads)
{
    network->memory = memory;
    return pool_init(&network->tls_workers, memory->workers->loop, "tfrd-tls", threads, threads);
}

void network_deinit(struct network *network)
{
    pool_deinit(&network->tls_workers);
}

static void lose(struct connection *connection, int code, const char *reason)
{
    if (connection_is_open(connection))
        connection->handlers->on_lost(connection, code, reason);
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = container_of(poll, struct connection, poll);
    if (status < 0)
        connection->events = 0; /* libuv has stopped polling; the read will say what broke */
    if (status < 0 || events & UV_READABLE)
        connection->may_have_input = true;
    connection_send(connection);
}

static void poll_for(struct connection *connection, int events)
{
    if (events == connection->events)
        return;
    connection->events = events;
    if (events)
        uv_poll_start(&connection->poll, events, on_poll);
    else
        uv_poll_stop(&connection->poll);
}

static void on_poll_closed(uv_handle_t *handle)
{
    struct connection *connection = container_of(handle, struct connection, poll);
    transport_deinit(&connection->transport);
    inbox_deinit(&connection->inbox);
    outbox_deinit(&connection->outbox);
    attachments_clear(&connection->attachments);
    buffer_deinit(&connection->attachments);
    writer_deinit(&connection->output);
    charge_refund(&connection->charge);
    connection->handlers->on_closed(connection);
}

/* A long message is not refused for memory that loaders happen to have in use. The daemon's is given back. A client's
 * or a user's limit may be all borrowed for slots, so messages may pass it by half. */
static bool charge_input(struct connection *connection, uint64_t bytes)
{
    struct memory *memory = connection->network->memory;
    memory_make_room(memory, bytes, RECLAIM_BORROWED);
    if (charge_take(&connection->charge, connection->budget, bytes))
        return true;
    for (const struct budget *budget = connection->budget; budget->parent; budget = budget->parent) {
        uint64_t limit = budget->limit, total = budget->used + bytes;
        if (total > limit && total - limit > limit / 2)
            return false;
    }
    if (!memory_allow_lasting(memory, bytes))
        return false;
    charge_force(&connection->charge, connection->budget, bytes);
    return true;
}

/* The inbox grows as bytes come, never by what a header claims. */
static bool make_input_room(struct connection *connection)
{
    struct buffer *input = &connection->inbox.bytes;
    inbox_compact(&connection->inbox);
    if (input->size == 0 && input->capacity > 4 * SMALL_INPUT) {
        buffer_deinit(input);
        charge_refund(&connection->charge);
    }
    bool lacks_charge = input->size > 2 * SMALL_INPUT && 2 * input->size > connection->charge.bytes;
    if (lacks_charge && !charge_input(connection, input->size))
        return false;
    return buffer_reserve(input, SMALL_INPUT);
}

/* On the loop, or on a worker. */
static void run_turn(struct job *job)
{
    struct connection *connection = container_of(job, struct connection, turn.job);
    struct connection_turn *turn = &connection->turn;
    struct transport *transport = &connection->transport;
    transport->wants_write = false;
    turn->write_result = transport_establish(transport);
    if (turn->write_result < 0)
        return;
    turn->write_result = outbox_send(&connection->outbox, transport, TURN_BYTES);
    if (turn->reads)
        turn->read_result = inbox_receive(&connection->inbox, transport, TURN_BYTES, &turn->received);
}

static void deliver_messages(struct connection *connection)
{
    while (connection_is_open(connection)) {
        size_t size = inbox_next_size(&connection->inbox);
        if (size > connection->message_limit) {
            lose(connection, TFRD_ERROR_LIMIT, "a message is larger than max_message_size, or is no tfrd message");
            return;
        }
        const uint8_t *frame = inbox_take(&connection->inbox);
        struct message message;
        if (!frame)
            return;
        if (!message_parse(&message, frame, size)) {
            lose(connection, TFRD_ERROR_USAGE, "a message is malformed: expected a msgpack map with a type");
            return;
        }
        connection->handlers->on_message(connection, &message);
        message_deinit(&message);
    }
}

/* What came before a failure is delivered first, since a peer that hangs up may have said why. */
static void take_outcome(struct connection *connection)
{
    const struct connection_turn *turn = &connection->turn;
    deliver_messages(connection);
    if (connection_is_open(connection) && connection->inbox.held && turn->received)
        connection->handlers->on_partial(connection);

    bool has_more_input = turn->read_result == 0;
    if (connection->inbox.has_refused)
        lose(connection, TFRD_ERROR_DATA, "its batches do not fit its slots");
    else if (turn->write_result == TRANSPORT_REFUSED)
        lose(connection, TFRD_ERROR_ACCESS, connection->transport.reason);
    else if (turn->read_result < TRANSPORT_WAIT || (turn->write_result < TRANSPORT_WAIT && !has_more_input))
        lose(connection, TFRD_ERROR_UNAVAILABLE, connection->transport.reason);
}

static bool has_output(const struct connection *connection)
{
    return connection->output.bytes.size > 0 || connection->attachments.size > 0;
}

/* A turn that stopped early goes on once the socket is writable, so that the loop serves others in between. TLS may
 * hold bytes that polling would not show, and its turns are on workers, so there it goes on at once. */
static void await_next_turn(struct connection *connection)
{
    const struct connection_turn *turn = &connection->turn;
    bool is_blocked = connection->transport.wants_write;
    bool has_stopped_early = turn->write_result > 0 || turn->read_result == 0;
    bool has_more_output = turn->write_result == 0 && has_output(connection);
    int readable = connection->is_paused ? 0 : UV_READABLE;
    if (has_more_output || (has_stopped_early && connection->transport.tls))
        connection_send(connection);
    else
        poll_for(connection, readable | (is_blocked || turn->write_result > 0 ? UV_WRITABLE : 0));
}

static void start_last_turn(struct connection *connection);

static void finish_turn(struct job *job)
{
    struct connection *connection = container_of(job, struct connection, turn.job);
    if (connection->outbox.has_moved)
        connection->moved_ms = memory_now_ms(connection->network->memory);
    connection->outbox.has_moved = false;
    outbox_release_sent(&connection->outbox);
    if (connection_is_open(connection))
        take_outcome(connection);
    connection->turn.is_running = false;
    if (connection->state == CONNECTION_OPEN)
        await_next_turn(connection);
    else if (connection->state == CONNECTION_CLOSING)
        start_last_turn(connection);
    else
        uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
}

static void start_turn(struct connection *connection, bool reads)
{
    assert(!connection->turn.is_running);
    if (outbox_is_drained(&connection->outbox) && !connection->output.failed) {
        outbox_refill(&connection->outbox, &connection->output, &connection->attachments);
        connection->moved_ms = memory_now_ms(connection->network->memory);
    }
    connection->turn = (struct connection_turn){.job = {.run = run_turn, .done = finish_turn},
                                                .is_running = true,
                                                .reads = reads,
                                                .read_result = TRANSPORT_WAIT};
    if (connection->transport.tls) {
        poll_for(connection, 0);
        queue_submit(&connection->network->tls_workers.common, &connection->turn.job);
    } else {
        run_turn(&connection->turn.job);
        finish_turn(&connection->turn.job);
    }
}

static void start_last_turn(struct connection *connection)
{
    connection->state = CONNECTION_CLOSED;
    if (connection->transport.is_established)
        start_turn(connection, false);
    else
        uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
}

static bool is_unread(const struct connection *connection)
{
    return connection->attachments.size / sizeof(struct attachment) > MAX_ATTACHMENTS ||
           connection->output.bytes.size > UNREAD_LIMIT + connection->output.largest;
}

static void on_next_turn(struct deferred *deferred)
{
    struct connection *connection = container_of(deferred, struct connection, next_turn);
    if (connection->turn.is_running)
        return; /* its end looks for more output */
    bool reads = !connection->is_paused && (connection->may_have_input || connection->transport.tls);
    connection->may_have_input = false;
    if (connection->output.failed)
        lose(connection, TFRD_ERROR_LIMIT, "out of memory");
    else if (!outbox_is_drained(&connection->outbox) && is_unread(connection))
        lose(connection, TFRD_ERROR_LIMIT, "it does not read what it asks for");
    else if (reads && !make_input_room(connection))
        lose(connection, TFRD_ERROR_LIMIT, "a message does not fit the daemon's memory");
    else
        start_turn(connection, reads);
}

bool connection_init(struct connection *connection, struct network *network, int fd, SSL *tls,
                     const struct connection_handlers *handlers)
{
    assert(tls || !handlers->find_payloads);
    *connection = (struct connection){.network = network,
                                      .handlers = handlers,
                                      .budget = &network->memory->budget,
                                      .message_limit = SMALL_INPUT,
                                      .transport = {.fd = fd, .tls = tls, .is_established = !tls},
                                      .inbox = {handlers->find_payloads, connection}};
    deferred_init(&connection->next_turn, on_next_turn);
    writer_init(&connection->output);
    if (uv_poll_init(network->memory->workers->loop, &connection->poll, fd) != 0) {
        transport_deinit(&connection->transport);
        return false;
    }
    connection_send(connection);
    return true;
}

void connection_close(struct connection *connection)
{
    if (!connection_is_open(connection))
        return;
    connection->state = CONNECTION_CLOSING;
    list_remove(&connection->next_turn.link);
    if (!connection->turn.is_running)
        start_last_turn(connection);
}

void connection_send(struct connection *connection)
{
    if (connection_is_open(connection))
        workers_defer(connection->network->memory->workers, &connection->next_turn);
}

bool connection_is_sending(const struct connection *connection)
{
    return has_output(connection) || connection->events & UV_WRITABLE;
}

void connection_send_frames(struct connection *connection, const void *frames, size_t size)
{
    writer_raw(&connection->output, frames, size);
    connection->output.largest = MAX(connection->output.largest, size);
    connection_send(connection);
}

static bool attach(struct connection *connection, struct attachment attachment)
{
    attachment.at = connection->output.bytes.size;
    if (connection_is_open(connection) && buffer_append(&connection->attachments, &attachment, sizeof attachment))
        return true;
    connection->output.failed = true;
    return false;
}

void connection_attach_fd(struct connection *connection, int fd)
{
    if (!attach(connection, (struct attachment){.fd = fd}))
        close(fd);
}

void connection_attach_payload(struct connection *connection, struct bytes bytes, void *owner,
                               void (*release)(void *owner))
{
    struct attachment payload = {.fd = -1, .owner = owner, .release = release, .data = bytes.data, .size = bytes.size};
    if (bytes.size == 0 || !attach(connection, payload))
        release(owner);
}

static bool has_other_payload(const struct buffer *attachments, const void *except)
{
    const struct attachment *all = (const struct attachment *)attachments->data;
    for (size_t i = 0; i < attachments->size / sizeof *all; i++) {
        if (all[i].owner && all[i].owner != except)
            return true;
    }
    return false;
}

uint64_t connection_payload_wait_ms(const struct connection *connection, const void *except)
{
    if (connection->turn.is_running || outbox_is_drained(&connection->outbox))
        return 0;
    if (!has_other_payload(&connection->outbox.attachments, except) &&
        !has_other_payload(&connection->attachments, except))
        return 0;
    return memory_now_ms(connection->network->memory) - connection->moved_ms;
}
