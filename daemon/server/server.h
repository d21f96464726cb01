/* The daemon: listeners, sessions and the engine behind them, on one libuv loop. */
#pragma once

#include "config/config.h"
#include "server/listener.h"

/* What the command line said. It outranks the configuration, also after a reload. */
struct server_settings {
    const char *config_path, *socket, *threads, *memory; /* or NULL */
    bool is_users_own;                                   /* it serves only its user, whatever the configuration holds */
    uint64_t idle_seconds;                               /* without a client, after which it exits; or 0 */
};

/* Reads the configuration, and lays the settings over it. The caller deinitialises it, also on failure. */
int server_configure(struct config *config, const struct server_settings *settings, tfrd_error *error);

/* Takes the configuration and the listeners, and serves until it is told to stop. */
int server_run(const struct server_settings *settings, struct config *config, struct listeners *listeners,
               tfrd_error *error);
