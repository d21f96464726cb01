#include "storage/snapshot.h"

#include <assert.h>
#include <stdlib.h>

#include "base/io.h"
#include "storage/bundle.h"
#include "storage/path.h"

#define CHECKED_FILES 8

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct listing_entry *)left)->name, ((const struct listing_entry *)right)->name);
}

static void add_bundled_files(const struct bundle *bundle, const struct list_request *request, struct listing *files)
{
    files->entries = calloc(bundle->count + 1, sizeof *files->entries);
    for (size_t i = 0; files->entries && i < bundle->count; i++) {
        const struct bundle_entry *entry = &bundle->entries[i];
        const char *name = io_base_name(entry->path);
        bool has_namesake = (i > 0 && strcmp(io_base_name(entry[-1].path), name) == 0) ||
                            (i + 1 < bundle->count && strcmp(io_base_name(entry[1].path), name) == 0);
        if (has_namesake || strncmp(name, request->prefix, strlen(request->prefix)) != 0)
            continue;
        struct listing_entry *file = &files->entries[files->count++];
        *file = (struct listing_entry){strdup(name), false, strdup(entry->version), entry->facts.size};
        if (!file->name || !file->version)
            listing_deinit(files);
    }
}

static bool is_as_listed(struct storage *storage, const struct list_request *request, const struct listing_entry *entry)
{
    assert(entry->version);
    struct shard_file file = {0};
    enum file_type type = FILE_ABSENT;
    tfrd_error ignored;
    char *path = path_join(request->folder, entry->name, false);
    if (path)
        storage_stat(storage, &(struct stat_request){.path = path, .cancel = request->cancel}, &file, &type, &ignored);
    bool is_so =
        file.path && file.identity.size == entry->size && strcmp(file.version ? file.version : "", entry->version) == 0;
    file_deinit(&file);
    free(path);
    return is_so;
}

static bool list_from_bundle(struct storage *storage, const struct list_request *request, struct listing *files)
{
    struct bundle bundle;
    tfrd_error ignored;
    if (bundle_load(&bundle, storage, request->folder, request->cancel, &ignored))
        return false;
    add_bundled_files(&bundle, request, files);
    bundle_deinit(&bundle);
    for (size_t i = 0; files->count && i < CHECKED_FILES; i++) {
        if (!is_as_listed(storage, request, &files->entries[(files->count - 1) * i / (CHECKED_FILES - 1)]))
            return false;
    }
    return files->count > 0;
}

void snapshot_take(struct snapshot *snapshot, struct storage *storage, const struct list_request *request)
{
    snapshot_deinit(snapshot);
    struct list_request deep = *request;
    deep.is_deep = true;
    struct listing *files = &snapshot->files;
    tfrd_error ignored;
    bool is_taken = storage_can_list(storage)
                        ? storage_list(storage, &deep, files, &ignored) == TFRD_OK && files->count <= request->limit
                        : list_from_bundle(storage, request, files);
    snapshot->folder = is_taken && files->count ? strdup(request->folder) : NULL;
    if (!snapshot->folder) {
        snapshot_deinit(snapshot);
        return;
    }
    snapshot->storage = storage_ref(storage);
    qsort(files->entries, files->count, sizeof *files->entries, compare_names);
}

void snapshot_deinit(struct snapshot *snapshot)
{
    storage_unref(snapshot->storage);
    free(snapshot->folder);
    listing_deinit(&snapshot->files);
    *snapshot = (struct snapshot){0};
}

/* The path from the snapshot's folder, or NULL if it lies elsewhere. */
static const char *inner_path(const struct snapshot *snapshot, const struct storage *storage, const char *path)
{
    if (snapshot->storage != storage || !path_is_under(path, (const char *[]){snapshot->folder, NULL}))
        return NULL;
    path += strlen(snapshot->folder);
    return path + (*path == '/');
}

/* The first file whose name is not below `name`. */
static size_t find_place(const struct listing *files, const char *name)
{
    size_t low = 0, high = files->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(files->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct listing_entry *snapshot_find(const struct snapshot *snapshot, const struct storage *storage,
                                          const char *path)
{
    const char *name = inner_path(snapshot, storage, path);
    const struct listing *files = &snapshot->files;
    size_t place = name ? find_place(files, name) : files->count;
    return place < files->count && strcmp(files->entries[place].name, name) == 0 ? &files->entries[place] : NULL;
}

/* `name` is the file's path from the folder that is listed. All the files of one subfolder follow each other. */
static bool add_child(struct buffer *children, const char *name, const struct listing_entry *file)
{
    size_t size = strcspn(name, "/");
    struct listing_entry child = {.is_folder = name[size] == '/', .size = file->size};
    const struct listing_entry *last = children->size ? (void *)(children->data + children->size - sizeof child) : NULL;
    bool is_repeated = last && last->is_folder && strncmp(last->name, name, size) == 0 && last->name[size] == '\0';
    if (size == 0 || (child.is_folder && is_repeated))
        return true;
    child.name = strndup(name, size);
    child.version = child.is_folder ? NULL : strdup(file->version);
    if (child.name && (child.is_folder || child.version) && buffer_append(children, &child, sizeof child))
        return true;
    free(child.name);
    free(child.version);
    return false;
}

bool snapshot_list(const struct snapshot *snapshot, const struct storage *storage, const char *folder,
                   struct listing *listing)
{
    const char *inner = storage_can_list(storage) ? inner_path(snapshot, storage, folder) : NULL;
    char *start = inner ? io_format("%s%s", inner, *inner ? "/" : "") : NULL;
    if (!start)
        return false;
    const struct listing *files = &snapshot->files;
    size_t size = strlen(start);
    struct buffer children = {0};
    bool is_whole = true;
    for (size_t i = find_place(files, start); is_whole && i < files->count; i++) {
        if (strncmp(files->entries[i].name, start, size) != 0)
            break;
        is_whole = add_child(&children, files->entries[i].name + size, &files->entries[i]);
    }
    free(start);
    *listing = (struct listing){(struct listing_entry *)children.data, children.size / sizeof *listing->entries};
    if (is_whole)
        listing_sort(listing);
    else
        listing_deinit(listing);
    return is_whole;
}
