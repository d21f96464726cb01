/* One descriptor for a program's event loop, which stays the same across connections. It is ready when the link's
 * socket is, or when a time has come. One thread at a time. */
#pragma once

#include "client/link.h"

struct poller {
    int fd, timer_fd; /* -1 until it is started */
};

void poller_init(struct poller *poller);
void poller_deinit(struct poller *poller);

/* Fails with errno set. */
bool poller_start(struct poller *poller);

/* `due_us` is on the monotonic clock, and 0 for now. */
void poller_watch(struct poller *poller, const struct link *link, uint64_t due_us);
