#include "server/session.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "storage/path.h"

#define HEARTBEAT_MS 100
#define MAX_STRANGERS 128
#define STRANGER_MS 5000
#define VANISHED_SECONDS 120
#define REPORT_SPAN_MS 3000

/* ---- Lifetime ---- */

void session_ref(struct session *session)
{
    session->references++;
}

void session_unref(struct session *session)
{
    assert(session->references > 0);
    session->references--;
    if (session->references)
        return;
    assert(session->state == SESSION_CLOSED);
    struct sessions *sessions = session->sessions;
    if (session->producer)
        session->producer->type->free(session->producer);
    budget_deinit(&session->budget);
    if (session->user)
        user_leave(session->user);
    peer_deinit(&session->peer);
    free(session->options);
    free(session);
    sessions->count--;
    sessions->handlers->on_count_change(sessions);
}

/* The session lasts at least until its connection has gone, which is never before the loop's next round. */
static void close_session(struct session *session)
{
    if (session->state == SESSION_CLOSED)
        return;
    session->state = SESSION_CLOSED;
    list_remove(&session->link);
    connection_close(&session->connection);
    if (session->producer)
        session->producer->type->close(session->producer);
}

bool session_is_owner(const struct session *session)
{
    return users_are_private(&session->sessions->users) && session->peer.user == geteuid();
}

/* ---- To the client ---- */

struct writer *session_begin_message(struct session *session, const char *type)
{
    writer_begin(&session->connection.output, type);
    return &session->connection.output;
}

void session_end_message(struct session *session)
{
    writer_end(&session->connection.output);
    connection_send(&session->connection);
    session->has_spoken = true;
}

void session_end_message_with(struct session *session, const char *key, struct bytes bytes, void *owner,
                              void (*release)(void *owner))
{
    writer_end_with_bytes(&session->connection.output, key, bytes.size);
    connection_send(&session->connection);
    session->has_spoken = true;
    connection_attach_payload(&session->connection, bytes, owner, release);
}

static void log_failure(const struct session *session, const tfrd_error *error)
{
    const struct peer *peer = &session->peer;
    bool concerns_operator = error->code == TFRD_ERROR_DATA || error->code == TFRD_ERROR_LIMIT;
    log_write(concerns_operator ? LOG_PRIORITY_WARNING : LOG_PRIORITY_INFO,
              "client %" PRIu64 " (user %d, pid %d%s%s): %.*s", session->number, (int)peer->user, peer->pid,
              peer->address[0] ? ", at " : "", peer->address, (int)strcspn(error->message, "\n"), error->message);
}

void session_send_error(struct session *session, uint64_t run, const tfrd_error *error)
{
    log_failure(session, error);
    struct writer *output = session_begin_message(session, "error");
    writer_put_error(output, error);
    writer_put_number(output, "run", run);
    session_end_message(session);
    if (run == 0)
        close_session(session);
}

void session_cut(struct session *session, const char *reason)
{
    tfrd_error error;
    error_write(&error, TFRD_ERROR_LIMIT, "is cut off until it connects again: %s", reason);
    log_failure(session, &error);
    close_session(session);
}

void session_send_warning(struct session *session, const char *text)
{
    writer_put_text(session_begin_message(session, "warning"), "message", text);
    session_end_message(session);
}

void session_send_slab(struct session *session, struct slab *slab, uint64_t number)
{
    if (session_is_remote(session))
        close(slab->fd);
    else
        connection_attach_fd(&session->connection, slab->fd);
    slab->fd = -1;
    struct writer *output = session_begin_message(session, "slots");
    writer_put_number(output, "slab", number);
    writer_put_number(output, "count", slab->slot_count);
    writer_put_number(output, "size", slab->slot_bytes);
    if (slab->has_claims)
        writer_put_number(output, "claims", 1);
    session_end_message(session);
}

void session_send_progress(struct session *session, uint64_t done, uint64_t total)
{
    if (connection_is_sending(&session->connection))
        return;
    struct writer *output = session_begin_message(session, "progress");
    writer_put_number(output, "done", done);
    writer_put_number(output, "total", total);
    session_end_message(session);
}

/* ---- From the client ---- */

static int admit(struct session *session, tfrd_error *error)
{
    const struct config *config = session->sessions->config;
    assert(session->state == SESSION_STRANGER);
    int code = users_admit(&session->sessions->users, &session->peer, &session->user, error);
    if (code)
        return code;
    budget_init(&session->budget, &session->user->budget, config->client_memory ? config->client_memory : UINT64_MAX);
    session->connection.budget = &session->budget;
    session->connection.message_limit = config->max_message_size;
    session->state = SESSION_ADMITTED;
    return TFRD_OK;
}

static int greet(struct session *session, const struct message *message, tfrd_error *error)
{
    uint64_t version = message_number(message, "version", 0);
    if (!message_is(message, "hello"))
        return error_set(error, TFRD_ERROR_USAGE, "the first message must be hello");
    if (version != PROTOCOL_VERSION)
        return error_set(error, TFRD_ERROR_UNAVAILABLE,
                         "the daemon, tfrd %s, speaks protocol %d and the client %" PRIu64 "\n  upgrade the older",
                         TFRD_BUILD_VERSION, PROTOCOL_VERSION, version);
    if (session->state == SESSION_STRANGER && admit(session, error))
        return error->code;

    session->state = SESSION_GREETED;
    struct writer *output = session_begin_message(session, "hello");
    writer_put_number(output, "version", PROTOCOL_VERSION);
    writer_put_text(output, "build", TFRD_BUILD_VERSION);
    writer_put_abilities(output, "abilities", ALL_ABILITIES);
    session_end_message(session);
    return TFRD_OK;
}

static void name_source(struct session *session, const struct message *message)
{
    const msgpack_object *entries = message_field(message, "source", MSGPACK_OBJECT_ARRAY);
    uint32_t count = entries ? entries->via.array.size : 0;
    char *first = count ? object_strdup(entries->via.array.ptr) : NULL;
    if (first)
        path_hide_secrets(first);
    const char *name = first && first[0] ? first : "?";
    if (count > 1)
        snprintf(session->source, sizeof session->source, "%.220s and %u more", name, count - 1);
    else
        snprintf(session->source, sizeof session->source, "%.250s", name);
    free(first);
}

int session_begin_open(struct session *session, const struct message *message, tfrd_error *error)
{
    assert(!session->options);
    name_source(session, message);
    session->earlier.at_ms = session_now_ms(session);
    session->recent = session->earlier;
    session->options = malloc(sizeof *session->options);
    if (!session->options)
        return error_memory(error);
    options_init(session->options);
    if (message_check_needs(message, ALL_ABILITIES, error))
        return error->code;
    return message_options(message, session->options, error);
}

static void note_report(struct session *session, const struct message *message)
{
    session->epoch = message_number(message, "epoch", session->epoch);
    session->position = message_number(message, "position", session->position);
    session->latest = (struct report){.at_ms = session_now_ms(session),
                                      .records = message_number(message, "records", session->latest.records),
                                      .waited_us = message_number(message, "waited", session->latest.waited_us)};
    if (session->latest.at_ms - session->recent.at_ms >= REPORT_SPAN_MS) {
        session->earlier = session->recent;
        session->recent = session->latest;
    }
}

static int note_start(struct session *session, const struct message *message, tfrd_error *error)
{
    note_report(session, message);
    if (session->run == 0) {
        session->earlier = session->latest;
        session->recent = session->latest;
    }
    session->run = message_number(message, "run", 0);
    return message_options(message, session->options, error);
}

static int dispatch(struct session *session, const struct message *message, tfrd_error *error)
{
    if (session->state != SESSION_GREETED)
        return greet(session, message, error);
    if (!session->producer || message_is(message, "status") || message_is(message, "stop"))
        return session->sessions->handlers->on_request(session, message, error);
    if (message_is(message, "release"))
        note_report(session, message);
    else if (message_is(message, "start") && note_start(session, message, error))
        return error->code;
    return session->producer->type->handle(session->producer, message, error);
}

static void on_message(struct connection *connection, const struct message *message)
{
    struct session *session = container_of(connection, struct session, connection);
    tfrd_error error;
    if (dispatch(session, message, &error))
        session_send_error(session, 0, &error);
    else if (session->producer)
        sessions_start_heartbeat(session->sessions);
}

static void on_lost(struct connection *connection, int code, const char *reason)
{
    struct session *session = container_of(connection, struct session, connection);
    tfrd_error error;
    if (code == TFRD_ERROR_ACCESS)
        log_warning("refused %s, which does not hold the key: %s", session->peer.address, reason);
    if (code == TFRD_ERROR_ACCESS || code == TFRD_ERROR_UNAVAILABLE) {
        close_session(session);
        return;
    }
    error_write(&error, code, "the daemon has dropped this client: %s", reason);
    session_send_error(session, 0, &error);
}

static void on_closed(struct connection *connection)
{
    session_unref(container_of(connection, struct session, connection));
}

/* ---- All sessions ---- */

/* Says whether it needs another. */
static bool beat(struct session *session)
{
    if (session->state == SESSION_STRANGER) {
        if (session_now_ms(session) - session->started_ms < STRANGER_MS)
            return true;
        close_session(session);
        return false;
    }
    bool needs_another = session->producer && session->producer->type->beat(session->producer);
    session->has_spoken = false;
    return needs_another;
}

static void on_heartbeat(uv_timer_t *timer)
{
    struct sessions *sessions = container_of(timer, struct sessions, heartbeat);
    bool is_needed = false;
    list_for_each (session, &sessions->open, struct session, link)
        is_needed |= beat(session);
    if (!is_needed)
        uv_timer_stop(timer);
}

void sessions_start_heartbeat(struct sessions *sessions)
{
    if (!uv_is_active((uv_handle_t *)&sessions->heartbeat))
        uv_timer_start(&sessions->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
}

/* The oldest goes, so that idle strangers cannot keep out one who has the key. Says whether all could stay. */
static bool limit_strangers(struct sessions *sessions)
{
    struct session *oldest = NULL;
    size_t count = 0;
    list_for_each (session, &sessions->open, struct session, link) {
        if (session->state != SESSION_STRANGER)
            continue;
        if (!oldest)
            oldest = session;
        count++;
    }
    if (count <= CLAMP(sessions->users.descriptor_room / 2, 1, MAX_STRANGERS))
        return true;
    close_session(oldest);
    return false;
}

/* Takes the socket, also on failure. */
static bool connect_session(struct session *session, int fd, bool is_remote)
{
    static const struct connection_handlers handlers = {on_message, on_lost, on_closed};
    const struct config *config = session->sessions->config;
    SSL *tls = is_remote && config->listen ? tls_new(fd, &config->key, true) : NULL;
    if ((is_remote && !tls) || !peer_init(&session->peer, fd, is_remote)) {
        SSL_free(tls);
        close(fd);
        return false;
    }
    if (is_remote)
        transport_tune(fd, VANISHED_SECONDS);
    return connection_init(&session->connection, &session->sessions->network, fd, tls, &handlers);
}

bool sessions_accept(struct sessions *sessions, int fd, bool is_remote)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        close(fd);
        return true;
    }
    *session = (struct session){.sessions = sessions, .references = 1, .state = SESSION_STRANGER};
    if (!connect_session(session, fd, is_remote)) {
        peer_deinit(&session->peer);
        free(session);
        return true;
    }
    session->number = ++sessions->count_ever;
    session->started_ms = session_now_ms(session);
    list_append(&sessions->open, &session->link);
    sessions->count++;
    sessions->handlers->on_count_change(sessions);
    if (is_remote) {
        sessions_start_heartbeat(sessions);
        return limit_strangers(sessions);
    }

    /* The kernel has said who it is. */
    tfrd_error error;
    if (admit(session, &error) == TFRD_OK)
        return true;
    session_send_error(session, 0, &error);
    return false;
}

int sessions_init(struct sessions *sessions, const struct session_handlers *handlers, struct memory *memory,
                  const struct config *config, bool is_users_own, tfrd_error *error)
{
    *sessions = (struct sessions){.handlers = handlers, .config = config};
    int failure = network_init(&sessions->network, memory, (unsigned)config->threads);
    if (failure)
        return error_system(error, failure, "cannot start the workers");
    users_init(&sessions->users, &memory->budget, config, is_users_own);
    list_init(&sessions->open);
    uv_timer_init(memory->workers->loop, &sessions->heartbeat);
    return TFRD_OK;
}

void sessions_close_all(struct sessions *sessions)
{
    list_for_each (session, &sessions->open, struct session, link)
        close_session(session);
}

void sessions_deinit(struct sessions *sessions)
{
    assert(sessions->count == 0);
    network_deinit(&sessions->network);
    uv_close((uv_handle_t *)&sessions->heartbeat, NULL);
}
