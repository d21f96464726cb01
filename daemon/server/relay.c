#include "server/relay.h"

#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"
#include "stream/stall.h"

#define CONNECT_MS 5000 /* for each of the host's addresses, with the handshake */
#define VANISHED_SECONDS 20
#define PROGRESS_MS 100

/* `remote` is open in the two middle states. The lookup, and each connection, holds a reference to the session. */
enum relay_state { RELAY_LOOKING_UP, RELAY_CONNECTING, RELAY_CONNECTED, RELAY_CLOSED };

struct relay {
    struct producer producer;
    struct session *session;
    struct engine *engine;
    enum relay_state state;

    char address[300], host[256], port[8];
    struct key key;
    struct job lookup;
    int lookup_failure;
    struct addrinfo *addresses, *next_address;
    char reason[128];       /* why the last address failed */
    struct writer greeting; /* what is sent on connecting */

    struct connection remote;
    uint64_t connecting_since_ms, progress_ms;
    struct slab *slab; /* changes only between the remote connection's turns, or while it is paused */

    /* The remote daemon chooses the slots, and the connection is paused until this one has the memory for them. */
    struct account account;
    struct deferred request_slab;
    struct need need;
    uint64_t slab_number;
};

/* Ends the session. */
static void fail(struct relay *relay, int code, const char *what, const char *reason)
{
    tfrd_error error;
    error_write(&error, code, "%s%s %s: %s", ADDRESS_TLS, relay->address, what, reason);
    if (code == TFRD_ERROR_ACCESS)
        error_append(&error, "\n  it must be a tfrd daemon whose key_file holds the same key as yours");
    session_send_error(relay->session, 0, &error);
}

/* ---- From the remote daemon ---- */

static void request_slab(struct deferred *deferred)
{
    struct relay *relay = container_of(deferred, struct relay, request_slab);
    const struct need *need = &relay->need;
    if (!relay->remote.is_paused)
        return;
    tfrd_error error;
    int code = account_promise(&relay->account, need, false, &error);
    if (!code && !account_need(&relay->account, need_slot_bytes(need), LACK_SLOTS))
        code = TFRD_AGAIN;
    if (!code)
        code = slab_new(&relay->slab, &relay->account, need->slot_count, need->slot_bytes, false, &error);
    account_note_rest(&relay->account);
    account_settle(&relay->account);
    if (code == TFRD_AGAIN) {
        sessions_start_heartbeat(relay->session->sessions);
    } else if (code) {
        session_send_error(relay->session, 0, &error);
    } else {
        relay->account.slot_bytes = slab_bytes(relay->slab);
        session_send_slab(relay->session, relay->slab, relay->slab_number);
        relay->remote.is_paused = false;
        connection_send(&relay->remote);
    }
}

static void on_turn(struct account *account)
{
    struct relay *relay = container_of(account, struct relay, account);
    workers_defer(&relay->engine->workers, &relay->request_slab);
}

static void take_slab(struct relay *relay, const struct message *message)
{
    uint64_t count = message_number(message, "count", 0);
    uint64_t size = message_number(message, "size", 0);
    if (count == 0 || count > MAX_SLOTS || size == 0 || size % OUTPUT_ALIGNMENT) {
        fail(relay, TFRD_ERROR_DATA, "has broken the protocol", "its slots have no usable size");
        return;
    }
    slab_unref(relay->slab);
    relay->slab = NULL;
    relay->account.slot_bytes = 0;
    relay->need = (struct need){count, size};
    relay->slab_number = message_number(message, "slab", 0);
    relay->remote.is_paused = true;
    on_turn(&relay->account);
}

/* Whether a "batches" message fits the slab. Lists where its bytes go. */
static bool place_batches(const struct slab *slab, const struct message *message, struct buffer *payloads)
{
    const msgpack_object *items = message_field(message, "items", MSGPACK_OBJECT_ARRAY);
    if (!items || !slab || items->via.array.size > slab->slot_count)
        return false;
    for (uint32_t i = 0; i < items->via.array.size; i++) {
        uint64_t numbers[BATCH_NUMBERS];
        if (!object_first_numbers(&items->via.array.ptr[i], numbers, BATCH_NUMBERS) ||
            numbers[BATCH_SLOT] >= slab->slot_count || numbers[BATCH_BYTES] > slab->slot_bytes)
            return false;
        struct payload payload = {slab_slot(slab, numbers[BATCH_SLOT]), numbers[BATCH_BYTES]};
        if (!buffer_append(payloads, &payload, sizeof payload))
            return false;
    }
    return true;
}

/* On a worker. New slots must be made before the batches that lie in them are read. */
static enum payload_verdict find_payloads(void *context, const struct message *message, struct buffer *payloads)
{
    const struct relay *relay = container_of(context, struct relay, remote);
    if (message_is(message, "slots"))
        return PAYLOADS_PAUSE;
    if (message_is(message, "batches") && !place_batches(relay->slab, message, payloads))
        return PAYLOADS_REFUSED;
    return PAYLOADS_FOUND;
}

static void on_message(struct connection *remote, const struct message *message)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    if (message_is(message, "hello"))
        relay->state = RELAY_CONNECTED;
    if (message_is(message, "slots"))
        take_slab(relay, message);
    else
        connection_send_frames(&relay->session->connection, message->frame, message->frame_size);
}

/* A large batch on a slow link is life too. */
static void on_partial(struct connection *remote)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    if (session_now_ms(relay->session) - relay->progress_ms < PROGRESS_MS)
        return;
    relay->progress_ms = session_now_ms(relay->session);
    session_send_progress(relay->session, 0, 0);
}

static void on_lost(struct connection *remote, int code, const char *reason)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    snprintf(relay->reason, sizeof relay->reason, "%s", reason);
    if (code == TFRD_ERROR_ACCESS)
        fail(relay, code, "refused the key, or does not hold it", reason);
    else if (code == TFRD_ERROR_DATA)
        fail(relay, code, "has broken the protocol", reason);
    else if (relay->state == RELAY_CONNECTED || code != TFRD_ERROR_UNAVAILABLE)
        fail(relay, code, "was lost", reason);
    else
        connection_close(remote); /* and then the next address is tried */
}

/* ---- Connecting ---- */

static void connect_next(struct relay *relay);

static void on_closed(struct connection *remote)
{
    struct relay *relay = container_of(remote, struct relay, remote);
    if (relay->state != RELAY_CLOSED)
        connect_next(relay);
    session_unref(relay->session);
}

/* Returns a socket that is connecting, or -1 with errno set. */
static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS)
        return fd;
    int number = errno;
    close(fd);
    errno = number;
    return -1;
}

static bool connect_to(struct relay *relay, const struct addrinfo *address)
{
    static const struct connection_handlers handlers = {on_message, on_lost, on_closed, find_payloads, on_partial};
    struct session *session = relay->session;
    int fd = open_socket(address);
    snprintf(relay->reason, sizeof relay->reason, "%s", strerror(fd < 0 ? errno : ENOMEM));
    if (fd < 0)
        return false;
    transport_tune(fd, VANISHED_SECONDS);
    SSL *tls = tls_new(fd, &relay->key, false);
    if (!tls) {
        close(fd);
        return false;
    }
    if (!connection_init(&relay->remote, &session->sessions->network, fd, tls, &handlers))
        return false;

    session_ref(session);
    relay->state = RELAY_CONNECTING;
    relay->connecting_since_ms = session_now_ms(session);
    relay->remote.budget = &session->budget;
    relay->remote.message_limit = session->connection.message_limit;
    connection_send_frames(&relay->remote, relay->greeting.bytes.data, relay->greeting.bytes.size);
    sessions_start_heartbeat(session->sessions);
    return true;
}

static void connect_next(struct relay *relay)
{
    relay->state = RELAY_LOOKING_UP;
    while (relay->next_address) {
        const struct addrinfo *address = relay->next_address;
        relay->next_address = address->ai_next;
        if (connect_to(relay, address))
            return;
    }
    fail(relay, TFRD_ERROR_UNAVAILABLE, "cannot be reached", relay->reason);
}

static void run_lookup(struct job *job)
{
    struct relay *relay = container_of(job, struct relay, lookup);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    relay->lookup_failure = getaddrinfo(relay->host, relay->port, &hints, &relay->addresses);
}

static void on_looked_up(struct job *job)
{
    struct relay *relay = container_of(job, struct relay, lookup);
    relay->next_address = relay->addresses;
    if (relay->state != RELAY_CLOSED && relay->lookup_failure)
        fail(relay, TFRD_ERROR_UNAVAILABLE, "cannot be found", gai_strerror(relay->lookup_failure));
    else if (relay->state != RELAY_CLOSED)
        connect_next(relay);
    session_unref(relay->session);
}

/* ---- As a producer ---- */

/* The remote daemon judges each message. */
static int relay_handle(struct producer *producer, const struct message *message, tfrd_error *error)
{
    struct relay *relay = container_of(producer, struct relay, producer);
    if (relay->state != RELAY_CONNECTED || message_is(message, "open"))
        return message_refuse(message, error);
    connection_send_frames(&relay->remote, message->frame, message->frame_size);
    return TFRD_OK;
}

static bool relay_beat(struct producer *producer)
{
    struct relay *relay = container_of(producer, struct relay, producer);
    if (relay->state == RELAY_CONNECTED && relay->remote.is_paused) {
        session_send_progress(relay->session, 0, 0);
        on_turn(&relay->account);
        return true;
    }
    if (relay->state != RELAY_CONNECTING || !connection_is_open(&relay->remote))
        return false;
    if (session_now_ms(relay->session) - relay->connecting_since_ms > CONNECT_MS)
        on_lost(&relay->remote, TFRD_ERROR_UNAVAILABLE, "it does not answer");
    return true;
}

static void relay_describe(const struct producer *producer, struct producer_status *status)
{
    const struct relay *relay = container_of(producer, struct relay, producer);
    status->state = "relaying";
    stall_describe(&relay->account, status->waits_for, sizeof status->waits_for);
}

static bool relay_reads(const struct producer *producer, const struct dataset *dataset)
{
    (void)producer;
    (void)dataset;
    return false;
}

static void relay_close(struct producer *producer)
{
    struct relay *relay = container_of(producer, struct relay, producer);
    if (relay->state == RELAY_CONNECTING || relay->state == RELAY_CONNECTED)
        connection_close(&relay->remote);
    if (relay->state != RELAY_CLOSED) {
        list_remove(&relay->request_slab.link);
        relay->account.slot_bytes = 0;
        account_deinit(&relay->account);
    }
    relay->state = RELAY_CLOSED;
}

static void relay_free(struct producer *producer)
{
    struct relay *relay = container_of(producer, struct relay, producer);
    assert(relay->state == RELAY_CLOSED);
    if (relay->addresses)
        freeaddrinfo(relay->addresses);
    slab_unref(relay->slab);
    writer_deinit(&relay->greeting);
    OPENSSL_cleanse(&relay->key, sizeof relay->key);
    free(relay);
}

static const struct producer_type relay_type = {.handle = relay_handle,
                                                .beat = relay_beat,
                                                .describe = relay_describe,
                                                .reads = relay_reads,
                                                .close = relay_close,
                                                .free = relay_free};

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

static int read_key(struct relay *relay, const struct message *message, tfrd_error *error)
{
    const msgpack_object *key = message_field(message, "key", MSGPACK_OBJECT_BIN);
    struct bytes text = {0};
    if (key)
        text = (struct bytes){(const uint8_t *)key->via.bin.ptr, key->via.bin.size};
    return key_parse(&relay->key, text, "key_file", error);
}

int relay_open(struct session *session, struct engine *engine, const struct message *message, tfrd_error *error)
{
    if (!session_is_owner(session))
        return error_set(error, TFRD_ERROR_ACCESS, "only a user's own daemon fetches from remote ones");
    struct relay *relay = malloc(sizeof *relay);
    if (!relay)
        return error_memory(error);
    *relay = (struct relay){.producer = {&relay_type},
                            .session = session,
                            .engine = engine,
                            .state = RELAY_LOOKING_UP,
                            .lookup = {.run = run_lookup, .done = on_looked_up}};
    session->producer = &relay->producer;
    account_init(&relay->account, &engine->accounts, &session->budget, false, on_turn);
    deferred_init(&relay->request_slab, request_slab);

    writer_init(&relay->greeting);
    write_greeting(&relay->greeting, message);
    if (relay->greeting.failed)
        return error_memory(error);
    message_text(message, "remote", relay->address, sizeof relay->address);
    if (!address_split(relay->address, relay->host, relay->port))
        return error_set(error, TFRD_ERROR_USAGE, "address must be tls://HOST:PORT, not tls://%s", relay->address);
    if (read_key(relay, message, error))
        return error->code;
    session_ref(session);
    workers_submit(&engine->workers, WORK_OPEN, &relay->lookup);
    return TFRD_OK;
}
