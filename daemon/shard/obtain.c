#include "shard/obtain.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "shard/layout.h"
#include "shard/scan.h"
#include "shard/store.h"
#include "storage/bundle_search.h"
#include "storage/cache_file.h"
#include "storage/path.h"

/* Loaders that opened a growing shard at different times each need their own index, so the cache has a few places for
 * one shard. They are filled from the first on. */
static const char *const cache_suffixes[] = {"index", "2.index", "3.index", "4.index"};
#define CACHE_PLACES ARRAY_SIZE(cache_suffixes)

#define DISTRUST_SUFFIX "stale"

struct search {
    const struct index_request *request;
    struct file_reader shard;
    char *cache_paths[CACHE_PLACES]; /* all NULL if there is no cache */
    char *beside_path;
};

char *index_beside_path(const struct shard_file *file)
{
    const char *name = io_base_name(file->path);
    return io_format("%.*s.%s.tfrd-index", (int)(name - file->path), file->path, name);
}

/* Named after the real name, so that every way to the shard finds them, and a rewritten shard replaces its index. */
static void name_cache_paths(struct search *search)
{
    const char *folder = search->request->cache_folder;
    char *real = folder ? file_real_name(search->request->file) : NULL;
    if (!real)
        return;
    XXH128_hash_t key = XXH3_128bits(real, strlen(real));
    free(real);
    for (size_t i = 0; i < CACHE_PLACES; i++)
        search->cache_paths[i] = cache_file_path(folder, key, cache_suffixes[i]);
}

static struct index *load(struct search *search, const char *path, bool is_beside)
{
    struct index *index = path ? calloc(1, sizeof *index) : NULL;
    struct store_place place = {path, &search->shard, is_beside};
    if (index && store_load(index, &place, &search->request->limits) && scan_confirms_damage(index, search->request))
        return index;
    index_free(index);
    return NULL;
}

/* A bundle may be another's to change, so the cache notes for which versions of a shard it was wrong. */
static bool name_distrust(const struct shard_file *file, XXH128_hash_t *key)
{
    char *real = file_real_name(file);
    if (real)
        *key =
            XXH3_128bits_withSeed(real, strlen(real), file_mark(file).words[0] ^ (uint64_t)file->identity.modified_ns);
    free(real);
    return real != NULL;
}

static bool is_distrusted(const struct index_request *request)
{
    XXH128_hash_t key;
    struct buffer note = {0};
    bool is_noted =
        name_distrust(request->file, &key) && cache_file_load(request->cache_folder, key, DISTRUST_SUFFIX, 0, &note);
    buffer_deinit(&note);
    return is_noted;
}

static struct index *load_bundled(struct search *search)
{
    const struct index_request *request = search->request;
    struct stored_index stored;
    if (!request->file->group || is_distrusted(request) || !bundle_search_find(&search->shard, &stored))
        return NULL;
    struct index *index = calloc(1, sizeof *index);
    struct bytes head = {stored.head.data, stored.head.size};
    if (!index || !layout_unpack(index, head, request->file->identity.size, &request->limits) ||
        !scan_confirms_damage(index, request)) {
        index_free(index);
        stored_index_deinit(&stored);
        return NULL;
    }
    index->is_bundled = true;
    index->storage = stored.storage;
    index->path = stored.histories_path;
    index->path_size = stored.histories.part_size;
    index->histories_at = stored.histories.at;
    buffer_deinit(&stored.head);
    return index;
}

static struct index *load_any(struct search *search)
{
    struct index *index = NULL;
    for (size_t i = 0; !index && i < CACHE_PLACES; i++)
        index = load(search, search->cache_paths[i], false);
    if (!index && !path_is_url(search->request->file->path))
        index = load(search, search->beside_path, true);
    return index ? index : load_bundled(search);
}

/* The first place that holds no other length of this same file; if all do, the one with the shortest. */
static const char *choose_cache_path(const struct search *search)
{
    const struct file_identity *now = &search->request->file->identity;
    const char *shortest = NULL;
    uint64_t shortest_size = UINT64_MAX;
    for (size_t i = 0; i < CACHE_PLACES; i++) {
        const char *path = search->cache_paths[i];
        struct file_identity then;
        if (!path || !store_peek(path, &then) || then.size == now->size ||
            memcmp(&then.mark, &now->mark, sizeof then.mark) != 0)
            return path;
        if (then.size < shortest_size) {
            shortest = path;
            shortest_size = then.size;
        }
    }
    return shortest;
}

static int scan_and_save(struct search *search, struct index *index, tfrd_error *error)
{
    const struct index_request *request = search->request;
    int64_t modified_ns;
    int code = scan_shard(index, request, error);
    if (!code)
        code = file_check(request->file, &modified_ns, error);
    if (code)
        return code;
    struct store_place place = {choose_cache_path(search), &search->shard, false};
    if (place.path && io_make_folders(request->cache_folder, 0700))
        store_save(index, &place); /* if it fails, the index stays in memory */
    return TFRD_OK;
}

enum way { WAY_LOAD = 1, WAY_SCAN = 2 };

static int obtain(struct index **result, const struct index_request *request, unsigned ways, tfrd_error *error)
{
    *result = NULL;
    struct search search = {.request = request};
    int code = file_reader_open(&search.shard, request->file, request->cancel, error);
    if (code)
        return code;
    name_cache_paths(&search);
    search.beside_path = index_beside_path(request->file);

    struct index *index = ways & WAY_LOAD ? load_any(&search) : NULL;
    if (index && request->progress)
        *request->progress += request->file->identity.size;
    if (!index && ways & WAY_SCAN) {
        index = calloc(1, sizeof *index);
        code = index ? scan_and_save(&search, index, error) : error_memory(error);
    }
    if (!code && index && !index_complete(index))
        code = error_memory(error);
    if (code)
        index_free(index);
    else
        *result = index;

    for (size_t i = 0; i < CACHE_PLACES; i++)
        free(search.cache_paths[i]);
    free(search.beside_path);
    file_reader_close(&search.shard);
    if (*result)
        bundle_search_finish(request->file);
    return code;
}

int index_obtain(struct index **index, const struct index_request *request, tfrd_error *error)
{
    return obtain(index, request, WAY_LOAD | WAY_SCAN, error);
}

int index_load(struct index **index, const struct index_request *request, tfrd_error *error)
{
    return obtain(index, request, WAY_LOAD, error);
}

static bool spare_has_point(const struct index *index, const struct index_request *request, size_t block,
                            struct input_point *point)
{
    const struct index *spare = index->spare->index;
    return spare && spare->fingerprint == index->fingerprint && spare->block_count == index->block_count &&
           spare->points && spare->points[block].offset <= index->blocks[block].offset &&
           index_read_point(spare, block, request->cancel, point);
}

/* Another saved index is tried first, and then a scan. */
static int read_spare_point(const struct index *index, const struct index_request *request, size_t block,
                            struct input_point *point, tfrd_error *error)
{
    for (int attempt = 0; !spare_has_point(index, request, block, point); attempt++) {
        if (attempt == 2)
            return file_report_change(request->file->path, "has changed", error);
        index_free(index->spare->index);
        int code = obtain(&index->spare->index, request, attempt == 0 ? WAY_LOAD | WAY_SCAN : WAY_SCAN, error);
        if (code)
            return code;
    }
    return TFRD_OK;
}

int index_obtain_point(const struct index *index, const struct index_request *request, size_t block,
                       struct input_point *point, tfrd_error *error)
{
    if (index_read_point(index, block, request->cancel, point))
        return TFRD_OK;
    pthread_mutex_lock(&index->spare->lock);
    int code = read_spare_point(index, request, block, point, error);
    pthread_mutex_unlock(&index->spare->lock);
    return code;
}

void index_distrust(const struct index *index, const struct index_request *request)
{
    XXH128_hash_t key;
    if (index->path && !index->is_bundled)
        unlink(index->path);
    else if (index->is_bundled && name_distrust(request->file, &key))
        cache_file_save(request->cache_folder, key, DISTRUST_SUFFIX, bytes_of(""));
}
