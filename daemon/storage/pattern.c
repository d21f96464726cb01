#include "storage/pattern.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "storage/name.h"
#include "storage/path.h"
#include "storage/shard_sets.h"

#define MAX_PARTITION_DEPTH 32
#define MAX_PATTERN_DEPTH 128
#define WILDCARDS "*?["
#define FEW_FOLDERS 4 /* are listed one by one */
#define FEW_SHARDS 16 /* are looked at one by one */
#define FILES_IN_A_PAGE 1000

/* For the subfolders that match `part`, one listing of everything may take fewer requests than one of each. */
static void look_ahead_at_folders(struct finder *finder, const char *folder, const struct listing *listing,
                                  const char *part)
{
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++)
        count += listing->entries[i].is_folder && fnmatch(part, listing->entries[i].name, FNM_PERIOD) == 0;
    if (count > FEW_FOLDERS)
        finder_look_ahead(finder, folder, "", count * FILES_IN_A_PAGE);
}

/* Subfolders are passed over, but for Spark's partitions, which are named key=value. */
static int add_folder(struct finder *finder, const char *folder, int depth)
{
    size_t first = finder_count(finder);
    bool is_partitioned = false;
    struct listing listing;
    int code = finder_list(finder, folder, "", &listing);
    if (depth < MAX_PARTITION_DEPTH)
        look_ahead_at_folders(finder, folder, &listing, "*=*");
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        if (name_is_sidecar(entry->name))
            continue;
        enum file_type type = FILE_ABSENT;
        char *path = path_join(folder, entry->name, false);
        code = path ? finder_add_if_file(finder, path, entry, &type) : error_memory(finder->error);
        if (!code && type == FILE_FOLDER && strchr(entry->name, '=') && depth < MAX_PARTITION_DEPTH) {
            is_partitioned = true;
            code = add_folder(finder, path, depth + 1);
        }
        free(path);
    }
    listing_deinit(&listing);
    if (!code)
        finder_drop_sidecars(finder, first);
    const struct source_request *request = finder->request;
    if (code || is_partitioned || request->lenient || request->takes_all_sets || request->is_for_splits)
        return code;
    return shard_sets_refuse_several(finder_files(finder, first), finder_count(finder) - first, folder, finder->error);
}

int pattern_add_folder(struct finder *finder, const char *folder)
{
    return add_folder(finder, folder, 0);
}

int pattern_add_path(struct finder *finder, const char *path, const struct listing_entry *entry, enum file_type *type)
{
    int code = finder_add_if_file(finder, path, entry, type);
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
    int code = *rest ? add_matches(finder, path, rest, depth + 1) : pattern_add_path(finder, path, entry, &type);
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
    code = finder_list(finder, folder, "", &listing);
    look_ahead_at_folders(finder, folder, &listing, "*");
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
        code = finder_list(finder, folder, prefix, &listing);
    if (!code)
        look_ahead_at_folders(finder, folder, &listing, part);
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

bool pattern_is_glob(const struct finder *finder)
{
    return storage_can_list(finder->storage) && strpbrk(finder->entry, WILDCARDS);
}

int pattern_add_glob(struct finder *finder)
{
    const char *entry = finder->entry;
    size_t first = finder_count(finder);
    size_t top = path_is_url(entry) ? path_top_size(entry) : strspn(entry, "/");
    char *folder = top ? strndup(entry, top) : strdup(finder->request->folder);
    int code =
        folder ? add_matches(finder, folder, entry + top + strspn(entry + top, "/"), 0) : error_memory(finder->error);
    free(folder);
    if (!code)
        finder_drop_sidecars(finder, first);
    return code;
}

bool pattern_is_set(const struct finder *finder)
{
    const char *at = strrchr(io_base_name(finder->path), '@');
    return at && at[1] >= '0' && at[1] <= '9';
}

/* FOLDER/PREFIX@TOTAL, perhaps with a suffix that the shards must have too. */
struct set {
    char *folder, *prefix, *suffix;
    uint64_t total;
};

static int add_listed_set(struct finder *finder, const struct set *set)
{
    struct listing listing;
    int code = finder_list(finder, set->folder, set->prefix, &listing);
    for (size_t i = 0; !code && i < listing.count; i++) {
        const struct listing_entry *entry = &listing.entries[i];
        if (name_is_in_set(entry->name, set->prefix, set->total, set->suffix))
            code = descend(finder, set->folder, entry->name, entry, "", 0);
    }
    listing_deinit(&listing);
    return code;
}

static int add_member(struct finder *finder, const struct set *set, int digits, uint64_t number, const char *ending,
                      bool *is_there)
{
    char *path = io_format("%s/%s-%0*" PRIu64 "-of-%0*" PRIu64 "%s", set->folder, set->prefix, digits, number, digits,
                           set->total, ending);
    enum file_type type = FILE_ABSENT;
    int code = path ? finder_add_if_file(finder, path, NULL, &type) : error_memory(finder->error);
    *is_there = type == FILE_REGULAR;
    free(path);
    return code;
}

/* A web server has no listing, so the usual spellings of the first shard are tried. Gives -1 if none is there. */
static int add_first_member(struct finder *finder, const struct set *set, int *digits, const char **ending,
                            int64_t *number)
{
    static const int widths[] = {5, 4, 3, 2, 1, 6};
    const char *const endings[] = {set->suffix, ".tfrecord", ".tfrecord.gz", ".gz", ".tfrecords", ".tfrec"};
    size_t ending_count = *set->suffix ? 1 : ARRAY_SIZE(endings);
    for (size_t w = 0; w < ARRAY_SIZE(widths); w++) {
        *digits = widths[w];
        for (size_t e = 0; e < (w == 0 ? ending_count : 1); e++) {
            *ending = endings[e];
            for (*number = 0; *number <= 1; ++*number) {
                bool is_there;
                int code = add_member(finder, set, *digits, (uint64_t)*number, *ending, &is_there);
                if (code || is_there)
                    return code;
            }
        }
    }
    *number = -1;
    return TFRD_OK;
}

static int add_unlisted_set(struct finder *finder, const struct set *set)
{
    if (set->total > FEW_SHARDS)
        finder_look_ahead(finder, set->folder, set->prefix, SIZE_MAX);
    int digits;
    const char *ending;
    int64_t first;
    int code = add_first_member(finder, set, &digits, &ending, &first);
    if (code || first < 0)
        return code;

    /* A set that has a shard 1 and no shard 0 may count from 1, or lack its first. */
    uint64_t end = MIN(set->total + (uint64_t)first, finder->request->limits.shards + 2);
    for (uint64_t number = (uint64_t)first + 1; !code && number < end; number++) {
        bool is_there;
        code = add_member(finder, set, digits, number, ending, &is_there);
    }
    return code;
}

int pattern_add_set(struct finder *finder)
{
    size_t first = finder_count(finder);
    const char *name = io_base_name(finder->path);
    const char *at = strrchr(name, '@');
    struct set set = {strdup(finder->path), strndup(name, (size_t)(at - name))};
    set.total = strtoull(at + 1, &set.suffix, 10);
    int code = TFRD_OK;
    if (!set.folder || !set.prefix)
        code = error_memory(finder->error);
    else if (path_cut_last_part(set.folder))
        code = storage_can_list(finder->storage) ? add_listed_set(finder, &set) : add_unlisted_set(finder, &set);
    free(set.prefix);
    free(set.folder);
    if (!code)
        finder_drop_sidecars(finder, first);
    return code;
}
