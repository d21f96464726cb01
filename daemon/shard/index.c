#include "shard/index.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/random.h"
#include "shard/scan.h"
#include "shard/store.h"

char *index_default_folder(void)
{
    const char *service = getenv("CACHE_DIRECTORY"), *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/')
        return io_format("%s/tfrd", cache);
    if (service && service[0] == '/')
        return io_format("%.*s", (int)strcspn(service, ":"), service);
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? io_format("%s/.cache/tfrd", home) : NULL;
}

void index_free(struct index *index)
{
    if (!index)
        return;
    free(index->blocks);
    free(index->points);
    free(index->path);
    buffer_deinit(&index->schema);
    buffer_deinit(&index->windows);
    free(index);
}

uint64_t index_memory(const struct index *index)
{
    return sizeof *index + index->block_count * (sizeof *index->blocks + (index->points ? sizeof *index->points : 0)) +
           index->schema.capacity + index->windows.capacity;
}

/* Saved states hold this, so it must never change. */
static uint64_t fingerprint(const struct index *index)
{
    uint64_t hash = random_derive(index->totals.compression != COMPRESSION_NONE, index->totals.skipped);
    for (size_t i = 0; i < index->block_count; i++)
        hash = random_derive(random_derive(hash, index->blocks[i].first_number), index->blocks[i].digest);
    return hash;
}

/* Named after the real path, so that every way to the shard finds it, and a rewritten shard replaces it. */
static char *cache_path(const struct index_request *request)
{
    char *real = request->cache_folder ? realpath(request->file->path, NULL) : NULL;
    if (!real)
        return NULL;
    XXH128_hash_t hash = XXH3_128bits(real, strlen(real));
    free(real);
    return io_format("%s/%016" PRIx64 "%016" PRIx64 ".index", request->cache_folder, hash.high64, hash.low64);
}

/* Hidden, so that no other reader's glob takes it for a shard. */
static char *beside_path(const struct shard_file *file)
{
    const char *name = io_base_name(file->path);
    return io_format("%.*s.%s.tfrd-index", (int)(name - file->path), file->path, name);
}

static struct index *load(const struct store_place *place, const struct index_request *request)
{
    struct index *index = place->path ? calloc(1, sizeof *index) : NULL;
    if (!index || !store_load(index, place, &request->limits)) {
        index_free(index);
        return NULL;
    }
    if (request->progress)
        *request->progress += request->file->identity.size;
    return index;
}

static int scan_and_save(struct index **index, const struct store_place *place, const struct index_request *request,
                         tfrd_error *error)
{
    if (!(*index = calloc(1, sizeof **index)))
        return error_memory(error);
    int64_t modified_ns;
    int code = scan_shard(*index, place->shard_fd, request, error);
    if (code || (code = file_check(request->file, &modified_ns, error)))
        return code;
    if (request->beside && !(place->path && store_save(*index, place)))
        return error_system(error, errno, "%s: cannot store the index beside the shard", request->file->path);
    if (!request->beside && place->path && !store_save(*index, place) && io_make_folders(request->cache_folder, 0700))
        store_save(*index, place);
    return TFRD_OK;
}

static int obtain(struct index **index, const struct index_request *request, bool may_load, tfrd_error *error)
{
    int fd, code = file_open(request->file, &fd, error);
    *index = NULL;
    if (code)
        return code;
    char *in_cache = cache_path(request), *next_to = beside_path(request->file);
    struct store_place cache = {in_cache, request->file, fd, false}, beside = {next_to, request->file, fd, true};
    if (may_load && !request->beside)
        *index = load(&cache, request);
    if (may_load && !*index)
        *index = load(&beside, request);
    if (!*index)
        code = scan_and_save(index, request->beside ? &beside : &cache, request, error);
    if (code) {
        index_free(*index);
        *index = NULL;
    } else {
        (*index)->fingerprint = fingerprint(*index);
    }
    free(in_cache);
    free(next_to);
    close(fd);
    return code;
}

int index_obtain(struct index **index, const struct index_request *request, tfrd_error *error)
{
    return obtain(index, request, true, error);
}

static bool read_point(const struct index *index, size_t block, struct input_point *point)
{
    const struct index_point *stored = &index->points[block];
    uint8_t packed[INPUT_WINDOW + 1024];
    if (stored->window_size > sizeof packed)
        return false;
    if (index->path) {
        int fd = open(index->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            return false;
        ssize_t got = io_read_at(fd, packed, stored->window_size, index->windows_at + stored->window_at);
        close(fd);
        if (got != (ssize_t)stored->window_size)
            return false;
    } else {
        memcpy(packed, index->windows.data + stored->window_at, stored->window_size);
    }
    uLongf size = sizeof point->window;
    if (uncompress(point->window, &size, packed, stored->window_size) != Z_OK)
        return false;
    point->stored_at = stored->stored_at;
    point->offset = stored->offset;
    point->bits = stored->bits;
    point->window_size = (unsigned)size;
    return true;
}

int index_read_point(const struct index *index, const struct index_request *request, size_t block,
                     struct input_point *point, tfrd_error *error)
{
    if (read_point(index, block, point))
        return TFRD_OK;
    for (int attempt = 0; attempt < 2; attempt++) {
        struct index *fresh;
        int code = obtain(&fresh, request, attempt == 0, error);
        if (code)
            return code;
        bool ok = fresh->fingerprint == index->fingerprint && fresh->block_count == index->block_count &&
                  fresh->points && fresh->points[block].offset <= index->blocks[block].offset &&
                  read_point(fresh, block, point);
        index_free(fresh);
        if (ok)
            return TFRD_OK;
    }
    return error_data(error, request->file->path, -1, -1,
                      "the shard has changed since the loader opened\n  open a new loader for the new data");
}
