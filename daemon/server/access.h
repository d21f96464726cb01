/* Who is at the other end, and what they may read. Whatever the configuration does not allow is denied. */
#pragma once

#include "config/config.h"
#include "dataset/open.h"
#include "proto/message.h"

#define REMOTE_USER ((uid_t)-1)

struct peer {
    uid_t user; /* REMOTE_USER for anybody who holds the key */
    pid_t pid;
    gid_t *groups;
    size_t group_count;
    char address[64]; /* of a remote one */
};

/* Asks the kernel. */
bool peer_init(struct peer *peer, int fd, bool is_remote);
void peer_deinit(struct peer *peer);

/* The daemon's own user, or root: they see every session, and may stop it. */
bool peer_is_administrator(const struct peer *peer);

/* Fills a request from an "open" message, with the dataset or the roots that the peer may read. With `is_owner` there
 * are no bounds. The caller deinitialises the request, also on failure. */
int access_request(struct open_request *request, const struct message *message, const struct peer *peer, bool is_owner,
                   const struct config *config, tfrd_error *error);

/* The same for a configured dataset, on nobody's behalf. */
bool access_dataset(struct open_request *request, const struct grant *dataset);
