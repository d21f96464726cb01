/* The daemon's configuration; conf/tfrd.conf is its manual. Loading blocks on the disk and on the user database, and
 * is safe on any thread. A loaded one belongs to the loop. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/limit.h"
#include "feature/plan.h"
#include "net/tls.h"

/* A [root] or a [dataset], and who may read it. */
struct grant {
    char *name;
    bool is_dataset;
    int line;
    struct buffer paths;         /* of char *: a root's real path, or a dataset's sources */
    struct buffer features;      /* of struct plan_feature */
    struct buffer users, groups; /* of id_t */
    bool allows_remote;
};

struct config {
    char *socket, *listen, *key_file, *cache_folder; /* or NULL */
    char *disk_cache_folder, *credentials_file;      /* or NULL */
    struct key key;
    struct buffer credentials; /* the variables of the credentials file */
    uint64_t disk_cache;
    uint64_t threads, memory;
    uint64_t spill;                      /* UINT64_MAX for the default, which depends on `memory` */
    uint64_t client_memory, user_memory; /* 0 for the default, which depends on who is served */
    uint64_t max_clients, user_clients, max_message_size;
    struct limits limits;
    struct grant *grants;
    size_t grant_count;
    struct buffer warnings; /* a line each */
};

/* With a NULL path, gives the defaults. The caller deinitialises it, also on failure. */
int config_load(struct config *config, const char *path, tfrd_error *error);
void config_deinit(struct config *config);

/* Sets one name of the [server] section. A relative path starts from `folder`. */
int config_set(struct config *config, const char *name, const char *value, const char *folder, tfrd_error *error);

/* The file that the user's own daemon and the commands read, for the caller to free; NULL if there is none. */
char *config_user_path(void);

#define grant_items(buffer, type) ((type *)(void *)(buffer).data)
#define grant_count(buffer, type) ((buffer).size / sizeof(type))
