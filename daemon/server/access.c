#include "server/access.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "config/storage.h"

#define MAX_FEATURES 65536
#define MAX_TEXT                                                                                                       \
    (64 * KiB) /* of a name or a path. An expression, which may hold a long list, has only the message's limit */

static bool read_groups(struct peer *peer, int fd, gid_t primary)
{
    socklen_t size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) != 0 && errno != ERANGE)
        size = 0;
    peer->groups = malloc(size + sizeof primary);
    if (!peer->groups)
        return false;
    if (size && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->groups, &size) != 0)
        size = 0;
    peer->group_count = size / sizeof primary;
    peer->groups[peer->group_count++] = primary;
    return true;
}

bool peer_init(struct peer *peer, int fd, bool is_remote)
{
    *peer = (struct peer){.user = REMOTE_USER};
    if (is_remote) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;
        return getpeername(fd, (struct sockaddr *)&address, &size) == 0 &&
               getnameinfo((struct sockaddr *)&address, size, peer->address, sizeof peer->address, NULL, 0,
                           NI_NUMERICHOST) == 0;
    }
    struct ucred credentials;
    socklen_t size = sizeof credentials;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0 || credentials.uid == REMOTE_USER)
        return false;
    peer->user = credentials.uid;
    peer->pid = credentials.pid;
    return read_groups(peer, fd, credentials.gid);
}

void peer_deinit(struct peer *peer)
{
    free(peer->groups);
}

bool peer_is_administrator(const struct peer *peer)
{
    return peer->user == 0 || peer->user == geteuid();
}

static bool has_id(struct buffer ids, id_t id)
{
    for (size_t i = 0; i < grant_count(ids, id_t); i++) {
        if (grant_items(ids, id_t)[i] == id)
            return true;
    }
    return false;
}

static bool is_allowed(const struct grant *grant, const struct peer *peer)
{
    bool allowed = peer->user == REMOTE_USER ? grant->allows_remote : has_id(grant->users, peer->user);
    for (size_t i = 0; i < peer->group_count; i++)
        allowed |= has_id(grant->groups, peer->groups[i]);
    return allowed;
}

bool access_dataset(struct open_request *request, const struct grant *dataset)
{
    for (size_t i = 0; i < request->entry_count; i++)
        free(request->entries[i]);
    free(request->entries);
    free(request->folder);
    request->entry_count = 0;
    request->folder = strdup("/");
    request->entries = calloc(grant_count(dataset->paths, char *) + 1, sizeof(char *));
    bool ok = request->folder && request->entries;
    for (size_t i = 0; ok && i < grant_count(dataset->paths, char *); i++)
        ok = (request->entries[request->entry_count++] = strdup(grant_items(dataset->paths, char *)[i]));
    if (!ok || request->feature_count)
        return ok;

    size_t count = grant_count(dataset->features, struct plan_feature);
    free(request->features);
    ok = (request->features = calloc(count + 1, sizeof *request->features));
    for (size_t i = 0; ok && i < count; i++) {
        struct plan_feature feature = grant_items(dataset->features, struct plan_feature)[i];
        feature = request->features[request->feature_count++] =
            (struct plan_feature){strdup(feature.name), strdup(feature.expression)};
        ok = feature.name && feature.expression;
    }
    return ok;
}

static bool add_roots(struct open_request *request, const struct peer *peer, const struct config *config)
{
    char **root = request->roots = calloc(config->grant_count + 1, sizeof(char *));
    for (size_t i = 0; root && i < config->grant_count; i++) {
        const struct grant *grant = &config->grants[i];
        if (!grant->is_dataset && is_allowed(grant, peer) && !(*root++ = strdup(grant_items(grant->paths, char *)[0])))
            return false;
    }
    return root;
}

static char *copy_text(const msgpack_object *object)
{
    return object && object->via.str.size <= MAX_TEXT ? object_strdup(object) : NULL;
}

static bool read_request(struct open_request *request, const struct message *message)
{
    const msgpack_object *source = message_field(message, "source", MSGPACK_OBJECT_ARRAY);
    const msgpack_object *features = message_field(message, "features", MSGPACK_OBJECT_MAP);
    const msgpack_object *pins = message_field(message, "pins", MSGPACK_OBJECT_BIN);
    size_t feature_count = features ? features->via.map.size : 0;
    bool ok = source && feature_count <= MAX_FEATURES &&
              (request->entries = calloc(source->via.array.size + 1, sizeof(char *))) &&
              (request->features = calloc(feature_count + 1, sizeof *request->features)) &&
              (request->folder = copy_text(message_field(message, "folder", MSGPACK_OBJECT_STR))) &&
              request->folder[0] == '/' &&
              (!pins || buffer_append(&request->pins, pins->via.bin.ptr, pins->via.bin.size));
    for (size_t i = 0; ok && i < source->via.array.size; i++)
        ok = (request->entries[request->entry_count++] = copy_text(&source->via.array.ptr[i]));
    for (size_t i = 0; ok && i < feature_count; i++) {
        const msgpack_object_kv *pair = &features->via.map.ptr[i];
        struct plan_feature *feature = &request->features[request->feature_count++];
        ok = (feature->name = copy_text(&pair->key)) && (feature->expression = object_strdup(&pair->val));
    }
    return ok;
}

static int read_choice(struct choice_request *choice, const struct message *message, tfrd_error *error)
{
    const msgpack_object *split = message_field(message, "split", MSGPACK_OBJECT_STR);
    const msgpack_object *where = message_field(message, "where", MSGPACK_OBJECT_ARRAY);
    const msgpack_object *indices = message_field(message, "indices", MSGPACK_OBJECT_BIN);
    size_t count = where ? where->via.array.size : 0;
    if (count > CHOICE_MAX_CONDITIONS)
        return error_set(error, TFRD_ERROR_USAGE,
                         "where has %zu conditions, and may have %d\n  join some with `not in`", count,
                         CHOICE_MAX_CONDITIONS);
    choice->split = copy_text(split);
    bool ok = !split || choice->split;
    for (; ok && choice->where_count < count; choice->where_count++) {
        choice->where[choice->where_count] = copy_text(&where->via.array.ptr[choice->where_count]);
        ok = choice->where[choice->where_count] != NULL;
    }
    if (!ok)
        return error_set(error, TFRD_ERROR_USAGE, "split or a condition of where is too long, or is no string");
    const msgpack_object *bucket_by = message_field(message, "bucket_by", MSGPACK_OBJECT_STR);
    choice->bucket_by = copy_text(bucket_by);
    if (bucket_by && !choice->bucket_by)
        return error_set(error, TFRD_ERROR_USAGE, "bucket_by is too long");
    choice->has_indices = indices != NULL;
    if (indices && !buffer_append(&choice->indices, indices->via.bin.ptr, indices->via.bin.size))
        return error_memory(error);
    return TFRD_OK;
}

/* A dataset that the peer may not read is looked for as a path, and so is refused like any that does not exist. */
static const struct grant *find_dataset(const struct open_request *request, const struct peer *peer, bool is_owner,
                                        const struct config *config)
{
    const char *name = request->entry_count == 1 ? request->entries[0] : NULL;
    for (size_t i = 0; name && i < config->grant_count; i++) {
        const struct grant *grant = &config->grants[i];
        if (grant->is_dataset && strcmp(grant->name, name) == 0 && (is_owner || is_allowed(grant, peer)))
            return grant;
    }
    return NULL;
}

/* `message` is NULL unless its sender's credentials may be used. */
static bool add_storage_settings(struct open_request *request, const struct message *message,
                                 const struct config *config)
{
    const msgpack_object *given = message ? message_field(message, "credentials", MSGPACK_OBJECT_BIN) : NULL;
    if (!given)
        return config_settings_of_service(config, &request->storage_settings);
    struct bytes variables = {(const uint8_t *)given->via.bin.ptr, given->via.bin.size};
    return config_settings_of_caller(config, variables, request->folder, &request->storage_settings);
}

int access_request(struct open_request *request, const struct message *message, const struct peer *peer, bool is_owner,
                   const struct config *config, tfrd_error *error)
{
    if (!read_request(request, message))
        return error_set(error, TFRD_ERROR_USAGE,
                         "an open message needs a list of sources, an absolute folder, and at most 65536 features, "
                         "each a string with a name of at most 64 KiB");
    if (read_choice(&request->choice, message, error))
        return error->code;
    const msgpack_object *index = message_field(message, "index", MSGPACK_OBJECT_STR);
    request->index_place = copy_text(index);
    if (index && !request->index_place)
        return error_set(error, TFRD_ERROR_USAGE, "index must be a folder or a URL of at most 64 KiB");

    const struct grant *dataset = find_dataset(request, peer, is_owner, config);
    if (dataset && index && !is_owner)
        return error_set(error, TFRD_ERROR_USAGE,
                         "the dataset \"%s\" has the index that its daemon finds\n  leave index out", dataset->name);
    bool uses_callers = is_owner && !(dataset && config->credentials_file);
    bool ok = add_storage_settings(request, uses_callers ? message : NULL, config);
    if (ok && dataset)
        ok = access_dataset(request, dataset);
    else if (ok && !is_owner)
        ok = add_roots(request, peer, config);
    return ok ? TFRD_OK : error_memory(error);
}
