#include "storage/source.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/io.h"
#include "proto/quantity.h"
#include "storage/local.h"
#include "storage/name.h"
#include "storage/path.h"
#include "storage/shard_sets.h"

#define MAX_PARTITION_DEPTH 32
#define MAX_PATTERN_DEPTH 128
#define WILDCARDS "*?["

/* File times tick coarsely. Once a file is older than this, any later write changes them. */
#define SETTLE_NS 12000000

struct finder {
    const struct source_request *request;
    const char *entry;       /* as the user wrote it */
    char *path;              /* the same, made absolute */
    struct storage *storage; /* that holds it */
    tfrd_error *error;
    struct buffer files, warning;
    uint64_t names_left; /* that may still be looked at */
};

static struct finder finder_of(const struct source_request *request, tfrd_error *error)
{
    return (struct finder){.request = request, .error = error, .names_left = 4 * request->limits.shards + 4096};
}

static size_t file_count(const struct finder *finder)
{
    return finder->files.size / sizeof(struct shard_file);
}

static struct shard_file *files_from(const struct finder *finder, size_t first)
{
    return first < file_count(finder) ? (struct shard_file *)finder->files.data + first : NULL;
}

static int refuse(struct finder *finder)
{
    return error_set(finder->error, TFRD_ERROR_ACCESS,
                     "\"%s\" is not a dataset or path that this daemon serves to you\n"
                     "  its administrator can add a [dataset] or [root] whose `allow` names you",
                     finder->entry);
}

static int too_many(struct finder *finder)
{
    return error_set(finder->error, TFRD_ERROR_LIMIT,
                     "\"%s\" leads to more than %" PRIu64 " files\n"
                     "  narrow it, join shards with `tfrd pack`, or raise max_shards in the daemon's configuration",
                     finder->entry, finder->request->limits.shards);
}

/* Turns to the next entry. `leave` follows, also on failure. */
static int enter(struct finder *finder, const char *entry)
{
    const struct source_request *request = finder->request;
    finder->entry = entry;
    if (!*entry)
        return error_set(finder->error, TFRD_ERROR_USAGE, "the source is empty\n  name a file, a folder or a glob");
    if (strstr(entry, "://"))
        return error_set(finder->error, TFRD_ERROR_USAGE,
                         "\"%s\" is a URL, and tfrd reads only files\n  copy the shards here, or mount the store",
                         entry);
    finder->storage = local_storage();
    finder->path = path_join(request->folder, entry, request->roots);
    return finder->path ? TFRD_OK : error_memory(finder->error);
}

static void leave(struct finder *finder)
{
    storage_unref(finder->storage);
    free(finder->path);
    finder->storage = NULL;
    finder->path = NULL;
}

static int list(struct finder *finder, const char *folder, const char *prefix, struct listing *listing)
{
    *listing = (struct listing){0};
    if (!storage_is_inside(finder->storage, folder, finder->request->roots))
        return refuse(finder);
    struct list_request request = {folder, prefix, finder->names_left, finder->request->cancel};
    int code = storage_list(finder->storage, &request, listing, finder->error);
    if (listing->count > finder->names_left) {
        listing_deinit(listing);
        return too_many(finder);
    }
    finder->names_left -= listing->count;
    return code;
}

/* `entry` is what a listing said of the path, or NULL. */
static int look(struct finder *finder, const char *path, const struct listing_entry *entry, struct shard_file *file,
                enum file_type *type)
{
    struct stat_request request = {path, finder->request->roots, entry, finder->request->cancel};
    int code = storage_stat(finder->storage, &request, file, type, finder->error);
    return !code && *type == FILE_OUTSIDE ? refuse(finder) : code;
}

static int add_if_file(struct finder *finder, const char *path, const struct listing_entry *entry, enum file_type *type)
{
    struct shard_file file;
    int code = look(finder, path, entry, &file, type);
    if (!code && *type == FILE_BROKEN_LINK) {
        *type = FILE_ABSENT;
        if (!finder->request->lenient)
            return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                             "%s: cannot reach the target of this link: No such file or directory", path);
    }
    if (code || *type != FILE_REGULAR)
        return code;
    if (file_count(finder) >= finder->request->limits.shards)
        code = too_many(finder);
    else if (!buffer_append(&finder->files, &file, sizeof file))
        code = error_memory(finder->error);
    if (code)
        file_deinit(&file);
    return code;
}

/* Subfolders are passed over, but for Spark's partitions, which are named key=value. */
static int add_folder(struct finder *finder, const char *folder, int depth)
{
    size_t first = file_count(finder);
    bool is_partitioned = false;
    struct listing listing;
    int code = list(finder, folder, "", &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        if (name_is_sidecar(entry->name))
            continue;
        enum file_type type = FILE_ABSENT;
        char *path = path_join(folder, entry->name, false);
        code = path ? add_if_file(finder, path, entry, &type) : error_memory(finder->error);
        if (!code && type == FILE_FOLDER && strchr(entry->name, '=') && depth < MAX_PARTITION_DEPTH) {
            is_partitioned = true;
            code = add_folder(finder, path, depth + 1);
        }
        free(path);
    }
    listing_deinit(&listing);
    if (code || is_partitioned || finder->request->lenient)
        return code;
    return shard_sets_refuse_several(files_from(finder, first), file_count(finder) - first, folder, finder->error);
}

static int add_path(struct finder *finder, const char *path, const struct listing_entry *entry, enum file_type *type)
{
    int code = add_if_file(finder, path, entry, type);
    return !code && *type == FILE_FOLDER ? add_folder(finder, path, 0) : code;
}

static int add_matches(struct finder *finder, const char *folder, const char *pattern, int depth);

/* Goes on from one name in a folder, with the rest of the pattern. */
static int descend(struct finder *finder, const char *folder, const char *name, const struct listing_entry *entry,
                   const char *rest, int depth)
{
    char *path = path_join(folder, name, finder->request->roots);
    if (!path)
        return error_memory(finder->error);
    enum file_type type;
    int code = *rest ? add_matches(finder, path, rest, depth + 1) : add_path(finder, path, entry, &type);
    free(path);
    return code;
}

/* `pattern` starts with "**", which stands for any run of folders, links aside. */
static int add_deep_matches(struct finder *finder, const char *folder, const char *pattern, const char *rest, int depth)
{
    int code = *rest ? add_matches(finder, folder, rest, depth + 1) : add_folder(finder, folder, MAX_PARTITION_DEPTH);
    if (code)
        return code;
    struct listing listing;
    code = list(finder, folder, "", &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        if (entry->is_folder && !name_is_sidecar(entry->name))
            code = descend(finder, folder, entry->name, entry, pattern, depth);
    }
    listing_deinit(&listing);
    return code;
}

/* `part` has wildcards. A name that is spelt just like it stands for itself alone. */
static int add_wild_matches(struct finder *finder, const char *folder, const char *part, const char *rest, int depth)
{
    char *literal = path_join(folder, part, false);
    char *prefix = strndup(part, strcspn(part, WILDCARDS "\\"));
    struct listing listing = {0};
    int code = TFRD_OK;
    if (!literal || !prefix)
        code = error_memory(finder->error);
    else if (!path_is_url(literal) && access(literal, F_OK) == 0)
        code = descend(finder, folder, part, NULL, rest, depth);
    else
        code = list(finder, folder, prefix, &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        bool is_file_for_sure = entry->version != NULL;
        bool may_fit = *rest ? !is_file_for_sure : !name_is_sidecar(entry->name);
        if (may_fit && fnmatch(part, entry->name, FNM_PERIOD) == 0)
            code = descend(finder, folder, entry->name, entry, rest, depth);
    }
    listing_deinit(&listing);
    free(prefix);
    free(literal);
    return code;
}

static int add_matches(struct finder *finder, const char *folder, const char *pattern, int depth)
{
    if (depth > MAX_PATTERN_DEPTH)
        return TFRD_OK;
    size_t size = strcspn(pattern, "/");
    const char *rest = pattern + size + strspn(pattern + size, "/");
    char *part = strndup(pattern, size);
    int code;
    if (!part)
        code = error_memory(finder->error);
    else if (strcmp(part, "**") == 0)
        code = add_deep_matches(finder, folder, pattern, rest, depth);
    else if (strpbrk(part, WILDCARDS))
        code = add_wild_matches(finder, folder, part, rest, depth);
    else
        code = descend(finder, folder, part, NULL, rest, depth);
    free(part);
    return code;
}

static int add_glob(struct finder *finder)
{
    const char *entry = finder->entry;
    const char *folder = entry[0] == '/' ? "/" : finder->request->folder;
    return add_matches(finder, folder, entry + strspn(entry, "/"), 0);
}

/* The entry is FOLDER/NAME@N, perhaps with a suffix that the shards must have too. */
static int add_set(struct finder *finder)
{
    const char *name = io_base_name(finder->path);
    const char *at = strrchr(name, '@');
    char *suffix;
    uint64_t total = strtoull(at + 1, &suffix, 10);
    char *folder = strndup(finder->path, (size_t)MAX(name - 1 - finder->path, 1));
    char *prefix = strndup(name, (size_t)(at - name));
    struct listing listing = {0};
    int code = folder && prefix ? list(finder, folder, prefix, &listing) : error_memory(finder->error);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        if (name_is_in_set(entry->name, prefix, total, suffix))
            code = descend(finder, folder, entry->name, entry, "", 0);
    }
    listing_deinit(&listing);
    free(prefix);
    free(folder);
    return code;
}

static int explain_nothing(struct finder *finder, enum file_type type)
{
    const char *path = finder->path;
    if (type == FILE_FOLDER)
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "the folder %s holds no shards\n  hidden files, sidecars and subfolders are passed over; "
                         "%s/** takes every subfolder too",
                         path, path);
    if (type == FILE_SPECIAL)
        return error_set(finder->error, TFRD_ERROR_USAGE,
                         "%s is not a regular file\n  save the records to one first, as `tfrd pack` does", path);
    return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                     "no file matches \"%s\"\n  looked for %s\n"
                     "  a source is a file, a folder, a glob, name@N or the name of a configured dataset",
                     finder->entry, path);
}

static bool names_a_set(const char *path)
{
    const char *at = strrchr(io_base_name(path), '@');
    return at && at[1] >= '0' && at[1] <= '9';
}

/* What is there under the entry's very name wins over any other meaning. */
static int add_entry(struct finder *finder)
{
    size_t first = file_count(finder);
    enum file_type type;
    int code = add_path(finder, finder->path, NULL, &type);
    if (!code && type == FILE_ABSENT && names_a_set(finder->path))
        code = add_set(finder);
    if (!code && type == FILE_ABSENT && file_count(finder) == first && strpbrk(finder->entry, WILDCARDS))
        code = add_glob(finder);
    if (code || finder->request->lenient)
        return code;
    if (file_count(finder) == first)
        return explain_nothing(finder, type);
    if (type != FILE_REGULAR)
        shard_sets_warn_of_gaps(files_from(finder, first), file_count(finder) - first, &finder->warning);
    return TFRD_OK;
}

static void let_files_settle(const struct source *source)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    int64_t least_age_ns = SETTLE_NS;
    for (size_t i = 0; i < source->count; i++) {
        int64_t changed_ns = source->files[i].identity.changed_ns;
        if (changed_ns <= now_ns && changed_ns > now_ns - least_age_ns)
            least_age_ns = now_ns - changed_ns;
    }
    if (least_age_ns < SETTLE_NS)
        nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS - least_age_ns}, NULL);
}

int source_init(struct source *source, const struct source_request *request, tfrd_error *error)
{
    struct finder finder = finder_of(request, error);
    int code = TFRD_OK;
    if (request->entry_count == 0)
        code = error_set(error, TFRD_ERROR_NOT_FOUND, "the source is an empty list\n  did a glob match nothing?");
    for (size_t i = 0; !code && i < request->entry_count; i++) {
        code = enter(&finder, request->entries[i]);
        if (!code)
            code = add_entry(&finder);
        leave(&finder);
    }
    *source = (struct source){(struct shard_file *)finder.files.data, file_count(&finder), (char *)finder.warning.data};
    if (code)
        source_deinit(source);
    else
        let_files_settle(source);
    return code;
}

void source_deinit(struct source *source)
{
    for (size_t i = 0; i < source->count; i++)
        file_deinit(&source->files[i]);
    free(source->files);
    free(source->warning);
    *source = (struct source){0};
}

int source_stat(const struct source_request *request, const char *path, struct shard_file *file, enum file_type *type,
                tfrd_error *error)
{
    struct finder finder = finder_of(request, error);
    *type = FILE_ABSENT;
    int code = enter(&finder, path);
    if (!code)
        code = look(&finder, finder.path, NULL, file, type);
    leave(&finder);
    return code;
}

int source_list_folder(const struct source_request *request, const char *folder, struct listing *listing,
                       tfrd_error *error)
{
    struct finder finder = finder_of(request, error);
    *listing = (struct listing){0};
    int code = enter(&finder, folder);
    if (!code)
        code = list(&finder, finder.path, "", listing);
    leave(&finder);
    return code;
}

static int read_whole(const struct shard_file *file, const atomic_bool *cancel, struct buffer *content,
                      tfrd_error *error)
{
    if (!buffer_reserve(content, file->identity.size + 1))
        return error_memory(error);
    struct file_reader reader;
    int code = file_reader_open(&reader, file, cancel, error);
    if (code)
        return code;
    ssize_t got = file_reader_read(&reader, content->data, file->identity.size, 0);
    if (got < 0) {
        *error = reader.error;
        error_locate(error, file->path, -1, -1);
        code = error->code;
    }
    content->size = (size_t)MAX(got, 0);
    content->data[content->size] = '\0';
    file_reader_close(&reader);
    return code;
}

int source_read_file(const struct source_request *request, const char *path, size_t limit, struct buffer *content,
                     tfrd_error *error)
{
    struct shard_file file;
    enum file_type type;
    int code = source_stat(request, path, &file, &type, error);
    if (code)
        return code;
    if (type != FILE_REGULAR)
        return error_set(error, TFRD_ERROR_NOT_FOUND, "there is no file %s", path);
    if (file.identity.size > limit)
        code = error_set(error, TFRD_ERROR_LIMIT, "%s is larger than the %s that such a file may have", file.path,
                         quantity_size(limit).text);
    else
        code = read_whole(&file, request->cancel, content, error);
    file_deinit(&file);
    return code;
}
