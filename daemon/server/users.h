/* Shares a daemon's connections and memory out among its users. It belongs to the loop. */
#pragma once

#include "base/budget.h"
#include "base/list.h"
#include "server/access.h"

/* All of one user's sessions together. */
struct user {
    struct list link;
    struct users *users;
    uid_t id;
    size_t sessions;
    struct budget budget;
};

struct users {
    struct list all;
    size_t sessions;
    size_t descriptor_room; /* the sessions that the limit on open files leaves room for */
    struct budget *budget;
    const struct config *config;
    bool is_users_own; /* the daemon serves only its user, whatever the configuration holds */
};

void users_init(struct users *users, struct budget *budget, const struct config *config, bool is_users_own);

/* Whether the daemon serves its own user anything, and nobody else at all. */
bool users_are_private(const struct users *users);

/* Counts one more session of the peer's, or refuses it. */
int users_admit(struct users *users, const struct peer *peer, struct user **user, tfrd_error *error);

/* Ends one session. The last frees the user, whose budget must be empty. */
void user_leave(struct user *user);
