#include "storage/finder.h"

#include <inttypes.h>
#include <stdlib.h>

#include "storage/local.h"
#include "storage/path.h"
#include "storage/remote/remote.h"
#include "storage/sidecar.h"

void finder_init(struct finder *finder, const struct source_request *request, tfrd_error *error)
{
    *finder = (struct finder){.request = request, .error = error, .names_left = 4 * request->limits.shards + 4096};
}

void finder_deinit(struct finder *finder)
{
    snapshot_deinit(&finder->snapshot);
    storage_unref(finder->storage);
    free(finder->path);
}

size_t finder_count(const struct finder *finder)
{
    return finder->files.size / sizeof(struct shard_file);
}

struct shard_file *finder_files(const struct finder *finder, size_t first)
{
    return first < finder_count(finder) ? (struct shard_file *)finder->files.data + first : NULL;
}

static int refuse(struct finder *finder)
{
    error_write(finder->error, TFRD_ERROR_ACCESS,
                "\"%s\" is not a dataset or path that this daemon serves to you\n"
                "  its administrator can add a [dataset] or [root] whose `allow` names you",
                finder->entry);
    bool is_relative = finder->entry[0] != '/' && !path_is_url(finder->entry);
    if (is_relative && strcmp(finder->request->folder, "/") == 0)
        error_append(finder->error, "\n  a daemon on another machine needs a path in full, from its own /");
    return TFRD_ERROR_ACCESS;
}

static int too_many(struct finder *finder)
{
    return error_set(finder->error, TFRD_ERROR_LIMIT,
                     "\"%s\" leads to more than %" PRIu64 " files\n"
                     "  narrow it, join shards with `tfrd pack`, or raise max_shards in the daemon's configuration",
                     finder->entry, finder->request->limits.shards);
}

/* With roots, a user or a query in the URL would be the client's say in what the daemon sends. */
static int enter_url(struct finder *finder, char *url)
{
    const struct source_request *request = finder->request;
    bool is_plain = !path_hide_secrets(url);
    finder->path = url;
    finder->entry = url;
    return request->roots && !(is_plain && path_is_under(url, request->roots)) ? refuse(finder) : TFRD_OK;
}

int finder_enter(struct finder *finder, const char *entry)
{
    const struct source_request *request = finder->request;
    if (!*entry)
        return error_set(finder->error, TFRD_ERROR_USAGE, "the source is empty\n  name a file, a folder or a glob");
    char *path = path_join(request->folder, entry, request->roots);
    if (!path)
        return error_memory(finder->error);

    /* The last storage is let go only after the next is found, which is often the same. */
    struct storage *last = finder->storage;
    free(finder->path);
    finder->entry = entry;
    finder->path = path;
    finder->storage = local_storage();
    int code = TFRD_OK;
    if (path_is_url(path)) {
        char *shown = strdup(path);
        finder->path = NULL;
        code = shown ? enter_url(finder, shown) : error_memory(finder->error);
        if (!code) {
            code = remote_storage(&finder->storage, path, request->settings, &finder->path, finder->error);
            finder->entry = finder->path;
            if (code)
                error_locate(finder->error, shown, -1, -1);
            free(shown);
        }
        free(path);
    }
    storage_unref(last);
    return code;
}

int finder_check_roots(struct finder *finder, const char *path)
{
    return storage_is_inside(finder->storage, path, finder->request->roots) ? TFRD_OK : refuse(finder);
}

int finder_list(struct finder *finder, const char *folder, const char *prefix, struct listing *listing)
{
    *listing = (struct listing){0};
    int code = finder_check_roots(finder, folder);
    struct list_request request = {folder, prefix, finder->names_left, finder->request->cancel};
    if (!code && !snapshot_list(&finder->snapshot, finder->storage, folder, listing))
        code = storage_list(finder->storage, &request, listing, finder->error);
    if (listing->count > finder->names_left) {
        listing_deinit(listing);
        return too_many(finder);
    }
    finder->names_left -= listing->count;
    return code;
}

void finder_look_ahead(struct finder *finder, const char *folder, const char *prefix, size_t limit)
{
    const struct snapshot *snapshot = &finder->snapshot;
    bool is_covered = snapshot->storage == finder->storage && storage_can_list(finder->storage) &&
                      path_is_under(folder, (const char *[]){snapshot->folder, NULL});
    if (!path_is_url(folder) || is_covered || !storage_is_inside(finder->storage, folder, finder->request->roots))
        return;
    struct list_request request = {folder, prefix, MIN(limit, finder->names_left), finder->request->cancel};
    snapshot_take(&finder->snapshot, finder->storage, &request);
}

int finder_look(struct finder *finder, const char *path, const struct listing_entry *entry, struct shard_file *file,
                enum file_type *type)
{
    if (!entry)
        entry = snapshot_find(&finder->snapshot, finder->storage, path);
    struct stat_request request = {path, finder->request->roots, entry, finder->request->cancel};
    int code = storage_stat(finder->storage, &request, file, type, finder->error);
    return !code && *type == FILE_OUTSIDE ? refuse(finder) : code;
}

int finder_add_if_file(struct finder *finder, const char *path, const struct listing_entry *entry, enum file_type *type)
{
    struct shard_file file;
    int code = finder_look(finder, path, entry, &file, type);
    if (!code && *type == FILE_BROKEN_LINK) {
        *type = FILE_ABSENT;
        if (!finder->request->lenient)
            return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                             "%s: cannot reach the target of this link: No such file or directory", path);
    }
    if (code || *type != FILE_REGULAR)
        return code;
    if (finder_count(finder) >= finder->request->limits.shards)
        code = too_many(finder);
    else if (!buffer_append(&finder->files, &file, sizeof file))
        code = error_memory(finder->error);
    if (code)
        file_deinit(&file);
    return code;
}

void finder_drop_sidecars(struct finder *finder, size_t first)
{
    if (finder->request->lenient)
        return;
    size_t kept = sidecars_drop(finder_files(finder, first), finder_count(finder) - first, finder->request->cancel);
    finder->files.size = (first + kept) * sizeof(struct shard_file);
}
