#include "storage/source.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/io.h"
#include "storage/name.h"
#include "storage/path.h"

#define MAX_DEPTH 32
#define MAX_SETS 8 /* that one entry is checked for */

/* File times tick coarsely. Once a file is older than this, any later write changes them. */
#define SETTLE_NS 12000000

struct finder {
    const struct source_request *request;
    const char *entry;
    tfrd_error *error;
    struct buffer files, warning;
    uint64_t names_left; /* that may still be looked at */
    uint64_t device;     /* the last one seen, and what it was */
    bool is_remote;
};

struct listing {
    char **names;
    size_t count;
};

struct set {
    const char *name;
    struct set_name parts;
    uint64_t found;
};

static size_t file_count(const struct finder *finder)
{
    return finder->files.size / sizeof(struct shard_file);
}

static int refuse(struct finder *finder)
{
    return error_set(finder->error, TFRD_ERROR_ACCESS,
                     "\"%s\" is not a dataset or path that this daemon serves to you\n"
                     "  its administrator can add a [dataset] or [root] whose `allow` names you",
                     finder->entry);
}

static int check_access(struct finder *finder, const char *path)
{
    return finder->request->roots && !path_is_inside(path, finder->request->roots) ? refuse(finder) : TFRD_OK;
}

static int too_many(struct finder *finder)
{
    return error_set(finder->error, TFRD_ERROR_LIMIT,
                     "\"%s\" leads to more than %" PRIu64 " files\n"
                     "  narrow it, join shards with `tfrd pack`, or raise max_shards in the daemon's configuration",
                     finder->entry, finder->request->limits.shards);
}

static int list(struct finder *finder, const char *folder, struct listing *listing)
{
    *listing = (struct listing){0};
    int code = check_access(finder, folder);
    int number = code ? 0 : name_list_folder(folder, finder->names_left, &listing->names, &listing->count);
    finder->names_left -= listing->count;
    if (number == E2BIG)
        return too_many(finder);
    if (number && number != ENOENT && number != ENOTDIR)
        return error_system(finder->error, number, "%s: cannot list the folder", folder);
    return code;
}

static int add_file(struct finder *finder, const char *path, int fd, const struct file_identity *identity)
{
    if (file_count(finder) >= finder->request->limits.shards)
        return too_many(finder);
    if (identity->device != finder->device) {
        finder->device = identity->device;
        finder->is_remote = file_is_remote(fd);
    }
    struct shard_file file = {strdup(path), *identity, finder->is_remote};
    if (file.path && buffer_append(&finder->files, &file, sizeof file))
        return TFRD_OK;
    free(file.path);
    return error_memory(finder->error);
}

/* Adds `path` if it is a regular file, and gives its type; 0 if nothing is there. */
static int add_if_file(struct finder *finder, const char *path, unsigned *mode)
{
    const struct source_request *request = finder->request;
    struct file_identity identity;
    struct stat link;
    *mode = 0;
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0) {
        int number = errno, code = check_access(finder, path);
        bool is_absent = (number == ENOENT || number == ENOTDIR) && (request->lenient || lstat(path, &link) != 0);
        if (code || is_absent)
            return code;
        return error_system(finder->error, number, "%s: cannot reach the %s", path,
                            number == ENOENT ? "target of this link" : "file");
    }
    int code, number = file_identify(fd, &identity, mode);
    if (request->roots && !path_fd_is_inside(fd, request->roots))
        code = refuse(finder);
    else if (number)
        code = error_system(finder->error, number, "%s", path);
    else
        code = S_ISREG(*mode) ? add_file(finder, path, fd, &identity) : TFRD_OK;
    close(fd);
    return code;
}

/* The -of-N sets among the files from `first` on. */
static size_t find_sets(const struct finder *finder, size_t first, struct set *sets)
{
    const struct shard_file *files = (const struct shard_file *)finder->files.data;
    size_t count = 0;
    for (size_t i = first; i < file_count(finder); i++) {
        struct set set = {files[i].path, .found = 1};
        const char *name = io_base_name(set.name);
        if (!name_parse_set(name, &set.parts))
            continue;
        set.parts.prefix += (size_t)(name - set.name);
        size_t s = 0;
        while (s < count && !(sets[s].parts.prefix == set.parts.prefix && sets[s].parts.total == set.parts.total &&
                              memcmp(sets[s].name, set.name, set.parts.prefix) == 0))
            s++;
        if (s < count)
            sets[s].found++;
        else if (count < MAX_SETS)
            sets[count++] = set;
    }
    return count;
}

static int refuse_several_sets(struct finder *finder, const char *folder, size_t first)
{
    struct set sets[MAX_SETS];
    size_t count = find_sets(finder, first, sets);
    if (count < 2 || finder->request->lenient)
        return TFRD_OK;
    error_write(finder->error, TFRD_ERROR_USAGE,
                "%s holds several sets of shards\n  name the one that you want:", folder);
    for (size_t i = 0; i < count; i++)
        error_append(finder->error, "\n    %.*s@%" PRIu64, (int)sets[i].parts.prefix, sets[i].name,
                     sets[i].parts.total);
    return TFRD_ERROR_USAGE;
}

static void warn_of_incomplete_sets(struct finder *finder, size_t first)
{
    struct set sets[MAX_SETS];
    for (size_t i = 0, count = find_sets(finder, first, sets); i < count && finder->warning.size < 2048; i++) {
        if (sets[i].found < sets[i].parts.total)
            buffer_printf(&finder->warning, "%sthe shard set %.*s is incomplete: found %" PRIu64 " of %" PRIu64,
                          finder->warning.size ? "\n" : "", (int)sets[i].parts.prefix, sets[i].name, sets[i].found,
                          sets[i].parts.total);
    }
}

/* Subfolders are passed over, but for Spark's partitions, which are named key=value. */
static int add_folder(struct finder *finder, const char *folder, int depth)
{
    struct listing listing;
    size_t first = file_count(finder);
    bool is_partitioned = false;
    int code = list(finder, folder, &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        if (name_is_sidecar(listing.names[i]))
            continue;
        unsigned mode = 0;
        char *path = path_join(folder, listing.names[i], false);
        code = path ? add_if_file(finder, path, &mode) : error_memory(finder->error);
        if (!code && S_ISDIR(mode) && strchr(listing.names[i], '=') && depth < MAX_DEPTH) {
            is_partitioned = true;
            code = add_folder(finder, path, depth + 1);
        }
        free(path);
    }
    name_list_free(listing.names, listing.count);
    return code || is_partitioned ? code : refuse_several_sets(finder, folder, first);
}

static int add_path(struct finder *finder, const char *path, unsigned *mode)
{
    int code = add_if_file(finder, path, mode);
    return !code && S_ISDIR(*mode) ? add_folder(finder, path, 0) : code;
}

static int add_matches(struct finder *finder, const char *folder, const char *pattern, int depth);

static int descend(struct finder *finder, const char *folder, const char *name, const char *rest, int depth)
{
    unsigned mode;
    char *path = path_join(folder, name, finder->request->roots);
    int code = !path   ? error_memory(finder->error)
               : *rest ? add_matches(finder, path, rest, depth + 1)
                       : add_path(finder, path, &mode);
    free(path);
    return code;
}

/* "**" stands for any run of folders, links aside. */
static int add_deep_matches(struct finder *finder, const char *folder, const char *pattern, const char *rest, int depth)
{
    struct listing listing = {0};
    int code = *rest ? add_matches(finder, folder, rest, depth + 1) : add_folder(finder, folder, MAX_DEPTH);
    if (!code)
        code = list(finder, folder, &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        struct stat status;
        char *path = path_join(folder, listing.names[i], false);
        if (!path)
            code = error_memory(finder->error);
        else if (!name_is_sidecar(listing.names[i]) && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            code = add_matches(finder, path, pattern, depth + 1);
        free(path);
    }
    name_list_free(listing.names, listing.count);
    return code;
}

static int add_matches(struct finder *finder, const char *folder, const char *pattern, int depth)
{
    size_t size = strcspn(pattern, "/");
    const char *rest = pattern + size + strspn(pattern + size, "/");
    if (depth > 4 * MAX_DEPTH)
        return TFRD_OK;
    if (size == 2 && strncmp(pattern, "**", 2) == 0)
        return add_deep_matches(finder, folder, pattern, rest, depth);
    char *part = strndup(pattern, size), *literal = part ? path_join(folder, part, false) : NULL;
    struct listing listing = {0};
    int code;
    if (!literal)
        code = error_memory(finder->error);
    else if (!strpbrk(part, "*?[") || access(literal, F_OK) == 0)
        code = descend(finder, folder, part, rest, depth);
    else
        code = list(finder, folder, &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const char *name = listing.names[i];
        if (fnmatch(part, name, FNM_PERIOD) == 0 && (*rest || !name_is_sidecar(name)))
            code = descend(finder, folder, name, rest, depth);
    }
    name_list_free(listing.names, listing.count);
    free(literal);
    free(part);
    return code;
}

/* `path` is FOLDER/NAME@N, perhaps with a suffix that the shards must have too. */
static int add_set(struct finder *finder, const char *path)
{
    const char *name = io_base_name(path), *at = strrchr(name, '@');
    char *suffix, *folder = strndup(path, (size_t)(name - path));
    uint64_t total = strtoull(at + 1, &suffix, 10);
    struct listing listing = {0};
    int code = folder ? list(finder, folder, &listing) : error_memory(finder->error);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const char *found = listing.names[i];
        struct set_name set;
        if (name_parse_set(found, &set) && set.total == total && set.prefix == (size_t)(at - name) &&
            memcmp(found, name, set.prefix) == 0 && !name_is_sidecar(found) && strlen(found) >= strlen(suffix) &&
            strcmp(found + strlen(found) - strlen(suffix), suffix) == 0)
            code = descend(finder, folder, found, "", 0);
    }
    name_list_free(listing.names, listing.count);
    free(folder);
    return code;
}

static int explain_nothing(struct finder *finder, const char *path, unsigned mode)
{
    if (S_ISDIR(mode))
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "the folder %s holds no shards\n  hidden files, sidecars and subfolders are passed over; "
                         "%s/** takes every subfolder too",
                         path, path);
    if (mode)
        return error_set(finder->error, TFRD_ERROR_USAGE,
                         "%s is not a regular file\n  save the records to one first, as `tfrd pack` does", path);
    return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                     "no file matches \"%s\"\n  looked for %s\n"
                     "  a source is a file, a folder, a glob, name@N or the name of a configured dataset",
                     finder->entry, path);
}

static int add_entry(struct finder *finder)
{
    const struct source_request *request = finder->request;
    const char *entry = finder->entry, *at = strrchr(io_base_name(entry), '@');
    if (!*entry)
        return error_set(finder->error, TFRD_ERROR_USAGE, "the source is empty\n  name a file, a folder or a glob");
    if (strstr(entry, "://"))
        return error_set(finder->error, TFRD_ERROR_USAGE,
                         "\"%s\" is a URL, and tfrd reads only files\n  copy the shards here, or mount the store",
                         entry);
    char *path = path_join(request->folder, entry, request->roots);
    if (!path)
        return error_memory(finder->error);

    size_t first = file_count(finder);
    unsigned mode;
    int code = add_path(finder, path, &mode);
    if (!code && !mode && at && at[1] >= '0' && at[1] <= '9')
        code = add_set(finder, path);
    if (!code && !mode && file_count(finder) == first && strpbrk(entry, "*?["))
        code = add_matches(finder, entry[0] == '/' ? "/" : request->folder, entry + strspn(entry, "/"), 0);
    if (!code && !request->lenient && file_count(finder) == first)
        code = explain_nothing(finder, path, mode);
    if (!code && !request->lenient && !S_ISREG(mode))
        warn_of_incomplete_sets(finder, first);
    free(path);
    return code;
}

static void let_files_settle(const struct source *source)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t now_ns = now.tv_sec * 1000000000 + now.tv_nsec, youngest = SETTLE_NS;
    for (size_t i = 0; i < source->count; i++) {
        int64_t changed_ns = source->files[i].identity.changed_ns;
        if (changed_ns <= now_ns && changed_ns > now_ns - youngest)
            youngest = now_ns - changed_ns;
    }
    if (youngest < SETTLE_NS)
        nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS - youngest}, NULL);
}

int source_init(struct source *source, const struct source_request *request, tfrd_error *error)
{
    struct finder finder = {.request = request, .error = error, .names_left = 4 * request->limits.shards + 4096};
    int code = TFRD_OK;
    if (request->entry_count == 0)
        code = error_set(error, TFRD_ERROR_NOT_FOUND, "the source is an empty list\n  did a glob match nothing?");
    for (size_t i = 0; !code && i < request->entry_count; i++) {
        finder.entry = request->entries[i];
        code = add_entry(&finder);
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
        free(source->files[i].path);
    free(source->files);
    free(source->warning);
    *source = (struct source){0};
}
