/* Messages over one Unix socket, which never blocks. A forked child closes every link that it inherits, so that the
 * daemon still sees the parent die. One thread at a time. */
#pragma once

#include "proto/message.h"

#define LINK_PASSED_FDS 4

struct link {
    struct link *previous, *next; /* among all links of the process */
    int fd;                       /* or -1 */
    bool is_inherited;

    struct writer output; /* write here, then call link_flush */
    size_t sent;
    char *input;
    size_t input_at, input_size, input_capacity;
    int passed[LINK_PASSED_FDS];
    size_t passed_count;
};

enum link_result { LINK_DONE, LINK_WAIT, LINK_LOST, LINK_MALFORMED };

void link_init(struct link *link);
void link_deinit(struct link *link);

/* Queues a hello too. Returns 0 or an errno value. */
int link_connect(struct link *link, const char *path);
void link_drop(struct link *link);

/* LINK_DONE once nothing is left to send. */
enum link_result link_flush(struct link *link);

/* With LINK_DONE the caller deinitialises the message, before it calls this again. */
enum link_result link_receive(struct link *link, struct message *message, bool may_read);

/* The oldest descriptor that came, now the caller's; or -1. */
int link_take_fd(struct link *link);

/* Until there may be something to do, or for `timeout_ms`. Fails if a signal came. */
bool link_wait(const struct link *link, int timeout_ms);

static inline bool link_is_sending(const struct link *link)
{
    return link->sent < link->output.bytes.size;
}
