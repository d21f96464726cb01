/* One client's connection. It is admitted and greeted, and may then make requests; an open gives it a producer, which
 * takes all its later messages. Whatever it does wrong ends this session and no other. It belongs to the loop. */
#pragma once

#include "memory/slab.h"
#include "net/connection.h"
#include "server/producer.h"
#include "server/users.h"

struct session;
struct sessions;

struct session_handlers {
    /* Takes a message that is for the daemon and not for a producer. A failure ends the session. */
    int (*on_request)(struct session *session, const struct message *message, tfrd_error *error);
    void (*on_count_change)(struct sessions *sessions);
};

/* All of a daemon's sessions. */
struct sessions {
    const struct session_handlers *handlers;
    const struct config *config;
    struct network network;
    struct users users;
    struct list open;
    size_t count; /* with those that are closed and not yet freed */
    uint64_t count_ever;
    uv_timer_t heartbeat;
};

enum session_state {
    SESSION_STRANGER, /* remote, and has not shown the key */
    SESSION_ADMITTED,
    SESSION_GREETED,
    SESSION_CLOSED,
};

/* What a trainer has said of itself, at one time. */
struct report {
    uint64_t at_ms, records, waited_us;
};

struct session {
    struct list link;
    struct sessions *sessions;
    size_t references;
    enum session_state state;
    uint64_t number, started_ms;

    struct connection connection;
    struct peer peer;
    struct user *user; /* NULL unless it was admitted */
    struct budget budget;
    bool has_spoken; /* since the last beat */

    /* From the open on. */
    struct producer *producer;
    struct options *options;
    char source[256]; /* for the status and the log */
    uint64_t run, epoch, position;
    struct report earlier, recent, latest; /* rates are measured from `earlier`, which `recent` replaces in time */
};

int sessions_init(struct sessions *sessions, const struct session_handlers *handlers, struct memory *memory,
                  const struct config *config, bool is_users_own, tfrd_error *error);
void sessions_close_all(struct sessions *sessions);

/* Once `count` is 0. The loop must run once more before they are freed. */
void sessions_deinit(struct sessions *sessions);

/* Takes the socket. Returns false if that has cost a descriptor which is only given back in the loop's next round. */
bool sessions_accept(struct sessions *sessions, int fd, bool is_remote);

/* Producers beat until none has need of it. */
void sessions_start_heartbeat(struct sessions *sessions);

void session_ref(struct session *session);
void session_unref(struct session *session);

/* Notes the source and the options of an "open" message. The caller then sets `producer`. */
int session_begin_open(struct session *session, const struct message *message, tfrd_error *error);

/* Whether it is the one user of a daemon that serves nobody else, and so may read anything. */
bool session_is_owner(const struct session *session);

static inline bool session_is_remote(const struct session *session)
{
    return session->peer.user == REMOTE_USER;
}

static inline uint64_t session_now_ms(const struct session *session)
{
    return uv_now(session->sessions->heartbeat.loop);
}

/* A message is written between these two. */
struct writer *session_begin_message(struct session *session, const char *type);
void session_end_message(struct session *session);

/* Ends it instead with a field that is sent from where it lies, as connection_attach_payload says. */
void session_end_message_with(struct session *session, const char *key, struct bytes bytes, void *owner,
                              void (*release)(void *owner));

/* Ends the session without a word, so that the client connects again when it next wants something. */
void session_cut(struct session *session, const char *reason);

/* With a `run` of 0 it is about the session, which it ends. */
void session_send_error(struct session *session, uint64_t run, const tfrd_error *error);
void session_send_warning(struct session *session, const char *text);
void session_send_slab(struct session *session, struct slab *slab, uint64_t number);

/* Sends nothing while earlier messages wait, which show life as well. */
void session_send_progress(struct session *session, uint64_t done, uint64_t total);
