#include "pack/shard_set.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"
#include "pack/draft.h"
#include "record/frame.h"
#include "storage/name.h"

#define CLASSES ".classes.txt"

static const char *const suffixes[] = {".tfrecord", ".tfrecord.gz", ".tfrecord.zz"}; /* by compression */

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static struct draft **drafts_of(const struct shard_set *set)
{
    return (struct draft **)set->files.data;
}

static size_t draft_count(const struct shard_set *set)
{
    return set->files.size / sizeof(struct draft *);
}

static int fail_to_write(const struct shard_set *set, tfrd_error *error)
{
    int code = error_system(error, errno, "cannot write %s", set->settings.path);
    error_append(error, "\n  %snothing was written under that name",
                 code == TFRD_ERROR_LIMIT ? "make room, or write somewhere else; " : "");
    return code;
}

/* Whether an earlier run with this OUT could have written the file. */
static bool is_ours(const struct shard_set *set, const char *name)
{
    const char *base = io_base_name(set->settings.path), *rest = name + strlen(base);
    struct set_name parts;
    if (strncmp(name, base, strlen(base)) != 0)
        return false;
    if (strcmp(rest, CLASSES) == 0 || set->is_single)
        return strcmp(rest, CLASSES) == 0 || !*rest;
    bool has_suffix = false;
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
        has_suffix |= ends_with(name, suffixes[i]);
    return has_suffix && name_parse_set(name, &parts) && parts.prefix == strlen(base);
}

static int find_earlier(const struct shard_set *set, bool removes, tfrd_error *error)
{
    char **names;
    size_t count;
    int number = name_list_folder(set->folder, SIZE_MAX, &names, &count);
    int code = number ? error_system(error, number, "cannot list %s", set->folder) : TFRD_OK;
    for (size_t i = 0; !code && i < count; i++) {
        char *path = is_ours(set, names[i]) ? io_format("%s/%s", set->folder, names[i]) : NULL;
        bool is_replaced = set->is_single && !ends_with(names[i], CLASSES); /* in one step, by the rename */
        if (path && !set->settings.force)
            code = error_set(error, TFRD_ERROR_USAGE, "%s exists\n  pass --force (in Python, force=True) to replace it",
                             path);
        else if (path && removes && !is_replaced && unlink(path) != 0)
            code = error_system(error, errno, "cannot remove %s", path);
        free(path);
    }
    name_list_free(names, count);
    return code;
}

static int add_draft(struct shard_set *set, tfrd_error *error)
{
    struct draft *draft = buffer_reserve(&set->files, sizeof draft)
                              ? draft_new(set->folder, (enum compression)set->settings.compression)
                              : NULL;
    return draft && buffer_append(&set->files, &draft, sizeof draft) ? TFRD_OK : fail_to_write(set, error);
}

int shard_set_init(struct shard_set *set, const struct output_settings *settings, tfrd_error *error)
{
    const char *path = settings->path, *base = io_base_name(path);
    bool is_gzip = ends_with(path, ".tfrecord.gz") || ends_with(path, ".tfrecords.gz");
    *set = (struct shard_set){*settings, is_gzip || ends_with(path, ".tfrecord") || ends_with(path, ".tfrecords"),
                              base > path ? strndup(path, MAX((size_t)(base - path) - 1, 1)) : strdup(".")};
    if (!set->folder)
        return error_memory(error);
    if (name_is_sidecar(base) || !*base)
        return error_set(error, TFRD_ERROR_USAGE, "the output \"%s\" needs a name that is not hidden, as in out/train",
                         path);
    if (set->is_single && settings->shards > 1)
        return error_set(error, TFRD_ERROR_USAGE,
                         "%s is one file, and cannot be several shards\n  leave the suffix out", path);
    if (is_gzip && settings->compression >= 0 && settings->compression != COMPRESSION_GZIP)
        return error_set(error, TFRD_ERROR_USAGE, "%s is named as gzip, but another compression was asked for", path);
    set->settings.compression = is_gzip ? COMPRESSION_GZIP : MAX(settings->compression, COMPRESSION_NONE);
    set->settings.shards = set->is_single ? 1 : settings->shards;

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);
    if (!io_make_folders(set->folder, 0777))
        return fail_to_write(set, error);
    int code = find_earlier(set, false, error);
    return code ? code : add_draft(set, error);
}

void shard_set_clear(struct shard_set *set)
{
    for (size_t i = 0; i < draft_count(set); i++)
        draft_free(drafts_of(set)[i]);
    draft_free(set->sidecar);
    set->sidecar = NULL;
    set->files.size = set->records = set->bytes = 0;
}

void shard_set_deinit(struct shard_set *set)
{
    shard_set_clear(set);
    for (size_t at = 0; at < set->paths.size; at += sizeof(char *))
        free(*(char **)(set->paths.data + at));
    buffer_deinit(&set->paths);
    buffer_deinit(&set->files);
    free(set->folder);
}

int shard_set_write(struct shard_set *set, struct bytes payload, tfrd_error *error)
{
    size_t count = draft_count(set),
           at = set->settings.shards ? set->records % set->settings.shards : MAX(count, 1) - 1;
    if (!set->settings.shards && count && draft_size(drafts_of(set)[at]) >= set->settings.shard_bytes &&
        !draft_finish(drafts_of(set)[at++]))
        return fail_to_write(set, error);
    if (at == count && add_draft(set, error))
        return error->code;
    uint8_t header[FRAME_HEADER], footer[FRAME_FOOTER];
    frame_write_header(header, payload.size);
    store32(footer, crc_masked(payload.data, payload.size));
    struct draft *draft = drafts_of(set)[at];
    set->records++;
    return draft_write(draft, header, sizeof header) && draft_write(draft, payload.data, payload.size) &&
                   draft_write(draft, footer, sizeof footer)
               ? TFRD_OK
               : fail_to_write(set, error);
}

int shard_set_write_classes(struct shard_set *set, struct bytes text, tfrd_error *error)
{
    set->sidecar = draft_new(set->folder, COMPRESSION_NONE);
    return set->sidecar && draft_write(set->sidecar, text.data, text.size) ? TFRD_OK : fail_to_write(set, error);
}

static bool publish(struct shard_set *set)
{
    const char *out = set->settings.path;
    size_t count = draft_count(set);
    char *classes = io_format("%s" CLASSES, out);
    bool ok = classes && buffer_reserve(&set->paths, count * sizeof(char *)) &&
              (!set->sidecar || draft_publish(set->sidecar, classes));
    for (size_t i = 0; ok && i < count; i++) {
        char *path = set->is_single
                         ? strdup(out)
                         : io_format("%s-%05zu-of-%05zu%s", out, i, count, suffixes[set->settings.compression]);
        if ((ok = path && draft_publish(drafts_of(set)[i], path)))
            buffer_append(&set->paths, &path, sizeof path);
        else
            free(path);
    }
    int number = errno;
    for (size_t at = 0; !ok && at < set->paths.size; at += sizeof(char *))
        unlink(*(char **)(set->paths.data + at));
    free(classes);
    errno = number;
    return ok;
}

int shard_set_commit(struct shard_set *set, tfrd_error *error)
{
    while (draft_count(set) < MAX(set->settings.shards, 1)) {
        if (add_draft(set, error))
            return error->code;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < draft_count(set); i++)
        ok = draft_finish(drafts_of(set)[i]);
    for (size_t i = 0; ok && i < draft_count(set); i++) {
        ok = draft_secure(drafts_of(set)[i]);
        set->bytes += draft_size(drafts_of(set)[i]);
    }
    if (!ok || (set->sidecar && !draft_secure(set->sidecar)))
        return fail_to_write(set, error);

    /* The old set goes first, so that no moment shows a mixture. Only kill -9 can come between these few calls. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int code = find_earlier(set, true, error);
    if (!code && !publish(set))
        code = fail_to_write(set, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return code;
}
