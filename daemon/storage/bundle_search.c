#include "storage/bundle_search.h"

#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "storage/path.h"

#define FOLDERS_ABOVE 3
#define MAX_COMMON 8  /* storages in one source whose common folders are searched */
#define MAX_PLACES 64 /* that are remembered */
#define HELD_PARTS 2  /* since the shards ask nearly in order */
#define MD5_DIGITS 32

/* A folder that has been looked in. */
struct place {
    struct storage *storage; /* a reference */
    char *folder;
    struct bundle bundle; /* empty if it has none */
};

struct held_part {
    uint64_t hash;
    struct buffer content;
};

struct bundle_search {
    struct file_group group;
    char **roots; /* or NULL */
    size_t folders_above;
    struct place named;              /* its bundle is not used */
    struct place common[MAX_COMMON]; /* nor are theirs */
    size_t common_count;

    pthread_mutex_t lock; /* guards the rest, also while it is fetched */
    struct place places[MAX_PLACES];
    size_t place_count;
    size_t unfinished;                  /* files */
    struct held_part parts[HELD_PARTS]; /* the latest first */
    struct buffer fetched_parts;        /* the hashes of all that have been held */
};

static struct bundle_search *search_of(const struct shard_file *file)
{
    return file->group ? container_of(file->group, struct bundle_search, group) : NULL;
}

static void place_deinit(struct place *place)
{
    storage_unref(place->storage);
    free(place->folder);
    bundle_deinit(&place->bundle);
}

static void let_go(struct bundle_search *search)
{
    for (; search->place_count; search->place_count--)
        place_deinit(&search->places[search->place_count - 1]);
    for (size_t i = 0; i < HELD_PARTS; i++)
        buffer_deinit(&search->parts[i].content);
    buffer_deinit(&search->fetched_parts);
}

static void search_free(struct file_group *group)
{
    struct bundle_search *search = container_of(group, struct bundle_search, group);
    let_go(search);
    place_deinit(&search->named);
    for (size_t i = 0; i < search->common_count; i++)
        place_deinit(&search->common[i]);
    for (char **root = search->roots; root && *root; root++)
        free(*root);
    free(search->roots);
    pthread_mutex_destroy(&search->lock);
    free(search);
}

/* The lock is held. Gives NULL for a folder that may not or cannot be looked in. */
static const struct bundle *look_in(struct bundle_search *search, struct storage *storage, const char *folder,
                                    const atomic_bool *cancel, tfrd_error *error)
{
    for (const struct place *place = search->places; place < search->places + search->place_count; place++) {
        if (place->storage == storage && strcmp(place->folder, folder) == 0)
            return &place->bundle;
    }
    if (!storage_is_inside(storage, folder, (const char *const *)search->roots))
        return NULL;
    struct place place = {storage, strdup(folder)};
    int code = place.folder ? bundle_load(&place.bundle, storage, folder, cancel, error) : error_memory(error);
    if (code && (!place.folder || (cancel && *cancel))) {
        free(place.folder);
        return NULL;
    }
    if (search->place_count == MAX_PLACES)
        place_deinit(&search->places[--search->place_count]);
    storage_ref(storage);
    search->places[search->place_count] = place;
    return &search->places[search->place_count++].bundle;
}

char *bundle_common_folder(const struct shard_file *files, size_t count, const struct storage *storage)
{
    char *folder = NULL;
    for (const struct shard_file *file = files; file < files + count; file++) {
        if (file->storage != storage)
            continue;
        if (!folder)
            folder = strdup(file->path);
        if (!folder)
            return NULL;
        path_cut_to_folder_of(folder, file->path);
    }
    return folder;
}

static bool note_common_folders(struct bundle_search *search, const struct bundle_search_request *request)
{
    for (size_t i = 0; i < request->count && search->common_count < MAX_COMMON; i++) {
        struct storage *storage = request->files[i].storage;
        bool is_known = !path_is_url(request->files[i].path);
        for (size_t k = 0; k < search->common_count; k++)
            is_known |= search->common[k].storage == storage;
        if (is_known)
            continue;
        char *folder = bundle_common_folder(request->files, request->count, storage);
        if (!folder)
            return false;
        search->common[search->common_count++] = (struct place){storage_ref(storage), folder};
    }
    return true;
}

static bool copy_roots(struct bundle_search *search, const char *const *roots)
{
    size_t count = 0;
    while (roots[count])
        count++;
    search->roots = calloc(count + 1, sizeof *search->roots);
    for (size_t i = 0; search->roots && i < count; i++) {
        search->roots[i] = strdup(roots[i]);
        if (!search->roots[i])
            return false;
    }
    return search->roots != NULL;
}

static int read_named_place(struct bundle_search *search, const struct bundle_search_request *request, bool *is_missing,
                            tfrd_error *error)
{
    search->named = (struct place){storage_ref(request->storage), strdup(request->folder)};
    struct place *place = &search->places[search->place_count++];
    *place = (struct place){storage_ref(request->storage), strdup(request->folder)};
    if (!search->named.folder || !place->folder)
        return error_memory(error);

    /* Whoever can write there decides which records are served, so these shards are shared with nobody else. */
    search->group.key = XXH3_64bits(request->folder, strlen(request->folder)) | 1;
    int code = bundle_load(&place->bundle, place->storage, place->folder, request->cancel, error);
    *is_missing = place->bundle.count == 0;
    return code;
}

int bundle_search_attach(const struct bundle_search_request *request, bool *is_missing, tfrd_error *error)
{
    *is_missing = false;
    struct bundle_search *search = malloc(sizeof *search);
    if (!search)
        return error_memory(error);
    *search =
        (struct bundle_search){.group = {.references = 1, .free = search_free}, .lock = PTHREAD_MUTEX_INITIALIZER};
    search->folders_above = request->stays_below ? 0 : FOLDERS_ABOVE;
    int code = TFRD_OK;
    if (!note_common_folders(search, request) || (request->roots && !copy_roots(search, request->roots)))
        code = error_memory(error);
    if (!code && request->folder)
        code = read_named_place(search, request, is_missing, error);
    for (size_t i = 0; !code && i < request->count; i++) {
        if (request->folder || path_is_url(request->files[i].path)) {
            request->files[i].group = file_group_ref(&search->group);
            search->unfinished++;
        }
    }
    file_group_unref(&search->group);
    return code;
}

/* What one bundle says of a shard, copied so that the lock need not be held while it is compared. */
struct candidate {
    struct bundle_facts facts;
    bool has_same_path, has_same_version;
};

static bool find_candidate(struct bundle_search *search, struct storage *storage, const char *folder,
                           struct file_reader *shard, struct candidate *candidate)
{
    const struct shard_file *file = shard->file;
    pthread_mutex_lock(&search->lock);
    const struct bundle *bundle = look_in(search, storage, folder, shard->cancel, &shard->error);
    const struct bundle_entry *entry = bundle ? bundle_find(bundle, file->path) : NULL;
    if (entry)
        *candidate = (struct candidate){entry->facts, strcmp(entry->path, file->path) == 0,
                                        file->version && strcmp(entry->version, file->version) == 0};
    pthread_mutex_unlock(&search->lock);
    return entry != NULL;
}

/* A store's ETag is a hash of the content, where a web server's is often no more than a time and a size. */
static bool is_hash_of_content(const char *version)
{
    return strspn(version + 1, "0123456789abcdefABCDEF") >= MD5_DIGITS;
}

static bool is_of_shard(const struct candidate *candidate, struct file_reader *shard)
{
    const struct shard_file *file = shard->file;
    if (candidate->facts.size != file->identity.size)
        return false;
    if (file->version && candidate->has_same_path)
        return candidate->has_same_version;
    if (candidate->has_same_version && is_hash_of_content(file->version))
        return true;
    if (candidate->facts.many_samples && !path_is_url(file->path))
        return candidate->facts.many_samples == file_reader_sample(shard, BUNDLE_MANY_SAMPLES);
    return candidate->facts.few_samples == file_reader_sample(shard, BUNDLE_FEW_SAMPLES);
}

static bool was_fetched(const struct bundle_search *search, uint64_t part)
{
    for (size_t at = 0; at < search->fetched_parts.size; at += sizeof part) {
        if (load64(search->fetched_parts.data + at) == part)
            return true;
    }
    return false;
}

/* Fills an empty buffer with a stretch of a part, or leaves it empty. */
static void read_part(struct storage *storage, const char *folder, struct bundle_span span, const atomic_bool *cancel,
                      struct buffer *content)
{
    char *path = bundle_part_path(folder, span.part);
    if (path && buffer_reserve(content, span.size) && bundle_part_read(storage, path, span, cancel, content->data))
        content->size = span.size;
    else
        buffer_deinit(content);
    free(path);
}

/* The lock is held. A part that cannot be fetched is held as empty, so that it is not tried for every shard. NULL for
 * one that was held and let go: the shards then ask out of order, and would fetch it over and over. */
static const struct buffer *hold_part(struct bundle_search *search, struct storage *storage, const char *folder,
                                      const struct bundle_span *span, struct file_reader *shard)
{
    for (const struct held_part *part = search->parts; part < search->parts + HELD_PARTS; part++) {
        if (part->content.data && part->hash == span->part)
            return &part->content;
    }
    if (was_fetched(search, span->part))
        return NULL;
    buffer_deinit(&search->parts[HELD_PARTS - 1].content);
    memmove(search->parts + 1, search->parts, (HELD_PARTS - 1) * sizeof *search->parts);
    struct held_part *part = search->parts;
    *part = (struct held_part){.hash = span->part};
    struct bundle_span whole = {span->part, span->part_size, 0, span->part_size};
    read_part(storage, folder, whole, shard->cancel, &part->content);
    if (!(shard->cancel && *shard->cancel)) {
        buffer_reserve(&part->content, 1);
        buffer_append(&search->fetched_parts, &span->part, sizeof span->part);
    }
    return &part->content;
}

/* Leaves `head` empty on failure. */
static void read_head(struct bundle_search *search, struct storage *storage, const char *folder,
                      const struct bundle_span *span, struct file_reader *shard, struct buffer *head)
{
    pthread_mutex_lock(&search->lock);
    const struct buffer *part = hold_part(search, storage, folder, span, shard);
    if (part && part->size == span->part_size)
        buffer_append(head, part->data + span->at, span->size);
    pthread_mutex_unlock(&search->lock);
    if (!part)
        read_part(storage, folder, *span, shard->cancel, head);
}

static bool find_in(struct bundle_search *search, struct storage *storage, const char *folder,
                    struct file_reader *shard, struct stored_index *found)
{
    struct candidate candidate;
    if (!find_candidate(search, storage, folder, shard, &candidate) || !is_of_shard(&candidate, shard))
        return false;
    *found = (struct stored_index){.storage = storage_ref(storage),
                                   .histories_path = bundle_part_path(folder, candidate.facts.histories.part),
                                   .histories = candidate.facts.histories};
    if (found->histories_path && candidate.facts.head.size)
        read_head(search, storage, folder, &candidate.facts.head, shard, &found->head);
    bool is_found = found->head.size > 0;
    if (!is_found)
        stored_index_deinit(found);
    return is_found;
}

/* In a folder and at most `above` more, each the one that holds the last. */
static bool find_upward(struct bundle_search *search, const char *start, size_t above, struct file_reader *shard,
                        struct stored_index *found)
{
    char *folder = strdup(start);
    bool is_found = folder && find_in(search, shard->file->storage, folder, shard, found);
    for (; folder && !is_found && above > 0 && path_cut_last_part(folder); above--)
        is_found = find_in(search, shard->file->storage, folder, shard, found);
    free(folder);
    return is_found;
}

bool bundle_search_find(struct file_reader *shard, struct stored_index *found)
{
    const struct shard_file *file = shard->file;
    struct bundle_search *search = search_of(file);
    if (!search)
        return false;
    if (search->named.folder && find_in(search, search->named.storage, search->named.folder, shard, found))
        return true;
    if (!path_is_url(file->path))
        return false;
    for (const struct place *common = search->common; common < search->common + search->common_count; common++) {
        if (common->storage == file->storage &&
            find_upward(search, common->folder, search->folders_above, shard, found))
            return true;
    }
    char *folder = strdup(file->path);
    bool is_found = folder && path_cut_last_part(folder) && find_in(search, file->storage, folder, shard, found);
    free(folder);
    return is_found;
}

void stored_index_deinit(struct stored_index *stored)
{
    buffer_deinit(&stored->head);
    storage_unref(stored->storage);
    free(stored->histories_path);
    *stored = (struct stored_index){0};
}

void bundle_search_finish(const struct shard_file *file)
{
    struct bundle_search *search = search_of(file);
    if (!search)
        return;
    pthread_mutex_lock(&search->lock);
    search->unfinished -= search->unfinished > 0;
    if (search->unfinished == 0)
        let_go(search);
    pthread_mutex_unlock(&search->lock);
}

int bundle_describe(const struct shard_file *file, struct bundle_entry *entry, tfrd_error *error)
{
    *entry = (struct bundle_entry){{file->identity.size}, file->path, file->version ? file->version : ""};
    struct file_reader reader;
    int code = file_reader_open(&reader, file, NULL, error);
    if (code)
        return code;
    entry->facts.few_samples = file_reader_sample(&reader, BUNDLE_FEW_SAMPLES);
    if (!path_is_url(file->path))
        entry->facts.many_samples = file_reader_sample(&reader, BUNDLE_MANY_SAMPLES);
    file_reader_close(&reader);
    return TFRD_OK;
}
