/* The sockets that a daemon listens on. They are opened before the loop exists, so that a failure is reported to
 * whoever started it. */
#pragma once

#include <uv.h>

#include "config/config.h"

#define MAX_LISTENERS 8

/* Takes the socket. Says whether another may be accepted in this round of the loop. */
typedef bool accept_callback(void *context, int fd, bool is_remote);

struct listener {
    uv_poll_t poll;
    uv_timer_t pause;
    int fd;
    bool is_remote;
    accept_callback *on_accept;
    void *context;
};

struct listeners {
    struct listener all[MAX_LISTENERS];
    size_t count;
    char *path, *lock_path; /* of a socket that we made, and must remove */
    int lock_fd;
};

/* Takes systemd's sockets if there are any, else makes the configuration's. Fails with TFRD_AGAIN if another daemon has
 * the socket. On failure nothing is left to free. */
int listeners_open(struct listeners *listeners, const struct config *config, bool is_private, tfrd_error *error);

void listeners_start(struct listeners *listeners, uv_loop_t *loop, accept_callback *on_accept, void *context);

/* After listeners_start. The loop must run once more before they are freed. */
void listeners_stop(struct listeners *listeners);

void listeners_close(struct listeners *listeners);
