/* One client's connection: it is greeted, and may then ask for the status, or open one dataset and take its batches
 * from a stream or a relay. Whatever it does wrong ends this session and no other. */
#pragma once

#include "net/connection.h"
#include "server/access.h"
#include "server/server.h"
#include "stream/stream.h"

/* What a trainer has said of itself. */
struct report {
    uint64_t at_ms, records, waited_us;
};

struct session {
    struct list link;
    struct server *server;
    struct connection connection;
    struct peer peer;
    struct user *user; /* NULL until a remote one has shown the key */
    struct budget budget;
    struct charge request_charge;
    uint64_t number, started_ms;
    bool is_greeted;
    size_t holds; /* the connection, the stream and the relay, until each is gone */

    char source[256]; /* for the status and the log; empty until it opens */
    struct options *options;
    struct open_task *opening;
    struct stream *stream;
    struct stream_listener listener;
    struct relay *relay;
    uint64_t run;
    bool has_warned_of_skipping;

    uint64_t progress, progress_ms; /* the work's count, and when it last changed */
    bool has_spoken;                /* since the last beat */
    uint64_t epoch, position;
    struct report reports[3]; /* one from a while ago, its successor, and the latest */
};

/* Takes the socket. */
void session_start(struct server *server, int fd, bool is_remote);
void session_close(struct session *session);

/* Tells a waiting client that work goes on. Says whether it needs to be called again. */
bool session_beat(struct session *session);

/* For the parts of a session. */

void session_end_message(struct session *session);

/* With a `run` of 0 it is about the session, which it ends. */
void session_send_error(struct session *session, uint64_t run, const tfrd_error *error);
void session_send_slab(struct session *session, struct slab *slab, uint64_t number);
void session_send_progress(struct session *session, uint64_t done, uint64_t total);
void session_let_go(struct session *session);
