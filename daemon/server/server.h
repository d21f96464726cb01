/* The daemon: listeners, sessions and the engine behind them, on one libuv loop. */
#pragma once

#include "config/config.h"
#include "server/listener.h"
#include "stream/engine.h"

/* What the command line said. It outranks the configuration, also after a reload. */
struct server_settings {
    const char *config_path, *socket, *threads, *memory; /* or NULL */
    bool is_users_own;                                   /* it serves only its user, whatever the configuration holds */
    uint64_t idle_seconds;                               /* without a client, after which it exits; or 0 */
};

/* All of one user's sessions together. */
struct user {
    struct list link;
    uid_t id;
    size_t sessions;
    struct budget budget;
};

struct server {
    uv_loop_t loop;
    struct server_settings settings;
    struct config config;
    char *cache_folder;
    struct engine engine;
    struct listeners listeners;

    struct list sessions, users, preloads;
    size_t session_count;
    uint64_t sessions_ever, started_ms;
    uv_signal_t signals[3];
    uv_timer_t heartbeat, idle_timer, watchdog;
    struct reload *reload; /* that is being read */
    bool wants_reload, is_stopping;
};

/* Reads the configuration, and lays the settings over it. The caller deinitialises it, also on failure. */
int server_configure(struct config *config, const struct server_settings *settings, tfrd_error *error);

/* Takes the configuration and the listeners, and serves until it is told to stop. */
int server_run(const struct server_settings *settings, struct config *config, struct listeners *listeners,
               tfrd_error *error);

/* The rest is for sessions. */

void server_stop(struct server *server);

/* Whether it serves its own user anything, and nobody else at all. */
bool server_is_private(const struct server *server);

/* Sessions are looked at a few times a second for as long as one of them needs it. */
void server_start_heartbeat(struct server *server);
void server_note_sessions(struct server *server);
