#include "storage/source.h"

#include <stdlib.h>
#include <time.h>

#include "proto/quantity.h"
#include "storage/bundle_search.h"
#include "storage/path.h"
#include "storage/pattern.h"
#include "storage/settings.h"
#include "storage/shard_sets.h"

#define FEW_ENTRIES 8 /* are looked at one by one */

/* File times tick coarsely. Once a file is older than this, any later write changes them. */
#define SETTLE_NS 12000000

static bool looks_like_folded_url(const char *entry)
{
    static const char *const starts[] = {"s3:/", "gs:/", "http:/", "https:/"};
    for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
        if (strncmp(entry, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    return false;
}

static int explain_nothing(struct finder *finder, enum file_type type)
{
    const char *path = finder->path;
    if (type == FILE_FOLDER)
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "the folder %s holds no shards\n  hidden files, sidecars and subfolders are passed over; "
                         "name a subfolder, or take them all with %s/**",
                         path, path);
    if (type == FILE_SPECIAL)
        return error_set(finder->error, TFRD_ERROR_USAGE,
                         "%s is not a regular file\n  save the records to one first, as `tfrd pack` does", path);
    if (!storage_can_list(finder->storage))
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "there is no file %s\n  a web server has no listing, so name one file, a list of files, or "
                         "name@N for name-00000-of-0000N",
                         path);
    if (path_is_url(path))
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "no object matches %s\n  a source in a bucket is an object, a folder, a glob or name@N", path);
    if (looks_like_folded_url(finder->entry))
        return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                         "no file matches \"%.*s...\"\n  a URL needs two slashes; give it as a string, since "
                         "pathlib.Path drops one",
                         (int)strcspn(finder->entry, "/") + 1, finder->entry);
    return error_set(finder->error, TFRD_ERROR_NOT_FOUND,
                     "no file matches \"%s\"\n  looked for %s\n"
                     "  a source is a file, a folder, a glob, name@N or the name of a configured dataset",
                     finder->entry, path);
}

static int add_as_pattern(struct finder *finder)
{
    size_t first = finder_count(finder);
    int code = pattern_is_set(finder) ? pattern_add_set(finder) : TFRD_OK;
    if (!code && finder_count(finder) == first && pattern_is_glob(finder))
        code = pattern_add_glob(finder);
    return code;
}

/* What is there under the entry's very name wins over any other meaning. */
static int add_local_entry(struct finder *finder, enum file_type *type)
{
    int code = pattern_add_path(finder, finder->path, NULL, type);
    return !code && *type == FILE_ABSENT ? add_as_pattern(finder) : code;
}

/* Every guess costs a request, and may be denied. So the likeliest meaning is tried first. */
static int add_url_entry(struct finder *finder, bool has_final_slash, enum file_type *type)
{
    size_t first = finder_count(finder);
    const struct listing_entry *known = snapshot_find(&finder->snapshot, finder->storage, finder->path);
    int code = known ? TFRD_OK : add_as_pattern(finder);
    if (code || finder_count(finder) > first)
        return code;
    if (has_final_slash)
        code = pattern_add_folder(finder, finder->path);
    if (code || finder_count(finder) > first)
        return code;
    return pattern_add_path(finder, finder->path, known, type);
}

/* A listing may be allowed where reading is not, and an index that is at hand would hide that until the first batch. */
static int check_readable(struct finder *finder, const struct shard_file *file)
{
    struct shard_file again;
    enum file_type type;
    struct stat_request request = {.path = file->path, .cancel = finder->request->cancel, .wants_file = true};
    int code = storage_stat(finder->storage, &request, &again, &type, finder->error);
    file_deinit(&again);
    return code;
}

static int add_entry(struct finder *finder, const char *entry, struct buffer *warning)
{
    int code = finder_enter(finder, entry);
    if (code)
        return code;
    size_t first = finder_count(finder);
    enum file_type type = FILE_ABSENT;
    bool is_url = path_is_url(finder->path);
    code = is_url ? add_url_entry(finder, entry[strlen(entry) - 1] == '/', &type) : add_local_entry(finder, &type);
    if (code || finder->request->lenient)
        return code;
    bool is_for_splits = finder->request->is_for_splits;
    if (finder_count(finder) == first)
        return is_for_splits && type == FILE_FOLDER ? TFRD_OK : explain_nothing(finder, type);
    if (type != FILE_REGULAR && !is_for_splits)
        shard_sets_warn_of_gaps(finder_files(finder, first), finder_count(finder) - first, warning);
    return is_url && first == 0 ? check_readable(finder, finder_files(finder, 0)) : TFRD_OK;
}

/* A long list of URLs is cheaper to find in a listing of the folder that has them all. */
static int look_ahead_at_list(struct finder *finder)
{
    const struct source_request *request = finder->request;
    if (request->entry_count <= FEW_ENTRIES || !path_is_url(request->entries[0]))
        return TFRD_OK;
    int code = finder_enter(finder, request->entries[0]);
    char *folder = code ? NULL : strdup(finder->path);
    if (!folder)
        return code;
    for (size_t i = 0; i < request->entry_count; i++) {
        if (strncmp(request->entries[i], folder, path_top_size(folder)) == 0)
            path_cut_to_folder_of(folder, request->entries[i]);
    }
    finder_look_ahead(finder, folder, "", 1000 + 4 * request->entry_count);
    free(folder);
    return TFRD_OK;
}

static int find_stored_indexes(struct finder *finder, struct buffer *warning)
{
    const struct source_request *request = finder->request;
    struct bundle_search_request search = {finder_files(finder, 0), finder_count(finder), request->roots,
                                           .cancel = request->cancel};

    /* A service's dataset has no roots to keep the search inside. */
    search.stays_below = !request->roots && settings_is_on(request->settings, SETTING_IS_SERVICE, false);
    int code = TFRD_OK;
    if (request->index_place) {
        code = finder_enter(finder, request->index_place);
        if (!code)
            code = finder_check_roots(finder, finder->path);
        search.storage = finder->storage;
        search.folder = finder->path;
    }
    bool is_missing = false;
    if (!code)
        code = bundle_search_attach(&search, &is_missing, finder->error);
    if (code && request->index_place)
        error_prepend(finder->error, "index: ");
    if (!code && is_missing && !request->lenient && !request->stores_index)
        buffer_printf(warning, "%sno index is stored in %s; `tfrd index SOURCE --index %s` stores it",
                      warning->size ? "\n" : "", search.folder, search.folder);
    return code;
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
    *source = (struct source){0};
    if (request->entry_count == 0)
        return error_set(error, TFRD_ERROR_NOT_FOUND, "the source is an empty list\n  did a glob match nothing?");
    struct finder finder;
    struct buffer warning = {0};
    finder_init(&finder, request, error);
    int code = look_ahead_at_list(&finder);
    for (size_t i = 0; !code && i < request->entry_count; i++)
        code = add_entry(&finder, request->entries[i], &warning);
    if (!code)
        code = find_stored_indexes(&finder, &warning);
    *source = (struct source){(struct shard_file *)finder.files.data, finder_count(&finder), (char *)warning.data};
    finder_deinit(&finder);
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

int source_locate(const struct source_request *request, const char *name, struct storage **storage, char **path,
                  tfrd_error *error)
{
    struct finder finder;
    finder_init(&finder, request, error);
    int code = finder_enter(&finder, name);
    if (!code)
        code = finder_check_roots(&finder, finder.path);
    *path = code ? NULL : strdup(finder.path);
    *storage = *path ? storage_ref(finder.storage) : NULL;
    finder_deinit(&finder);
    return code || *path ? code : error_memory(error);
}

int source_stat(const struct source_request *request, const char *path, struct shard_file *file, enum file_type *type,
                tfrd_error *error)
{
    struct finder finder;
    finder_init(&finder, request, error);
    *type = FILE_ABSENT;
    int code = finder_enter(&finder, path);
    if (!code)
        code = finder_look(&finder, finder.path, NULL, file, type);
    finder_deinit(&finder);
    return code;
}

int source_list_folder(const struct source_request *request, const char *folder, struct listing *listing,
                       tfrd_error *error)
{
    struct finder finder;
    finder_init(&finder, request, error);
    *listing = (struct listing){0};
    int code = finder_enter(&finder, folder);
    if (!code)
        code = finder_list(&finder, finder.path, "", listing);
    finder_deinit(&finder);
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
        code = file_read_whole(&file, request->cancel, content, error);
    file_deinit(&file);
    return code;
}
