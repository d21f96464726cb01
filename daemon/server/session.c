#include "server/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "server/feed.h"
#include "server/relay.h"
#include "server/status.h"

#define MAX_STRANGERS 128 /* remote peers that have not shown the key */
#define STRANGER_MS 5000
#define VANISHED_SECONDS 120
#define STALL_MS 120000 /* work that shows no progress for this long no longer counts as life */
#define REPORT_SPAN_MS 3000

static uint64_t now_ms(const struct session *session)
{
    return uv_now(&session->server->loop);
}

void session_end_message(struct session *session)
{
    writer_end(&session->connection.output);
    connection_send(&session->connection);
    session->has_spoken = true;
}

void session_send_error(struct session *session, uint64_t run, const tfrd_error *error)
{
    struct writer *output = &session->connection.output;
    log_write(error->code == TFRD_ERROR_DATA || error->code == TFRD_ERROR_LIMIT ? LOG_PRIORITY_WARNING
                                                                                : LOG_PRIORITY_INFO,
              "client %" PRIu64 " (user %d, pid %d%s%s): %.*s", session->number, (int)session->peer.user,
              session->peer.pid, session->peer.address[0] ? ", at " : "", session->peer.address,
              (int)strcspn(error->message, "\n"), error->message);
    writer_begin(output, "error");
    writer_put_error(output, error);
    writer_put_number(output, "run", run);
    session_end_message(session);
    if (run == 0)
        session_close(session);
}

#define refuse(session, code, ...)                                                                                     \
    do {                                                                                                               \
        tfrd_error refusal;                                                                                            \
        error_write(&refusal, code, __VA_ARGS__);                                                                      \
        session_send_error(session, 0, &refusal);                                                                      \
    } while (0)

void session_send_slab(struct session *session, struct slab *slab, uint64_t number)
{
    struct writer *output = &session->connection.output;
    if (session->peer.user == REMOTE_USER)
        close(slab->fd);
    else
        connection_attach_fd(&session->connection, slab->fd);
    slab->fd = -1;
    writer_begin(output, "slots");
    writer_put_number(output, "slab", number);
    writer_put_number(output, "count", slab->slot_count);
    writer_put_number(output, "size", slab->slot_bytes);
    session_end_message(session);
}

void session_send_progress(struct session *session, uint64_t done, uint64_t total)
{
    struct writer *output = &session->connection.output;
    if (connection_is_sending(&session->connection))
        return;
    writer_begin(output, "progress");
    writer_put_number(output, "done", done);
    writer_put_number(output, "total", total);
    session_end_message(session);
}

static struct user *find_user(struct server *server, uid_t id)
{
    list_for_each (user, &server->users, struct user, link) {
        if (user->id == id)
            return user;
    }
    struct user *user = malloc(sizeof *user);
    if (user) {
        *user = (struct user){.id = id};
        budget_init(&user->budget, &server->engine.memory.budget, 0);
        list_append(&server->users, &user->link);
    }
    return user;
}

/* On a shared daemon, one user gets at most half of the connections, and half of the memory for slots. */
static bool admit(struct session *session)
{
    struct server *server = session->server;
    const struct config *config = &server->config;
    bool is_private = server_is_private(server);
    if (server->settings.is_users_own && session->peer.user != geteuid()) {
        refuse(session, TFRD_ERROR_ACCESS,
               "this daemon serves only the user who started it\n  leave the address out to use your own");
        return false;
    }
    struct user *user = session->user = find_user(server, session->peer.user);
    if (!user) {
        session_close(session);
        return false;
    }
    uint64_t most = config->user_clients ? config->user_clients
                    : is_private         ? config->max_clients
                                         : divide_up(config->max_clients, 2);
    bool is_full = server->session_count > config->max_clients + (peer_is_administrator(&session->peer) && !is_private);
    if (++user->sessions > most || is_full) {
        refuse(session, TFRD_ERROR_LIMIT,
               "the daemon has all the clients that %s allows\n  close some loaders, or raise it in the configuration",
               is_full ? "max_clients" : "user_clients");
        return false;
    }
    user->budget.limit = config->user_memory ? config->user_memory : is_private ? UINT64_MAX : config->memory / 2;
    budget_init(&session->budget, &user->budget, config->client_memory ? config->client_memory : UINT64_MAX);
    session->connection.budget = &session->budget;
    session->connection.message_limit = config->max_message_size;
    return true;
}

static void greet(struct session *session, const struct message *message)
{
    struct writer *output = &session->connection.output;
    if (!message_is(message, "hello")) {
        refuse(session, TFRD_ERROR_USAGE, "the first message must be hello");
    } else if (message_number(message, "version", 0) != PROTOCOL_VERSION) {
        refuse(session, TFRD_ERROR_UNAVAILABLE,
               "the daemon, tfrd %s, speaks protocol %d and the client %" PRIu64 "\n  upgrade the older",
               TFRD_BUILD_VERSION, PROTOCOL_VERSION, message_number(message, "version", 0));
    } else if (session->user || admit(session)) {
        session->is_greeted = true;
        writer_begin(output, "hello");
        writer_put_number(output, "version", PROTOCOL_VERSION);
        writer_put_text(output, "build", TFRD_BUILD_VERSION);
        writer_put_abilities(output, "abilities", ALL_ABILITIES);
        session_end_message(session);
    }
}

static void name_source(struct session *session, const struct message *message)
{
    const msgpack_object *source = message_field(message, "source", MSGPACK_OBJECT_ARRAY);
    char *first = source && source->via.array.size ? object_strdup(source->via.array.ptr) : NULL;
    snprintf(session->source, sizeof session->source,
             first && source->via.array.size > 1 ? "%.220s and %u more" : "%.250s", first && *first ? first : "?",
             first ? source->via.array.size - 1 : 0);
    free(first);
}

static int open_source(struct session *session, const struct message *message, tfrd_error *error)
{
    name_source(session, message);
    if (!(session->options = malloc(sizeof *session->options)))
        return error_memory(error);
    options_init(session->options);
    int code = message_check_needs(message, ALL_ABILITIES, error);
    if (!code)
        code = message_options(message, session->options, error);
    if (code)
        return code;
    session->progress_ms = session->reports[0].at_ms = session->reports[1].at_ms = now_ms(session);
    bool is_owner = server_is_private(session->server) && session->peer.user == geteuid();
    if (!message_field(message, "remote", MSGPACK_OBJECT_STR))
        return feed_open(session, message, is_owner, error);
    if (!is_owner)
        return error_set(error, TFRD_ERROR_ACCESS, "only a user's own daemon fetches from remote ones");
    return relay_open(session, message, error);
}

static void note_report(struct session *session, const struct message *message)
{
    struct report *reports = session->reports;
    session->epoch = message_number(message, "epoch", session->epoch);
    session->position = message_number(message, "position", session->position);
    reports[2] = (struct report){now_ms(session), message_number(message, "records", reports[2].records),
                                 message_number(message, "waited", reports[2].waited_us)};
    if (message_is(message, "start") && !session->run)
        reports[0] = reports[1] = reports[2];
    if (reports[2].at_ms - reports[1].at_ms >= REPORT_SPAN_MS) {
        reports[0] = reports[1];
        reports[1] = reports[2];
    }
    session->run = message_is(message, "start") ? message_number(message, "run", 0) : session->run;
}

static int dispatch(struct session *session, const struct message *message, tfrd_error *error)
{
    if ((message_is(message, "release") || message_is(message, "start")) && (session->stream || session->relay)) {
        note_report(session, message);
        int code = message_is(message, "start") ? message_options(message, session->options, error) : TFRD_OK;
        if (!code && session->relay)
            relay_forward(session->relay, message);
        return code || session->relay ? code : feed_steer(session, message, error);
    }
    if (message_is(message, "open") && !session->source[0])
        return open_source(session, message, error);
    if (message_is(message, "status") && session->peer.user != REMOTE_USER)
        return status_send(session, error);
    if (!message_is(message, "stop")) {
        char type[32];
        message_text(message, "type", type, sizeof type);
        return error_set(error, TFRD_ERROR_USAGE, "a message of type \"%s\" is unknown or out of turn", type);
    }
    if (!peer_is_administrator(&session->peer))
        return error_set(error, TFRD_ERROR_ACCESS, "only the daemon's own user and root may stop it");
    writer_begin(&session->connection.output, "stopping");
    session_end_message(session);
    server_stop(session->server);
    return TFRD_OK;
}

static void on_message(struct connection *connection, const struct message *message)
{
    struct session *session = container_of(connection, struct session, connection);
    tfrd_error error;
    if (!session->is_greeted)
        greet(session, message);
    else if (dispatch(session, message, &error))
        session_send_error(session, 0, &error);
    else
        server_start_heartbeat(session->server);
}

static void on_lost(struct connection *connection, int code, const char *reason)
{
    struct session *session = container_of(connection, struct session, connection);
    if (code == TFRD_ERROR_ACCESS)
        log_warning("refused %s, which does not hold the key: %s", session->peer.address, reason);
    if (code == TFRD_ERROR_ACCESS || code == TFRD_ERROR_UNAVAILABLE)
        session_close(session);
    else
        refuse(session, code, "the daemon has dropped this client: %s", reason);
}

void session_let_go(struct session *session)
{
    if (--session->holds)
        return;
    struct server *server = session->server;
    charge_refund(&session->request_charge);
    budget_deinit(&session->budget);
    if (session->user && --session->user->sessions == 0) {
        budget_deinit(&session->user->budget);
        list_remove(&session->user->link);
        free(session->user);
    }
    peer_deinit(&session->peer);
    free(session->options);
    free(session);
    server->session_count--;
    server_note_sessions(server);
}

static void on_closed(struct connection *connection)
{
    session_let_go(container_of(connection, struct session, connection));
}

void session_close(struct session *session)
{
    if (session->connection.is_closed)
        return;
    list_remove(&session->link);
    connection_close(&session->connection);
    if (session->opening)
        open_cancel(session->opening);
    if (session->stream)
        stream_close(session->stream);
    if (session->relay)
        relay_close(session->relay);
    session->opening = NULL;
}

/* The oldest goes, so that idle strangers cannot keep out one who has the key. */
static void limit_strangers(struct server *server)
{
    struct session *oldest = NULL;
    size_t count = 0;
    list_for_each (session, &server->sessions, struct session, link) {
        if (!session->user && count++ == 0)
            oldest = session;
    }
    if (count > MAX_STRANGERS)
        session_close(oldest);
}

void session_start(struct server *server, int fd, bool is_remote)
{
    static const struct connection_handlers handlers = {on_message, NULL, on_lost, on_closed};
    struct session *session = calloc(1, sizeof *session);
    SSL *tls = is_remote && server->config.listen ? tls_new(fd, &server->config.key, true) : NULL;
    bool ok = session && peer_init(&session->peer, fd, is_remote) && (tls || !is_remote);
    if (!ok) {
        SSL_free(tls);
        close(fd);
    }
    if (!ok || !connection_init(&session->connection, &server->engine, fd, tls, &handlers)) {
        if (session)
            peer_deinit(&session->peer);
        free(session);
        return;
    }
    session->server = server;
    session->holds = 1;
    session->number = ++server->sessions_ever;
    session->started_ms = now_ms(session);
    list_append(&server->sessions, &session->link);
    server->session_count++;
    server_note_sessions(server);
    if (is_remote) {
        transport_tune(fd, VANISHED_SECONDS);
        limit_strangers(server);
        server_start_heartbeat(server);
    } else {
        session->connection.transport.is_established = true;
        admit(session);
    }
}

bool session_beat(struct session *session)
{
    if (!session->user) {
        if (now_ms(session) - session->started_ms < STRANGER_MS)
            return true;
        session_close(session);
        return false;
    }
    if (session->relay)
        return relay_beat(session->relay);

    uint64_t progress = 0, total = 0;
    if (session->opening)
        open_progress(session->opening, &progress, &total);
    else if (!session->stream || !stream_is_working(session->stream, &progress))
        progress = UINT64_MAX;
    if (progress != session->progress || progress == UINT64_MAX)
        session->progress_ms = now_ms(session);
    session->progress = progress;
    if (progress != UINT64_MAX && !session->has_spoken && now_ms(session) - session->progress_ms < STALL_MS)
        session_send_progress(session, total ? progress : 0, total);
    session->has_spoken = false;
    return progress != UINT64_MAX;
}
