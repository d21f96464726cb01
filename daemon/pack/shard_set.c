#include "pack/shard_set.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"
#include "base/text.h"
#include "pack/staged_file.h"
#include "record/frame.h"
#include "storage/name.h"
#include "storage/path.h"

#define CLASSES ".classes.txt"

static const char *const suffixes[] = {
    [COMPRESSION_NONE] = ".tfrecord",
    [COMPRESSION_GZIP] = ".tfrecord.gz",
    [COMPRESSION_ZLIB] = ".tfrecord.zz",
};

static bool ends_with(const char *text, const char *end)
{
    return text_ends_with(bytes_of(text), end);
}

static struct staged_file **files_of(const struct shard_set *set)
{
    return (struct staged_file **)set->files.data;
}

static size_t file_count(const struct shard_set *set)
{
    return set->files.size / sizeof(struct staged_file *);
}

static int fail_to_write(const struct shard_set *set, tfrd_error *error)
{
    int code = error_system(error, errno, "cannot write %s", set->settings.path);
    error_append(error, "\n  %snothing was written under that name",
                 code == TFRD_ERROR_LIMIT ? "make room, or write somewhere else; " : "");
    return code;
}

/* Whether an earlier run with this OUT could have written the file. The other parts of the same set are not that. */
static bool is_earlier_output(const struct shard_set *set, const char *name)
{
    const struct output_settings *settings = &set->settings;
    const char *base = io_base_name(settings->path);
    if (!text_starts_with(bytes_of(name), base))
        return false;
    const char *rest = name + strlen(base);
    if (strcmp(rest, CLASSES) == 0)
        return !settings->part_count;
    if (set->is_single)
        return *rest == '\0';

    bool has_suffix = false;
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
        has_suffix |= ends_with(name, suffixes[i]);
    struct set_name member;
    if (!has_suffix || !name_parse_set(name, &member) || member.prefix != strlen(base))
        return false;
    return !settings->part_count || member.total != settings->part_count || member.number == settings->part;
}

static int clear_earlier_file(const struct shard_set *set, const char *name, bool removes, tfrd_error *error)
{
    if (!set->settings.force)
        return error_set(error, TFRD_ERROR_USAGE, "%s/%s exists\n  pass --force (in Python, force=True) to replace it",
                         set->folder, name);
    bool is_replaced_by_rename = set->is_single && !ends_with(name, CLASSES);
    if (!removes || is_replaced_by_rename)
        return TFRD_OK;
    char *path = io_format("%s/%s", set->folder, name);
    int code = path ? TFRD_OK : error_memory(error);
    if (path && unlink(path) != 0 && errno != ENOENT) /* the writer of another part may have been first */
        code = error_system(error, errno, "cannot remove %s", path);
    free(path);
    return code;
}

/* Refuses an earlier output unless forced, and then removes it if `removes`. */
static int clear_earlier_output(const struct shard_set *set, bool removes, tfrd_error *error)
{
    char **names;
    size_t count;
    int number = name_list_folder(set->folder, SIZE_MAX, &names, &count);
    if (number)
        return error_system(error, number, "cannot list %s", set->folder);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        if (is_earlier_output(set, names[i]))
            code = clear_earlier_file(set, names[i], removes, error);
    }
    name_list_free(names, count);
    return code;
}

static int add_file(struct shard_set *set, tfrd_error *error)
{
    if (!buffer_reserve(&set->files, sizeof(struct staged_file *)))
        return error_memory(error);
    struct staged_file *file = staged_file_new(set->folder, (enum compression)set->settings.compression);
    if (!file)
        return fail_to_write(set, error);
    buffer_append(&set->files, &file, sizeof(struct staged_file *));
    return TFRD_OK;
}

static int settle_names(struct shard_set *set, tfrd_error *error)
{
    struct output_settings *settings = &set->settings;
    const char *path = settings->path;
    const char *base = io_base_name(path);
    bool is_gzip = ends_with(path, ".tfrecord.gz") || ends_with(path, ".tfrecords.gz");
    set->is_single = is_gzip || ends_with(path, ".tfrecord") || ends_with(path, ".tfrecords");
    if (path_is_url(path))
        return error_set(error, TFRD_ERROR_USAGE,
                         "the output is a URL, and shards are written only to a folder\n"
                         "  write them to one, then upload them");
    if (name_is_sidecar(base) || !*base)
        return error_set(error, TFRD_ERROR_USAGE, "the output \"%s\" needs a name that is not hidden, as in out/train",
                         path);
    if (set->is_single && (settings->shards > 1 || settings->part_count))
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s is one file, and cannot be several shards\n  leave the suffix out", path);
    if (settings->part_count && settings->shards)
        return error_set(error, TFRD_ERROR_USAGE, "a part is one shard\n  give either the part or a number of shards");
    if (is_gzip && settings->compression >= 0 && settings->compression != COMPRESSION_GZIP)
        return error_set(error, TFRD_ERROR_USAGE, "%s is named as gzip, but another compression was asked for", path);

    settings->compression = is_gzip ? COMPRESSION_GZIP : MAX(settings->compression, COMPRESSION_NONE);
    if (set->is_single || settings->part_count)
        settings->shards = 1;
    set->folder = base > path ? strndup(path, MAX((size_t)(base - path) - 1, 1)) : strdup(".");
    return set->folder ? TFRD_OK : error_memory(error);
}

/* Mounts of buckets cannot, and that should not come out only when all is written. */
static int check_renaming(const struct shard_set *set, tfrd_error *error)
{
    struct staged_file *probe = staged_file_new(set->folder, COMPRESSION_NONE);
    if (!probe)
        return fail_to_write(set, error);
    int code = TFRD_OK;
    if (!staged_file_try_renaming(probe)) {
        code = error_system(error, errno, "cannot rename a file in %s", set->folder);
        error_append(error,
                     "\n  shards get their names when they are whole: write to a local disk, and copy them there");
    }
    staged_file_free(probe);
    return code;
}

/* The length of the part of `folder` that exists. */
static size_t existing_length(char *folder)
{
    size_t length = strlen(folder);
    while (length > 0) {
        char kept = folder[length];
        folder[length] = '\0';
        bool exists = access(folder, F_OK) == 0;
        folder[length] = kept;
        if (exists)
            break;
        const char *slash = memrchr(folder, '/', length);
        length = slash ? (size_t)(slash - folder) : 0;
    }
    return length;
}

static void remove_made_folders(char *folder, size_t existing)
{
    while (strlen(folder) > existing) {
        rmdir(folder);
        char *slash = strrchr(folder, '/');
        *(slash ? slash : folder) = '\0';
    }
}

int shard_set_init(struct shard_set *set, const struct output_settings *settings, tfrd_error *error)
{
    *set = (struct shard_set){.settings = *settings};
    int code = settle_names(set, error);
    if (code)
        return code;

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);

    size_t existing = existing_length(set->folder);
    code = io_make_folders(set->folder, 0777) ? check_renaming(set, error) : fail_to_write(set, error);
    if (code) {
        remove_made_folders(set->folder, existing);
        return code;
    }
    return clear_earlier_output(set, false, error);
}

void shard_set_clear(struct shard_set *set)
{
    for (size_t i = 0; i < file_count(set); i++)
        staged_file_free(files_of(set)[i]);
    staged_file_free(set->classes);
    set->classes = NULL;
    set->files.size = 0;
    set->records = 0;
    set->bytes = 0;
}

void shard_set_deinit(struct shard_set *set)
{
    shard_set_clear(set);
    char **paths = (char **)set->paths.data;
    for (size_t i = 0; i < set->paths.size / sizeof *paths; i++)
        free(paths[i]);
    buffer_deinit(&set->paths);
    buffer_deinit(&set->files);
    free(set->folder);
}

/* The place of the file that takes the next record, which may be the first that does not exist yet. */
static size_t next_file(const struct shard_set *set)
{
    size_t count = file_count(set);
    if (set->settings.shards)
        return set->records % set->settings.shards;
    if (count && staged_file_size(files_of(set)[count - 1]) < set->settings.shard_bytes)
        return count - 1;
    return count;
}

int shard_set_write(struct shard_set *set, struct bytes payload, tfrd_error *error)
{
    size_t at = next_file(set);
    assert(at <= file_count(set));
    if (at == file_count(set)) {
        if (at > 0 && !set->settings.shards && !staged_file_finish(files_of(set)[at - 1]))
            return fail_to_write(set, error);
        if (add_file(set, error))
            return error->code;
    }
    uint8_t header[FRAME_HEADER], footer[FRAME_FOOTER];
    frame_write_header(header, payload.size);
    store32(footer, crc_masked(payload.data, payload.size));
    struct staged_file *file = files_of(set)[at];
    if (!staged_file_write(file, header, sizeof header) || !staged_file_write(file, payload.data, payload.size) ||
        !staged_file_write(file, footer, sizeof footer))
        return fail_to_write(set, error);
    set->records++;
    return TFRD_OK;
}

int shard_set_write_classes(struct shard_set *set, struct bytes text, tfrd_error *error)
{
    assert(!set->classes);
    set->classes = staged_file_new(set->folder, COMPRESSION_NONE);
    if (!set->classes || !staged_file_write(set->classes, text.data, text.size))
        return fail_to_write(set, error);
    return TFRD_OK;
}

static char *final_path(const struct shard_set *set, size_t at)
{
    const struct output_settings *settings = &set->settings;
    if (set->is_single)
        return strdup(settings->path);
    uint64_t number = settings->part_count ? settings->part : at;
    uint64_t total = settings->part_count ? settings->part_count : file_count(set);
    return io_format("%s-%05" PRIu64 "-of-%05" PRIu64 "%s", settings->path, number, total,
                     suffixes[settings->compression]);
}

static bool publish_classes(struct shard_set *set)
{
    char *path = io_format("%s" CLASSES, set->settings.path);
    bool is_published = path && staged_file_publish(set->classes, path);
    free(path);
    return is_published;
}

/* All of the shards, or none. */
static bool publish_shards(struct shard_set *set)
{
    for (size_t i = 0; i < file_count(set); i++) {
        char *path = final_path(set, i);
        if (!path || !buffer_append(&set->paths, &path, sizeof path)) {
            free(path);
            return false;
        }
    }
    char **paths = (char **)set->paths.data;
    for (size_t i = 0; i < file_count(set); i++) {
        if (staged_file_publish(files_of(set)[i], paths[i]))
            continue;
        int number = errno;
        while (i > 0)
            unlink(paths[--i]);
        errno = number;
        return false;
    }
    return true;
}

/* All are finished before any is waited for, so that the disk works on them together. */
static bool secure_files(struct shard_set *set)
{
    for (size_t i = 0; i < file_count(set); i++) {
        if (!staged_file_finish(files_of(set)[i]))
            return false;
    }
    for (size_t i = 0; i < file_count(set); i++) {
        if (!staged_file_secure(files_of(set)[i]))
            return false;
        set->bytes += staged_file_size(files_of(set)[i]);
    }
    return !set->classes || staged_file_secure(set->classes);
}

int shard_set_commit(struct shard_set *set, tfrd_error *error)
{
    while (file_count(set) < MAX(set->settings.shards, 1)) {
        if (add_file(set, error))
            return error->code;
    }
    if (!secure_files(set))
        return fail_to_write(set, error);

    /* The old set goes first, so that no moment shows a mixture. Only kill -9 can come between these few calls. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int code = clear_earlier_output(set, true, error);
    if (!code && ((set->classes && !publish_classes(set)) || !publish_shards(set)))
        code = fail_to_write(set, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return code;
}
