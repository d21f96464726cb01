#include "server/relay.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"

#define CONNECT_MS 5000 /* for each of the host's addresses, with the handshake */
#define VANISHED_SECONDS 20

struct payload {
    uint64_t slot, bytes;
};

struct relay {
    struct session *session;
    struct job lookup;
    char address[300], host[256], port[8];
    struct key key;
    struct addrinfo *addresses, *next_address;
    int lookup_failure;
    struct writer greeting; /* what is sent on connecting */
    char reason[128];       /* why the last address failed */

    struct connection remote;
    bool is_looking_up, has_connection, is_greeted, is_closed;
    uint64_t connecting_since_ms, received_at_beat;

    struct slab *slab;
    struct buffer held;     /* a "batches" message, until its payloads have come */
    struct buffer payloads; /* of it */
    size_t next_payload;
};

static void free_if_done(struct relay *relay)
{
    if (!relay->is_closed || relay->is_looking_up || relay->has_connection)
        return;
    struct session *session = relay->session;
    if (relay->addresses)
        freeaddrinfo(relay->addresses);
    slab_unref(relay->slab);
    writer_deinit(&relay->greeting);
    buffer_deinit(&relay->held);
    buffer_deinit(&relay->payloads);
    OPENSSL_cleanse(relay, sizeof *relay);
    free(relay);
    session->relay = NULL;
    session_let_go(session);
}

void relay_close(struct relay *relay)
{
    relay->is_closed = true;
    if (relay->has_connection)
        connection_close(&relay->remote);
    free_if_done(relay);
}

/* The relay may be gone afterwards. */
static void fail(struct relay *relay, int code, const char *what, const char *reason)
{
    tfrd_error error;
    error_write(&error, code, "%s%s %s: %s", ADDRESS_TLS, relay->address, what, reason);
    if (code == TFRD_ERROR_ACCESS)
        error_append(&error, "\n  it must be a tfrd daemon whose key_file holds the same key as yours");
    session_send_error(relay->session, 0, &error);
}

static void pass_on(struct relay *relay, const void *frame, size_t size)
{
    struct connection *client = &relay->session->connection;
    writer_raw(&client->output, frame, size);
    client->output.largest = MAX(client->output.largest, size);
    connection_send(client);
    relay->session->has_spoken = true;
}

static bool take_slab(struct relay *relay, const struct message *message)
{
    struct session *session = relay->session;
    uint64_t count = message_number(message, "count", 0), size = message_number(message, "size", 0);
    if (count == 0 || count > MAX_SLOTS || size == 0 || size % OUTPUT_ALIGNMENT)
        return false;
    tfrd_error error;
    slab_unref(relay->slab);
    relay->slab = NULL;
    if (slab_new(&relay->slab, &session->server->engine.slabs, &session->budget, count, size, &error))
        session_send_error(session, 0, &error);
    else
        session_send_slab(session, relay->slab, message_number(message, "slab", 0));
    return true;
}

static void on_payload(struct connection *remote)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    const struct payload *payloads = (const struct payload *)relay->payloads.data;
    while (relay->next_payload < relay->payloads.size / sizeof *payloads) {
        struct payload payload = payloads[relay->next_payload++];
        if (payload.bytes) {
            connection_expect(remote, slab_slot(relay->slab, payload.slot), payload.bytes);
            server_start_heartbeat(relay->session->server);
            return;
        }
    }
    pass_on(relay, relay->held.data, relay->held.size);
}

static bool take_batches(struct relay *relay, const struct message *message)
{
    const msgpack_object *items = message_field(message, "items", MSGPACK_OBJECT_ARRAY);
    relay->held.size = relay->payloads.size = relay->next_payload = 0;
    if (!items || !relay->slab || items->via.array.size > relay->slab->slot_count)
        return false;
    for (uint32_t i = 0; i < items->via.array.size; i++) {
        msgpack_object item = items->via.array.ptr[i];
        uint64_t numbers[BATCH_NUMBERS];
        item.via.array.size = MIN(item.via.array.size, BATCH_NUMBERS);
        if (!object_numbers(&item, numbers, BATCH_NUMBERS) || numbers[BATCH_SLOT] >= relay->slab->slot_count ||
            numbers[BATCH_BYTES] > relay->slab->slot_bytes ||
            !buffer_append(&relay->payloads, &(struct payload){numbers[BATCH_SLOT], numbers[BATCH_BYTES]},
                           sizeof(struct payload)))
            return false;
    }
    if (!buffer_append(&relay->held, message->frame, message->frame_size))
        return false;
    on_payload(&relay->remote);
    return true;
}

static void on_message(struct connection *remote, const struct message *message)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    bool ok = true;
    if (message_is(message, "batches"))
        ok = take_batches(relay, message);
    else if (message_is(message, "slots"))
        ok = take_slab(relay, message);
    else
        pass_on(relay, message->frame, message->frame_size);
    if (message_is(message, "hello"))
        relay->is_greeted = true;
    if (!ok)
        fail(relay, TFRD_ERROR_DATA, "has broken the protocol", "its batches do not fit its slots");
}

static void on_lost(struct connection *remote, int code, const char *reason)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    snprintf(relay->reason, sizeof relay->reason, "%s", reason);
    if (code == TFRD_ERROR_ACCESS)
        fail(relay, code, "refused the key, or does not hold it", reason);
    else if (relay->is_greeted || code != TFRD_ERROR_UNAVAILABLE)
        fail(relay, code, "was lost", reason);
    else
        connection_close(remote); /* and then the next address is tried */
}

static void connect_next(struct relay *relay);

static void on_closed(struct connection *remote)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    relay->has_connection = false;
    if (relay->is_closed)
        free_if_done(relay);
    else
        connect_next(relay);
}

static bool connect_to(struct relay *relay, const struct addrinfo *address)
{
    static const struct connection_handlers handlers = {on_message, on_payload, on_lost, on_closed};
    struct session *session = relay->session;
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool ok = fd >= 0 && (connect(fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS);
    snprintf(relay->reason, sizeof relay->reason, "%s", strerror(errno));
    SSL *tls = ok ? tls_new(fd, &relay->key, false) : NULL;
    if (!tls && fd >= 0)
        close(fd);
    if (!tls || !connection_init(&relay->remote, &session->server->engine, fd, tls, &handlers))
        return false;
    transport_tune(fd, VANISHED_SECONDS);
    relay->remote.budget = &session->budget;
    relay->remote.message_limit = session->connection.message_limit;
    writer_raw(&relay->remote.output, relay->greeting.bytes.data, relay->greeting.bytes.size);
    relay->remote.output.largest = relay->greeting.largest;
    relay->connecting_since_ms = uv_now(&session->server->loop);
    server_start_heartbeat(session->server);
    return true;
}

static void connect_next(struct relay *relay)
{
    for (; relay->next_address && !relay->has_connection; relay->next_address = relay->next_address->ai_next)
        relay->has_connection = connect_to(relay, relay->next_address);
    if (!relay->has_connection)
        fail(relay, TFRD_ERROR_UNAVAILABLE, "cannot be reached", relay->reason);
}

static void run_lookup(struct job *job, void **local)
{
    (void)local;
    struct relay *relay = container_of(job, struct relay, lookup);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    relay->lookup_failure = getaddrinfo(relay->host, relay->port, &hints, &relay->addresses);
}

static void on_looked_up(struct job *job)
{
    struct relay *relay = container_of(job, struct relay, lookup);
    relay->is_looking_up = false;
    relay->next_address = relay->addresses;
    if (relay->is_closed)
        free_if_done(relay);
    else if (relay->lookup_failure)
        fail(relay, TFRD_ERROR_UNAVAILABLE, "cannot be found", gai_strerror(relay->lookup_failure));
    else
        connect_next(relay);
}

/* The open message goes on without what only this machine may know. */
static void write_greeting(struct writer *writer, const struct message *message)
{
    static const char *const kept_back[] = {"type", "folder", "remote", "key", "credentials", NULL};
    writer_begin(writer, "hello");
    writer_put_number(writer, "version", PROTOCOL_VERSION);
    writer_end(writer);
    writer_begin(writer, "open");
    writer_put_text(writer, "folder", "/");
    writer_put_fields(writer, message, kept_back);
    writer_end(writer);
}

int relay_open(struct session *session, const struct message *message, tfrd_error *error)
{
    const msgpack_object *key = message_field(message, "key", MSGPACK_OBJECT_BIN);
    struct relay *relay = session->relay = malloc(sizeof *relay);
    if (!relay)
        return error_memory(error);
    *relay = (struct relay){session, {.run = run_lookup, .done = on_looked_up}};
    session->holds++;
    writer_init(&relay->greeting);
    write_greeting(&relay->greeting, message);
    message_text(message, "remote", relay->address, sizeof relay->address);
    if (!address_split(relay->address, relay->host, relay->port))
        return error_set(error, TFRD_ERROR_USAGE, "address must be tls://HOST:PORT, not tls://%s", relay->address);
    struct bytes text = key ? (struct bytes){(const uint8_t *)key->via.bin.ptr, key->via.bin.size} : (struct bytes){0};
    int code = relay->greeting.failed ? error_memory(error) : key_parse(&relay->key, text, "key_file", error);
    if (code)
        return code;
    relay->is_looking_up = true;
    workers_submit(&session->server->engine.workers, WORK_SCAN, &relay->lookup);
    return TFRD_OK;
}

void relay_forward(struct relay *relay, const struct message *message)
{
    if (relay->is_greeted) {
        writer_raw(&relay->remote.output, message->frame, message->frame_size);
        connection_send(&relay->remote);
    }
}

bool relay_beat(struct relay *relay)
{
    struct session *session = relay->session;
    if (!relay->has_connection || relay->remote.is_closed)
        return false;
    if (!relay->is_greeted && uv_now(&session->server->loop) - relay->connecting_since_ms > CONNECT_MS)
        on_lost(&relay->remote, TFRD_ERROR_UNAVAILABLE, "it does not answer");
    /* A large batch on a slow link is life too. */
    if (relay->remote.payload_left && relay->remote.received != relay->received_at_beat && !session->has_spoken)
        session_send_progress(session, 0, 0);
    relay->received_at_beat = relay->remote.received;
    session->has_spoken = false;
    return !relay->is_greeted || relay->remote.payload_left;
}
