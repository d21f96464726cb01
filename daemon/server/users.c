#include "server/users.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* Its socket, a slab on its way to it, and a relay's socket. */
#define DESCRIPTORS_A_SESSION 3

/* Shards, indexes and requests need descriptors too, and a trainer must never lack one for a newcomer's sake. */
static size_t find_descriptor_room(uint64_t threads)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return SIZE_MAX;
    uint64_t kept_for_work = MIN(files.rlim_cur / 2, 512 + 32 * threads);
    return MAX((files.rlim_cur - kept_for_work) / DESCRIPTORS_A_SESSION, 1);
}

void users_init(struct users *users, struct budget *budget, const struct config *config, bool is_users_own)
{
    *users = (struct users){.descriptor_room = find_descriptor_room(config->threads),
                            .budget = budget,
                            .config = config,
                            .is_users_own = is_users_own};
    list_init(&users->all);
}

bool users_are_private(const struct users *users)
{
    return users->is_users_own || users->config->grant_count == 0;
}

static struct user *find_user(const struct users *users, uid_t id)
{
    list_for_each (user, &users->all, struct user, link) {
        if (user->id == id)
            return user;
    }
    return NULL;
}

static struct user *add_user(struct users *users, uid_t id)
{
    struct user *user = malloc(sizeof *user);
    if (!user)
        return NULL;
    *user = (struct user){.users = users, .id = id};
    budget_init(&user->budget, users->budget, 0);
    list_append(&users->all, &user->link);
    return user;
}

/* Unless the configuration says otherwise, one user of a shared daemon gets half of its connections and memory. */
static uint64_t sessions_for_a_user(const struct users *users)
{
    if (users->config->user_clients)
        return users->config->user_clients;
    if (users_are_private(users))
        return UINT64_MAX;
    return divide_up(MIN(users->config->max_clients, users->descriptor_room), 2);
}

static uint64_t memory_for_a_user(const struct users *users)
{
    if (users->config->user_memory)
        return users->config->user_memory;
    return users_are_private(users) ? UINT64_MAX : users->config->memory / 2;
}

static int refuse_at(const char *setting, tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_LIMIT,
        "the daemon has all the clients that %s allows\n  close some loaders, or raise it in the configuration",
        setting);
}

static int check_room(const struct users *users, const struct peer *peer, size_t sessions_of_user, tfrd_error *error)
{
    /* The administrator of a full service can still ask for its status. */
    size_t spare = peer_is_administrator(peer) && !users_are_private(users) ? 1 : 0;
    if (users->sessions >= users->config->max_clients + spare)
        return refuse_at("max_clients", error);
    if (users->sessions - MIN(spare, users->sessions) >= users->descriptor_room)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the daemon has the %zu clients that its limit on open files leaves room for\n"
                         "  close some loaders, or raise `ulimit -Hn` or the service's LimitNOFILE",
                         users->descriptor_room);
    if (sessions_of_user >= sessions_for_a_user(users))
        return refuse_at("user_clients", error);
    return TFRD_OK;
}

int users_admit(struct users *users, const struct peer *peer, struct user **result, tfrd_error *error)
{
    if (users->is_users_own && peer->user != geteuid())
        return error_set(error, TFRD_ERROR_ACCESS,
                         "this daemon serves only the user who started it\n  leave the address out to use your own");
    struct user *user = find_user(users, peer->user);
    int code = check_room(users, peer, user ? user->sessions : 0, error);
    if (code)
        return code;
    if (!user)
        user = add_user(users, peer->user);
    if (!user)
        return error_memory(error);
    user->budget.limit = memory_for_a_user(users);
    user->sessions++;
    users->sessions++;
    *result = user;
    return TFRD_OK;
}

void user_leave(struct user *user)
{
    user->users->sessions--;
    user->sessions--;
    if (user->sessions)
        return;
    budget_deinit(&user->budget);
    list_remove(&user->link);
    free(user);
}
