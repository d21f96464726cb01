#include "shard/publish.h"

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "shard/layout.h"
#include "shard/obtain.h"
#include "shard/store.h"
#include "storage/bundle_search.h"
#include "storage/bundle_writer.h"
#include "storage/local.h"
#include "storage/path.h"

#define ELSEWHERE "\n  --index FOLDER_OR_URL stores the index elsewhere, where a loader's option index finds it"

typedef int bundle_work(const struct publication *publication, const struct storage *of, struct storage *storage,
                        const char *folder, tfrd_error *error);

static bool is_bundled(const struct publication *publication, size_t shard)
{
    return publication->folder || path_is_url(publication->files[shard].path);
}

static bool is_first_of_its_storage(const struct shard_file *files, size_t shard)
{
    size_t before = shard;
    while (before > 0 && files[before - 1].storage != files[shard].storage)
        before--;
    return before == 0;
}

/* `of` is the storage whose shards go into the bundle, or NULL for all. */
static int for_each_bundle(const struct publication *publication, bundle_work *work, tfrd_error *error)
{
    if (publication->folder)
        return work(publication, NULL, publication->storage, publication->folder, error);
    const struct shard_file *files = publication->files;
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < publication->count; i++) {
        if (!is_bundled(publication, i) || !is_first_of_its_storage(files, i))
            continue;
        char *folder = bundle_common_folder(files, publication->count, files[i].storage);
        code = folder ? work(publication, files[i].storage, files[i].storage, folder, error) : error_memory(error);
        free(folder);
    }
    return code;
}

static int probe_bundle(const struct publication *publication, const struct storage *of, struct storage *storage,
                        const char *folder, tfrd_error *error)
{
    (void)publication;
    (void)of;
    return bundle_probe(storage, folder, error);
}

static bool is_in_same_folder(const char *left, const char *right)
{
    size_t size = (size_t)(io_base_name(left) - left);
    return size == (size_t)(io_base_name(right) - right) && memcmp(left, right, size) == 0;
}

static bool has_index_beside(const struct shard_file *file)
{
    struct file_identity indexed;
    char *path = index_beside_path(file);
    bool has_one = path && store_peek(path, &indexed) && indexed.size == file->identity.size;
    free(path);
    return has_one;
}

int publish_probe(const struct publication *publication, tfrd_error *error)
{
    int code = for_each_bundle(publication, probe_bundle, error);
    const char *probed = "";
    for (size_t i = 0; !code && i < publication->count; i++) {
        const struct shard_file *file = &publication->files[i];
        if (is_bundled(publication, i) || is_in_same_folder(file->path, probed) || has_index_beside(file))
            continue;
        probed = file->path;
        code = new_file_probe(probed, error);
    }
    if (code && !publication->folder)
        error_append(error, ELSEWHERE);
    return code;
}

/* Gives all of an index as bytes. Its holder may have let go of a large schema, which is then loaded again. */
static int read_index(const struct publication *publication, size_t shard, struct buffer *head,
                      struct buffer *histories, tfrd_error *error)
{
    const struct index *index = publication->indexes[shard];
    struct index *loaded = NULL;
    if (!index->schema.data) {
        struct index_request request = publication->request;
        request.file = &publication->files[shard];
        int code = index_obtain(&loaded, &request, error);
        if (code)
            return code;
        index = loaded;
    }
    bool is_read = layout_pack(index, head) && index_read_histories(index, histories);
    index_free(loaded);
    if (is_read)
        return TFRD_OK;
    return error_set(error, TFRD_ERROR_DATA,
                     "%s: its index was lost before it could be stored\n  run the command again",
                     publication->files[shard].path);
}

static int store_beside(const struct publication *publication, size_t shard, const struct store_place *place,
                        tfrd_error *error)
{
    const struct index *index = publication->indexes[shard];
    struct index *present = calloc(1, sizeof *present);
    struct limits any = {.record_bytes = UINT64_MAX, .keys = UINT64_MAX};
    bool is_there = present && store_load(present, place, &any) && index_complete(present) &&
                    present->fingerprint == index->fingerprint;
    index_free(present);
    if (is_there)
        return TFRD_OK;
    struct buffer head = {0}, histories = {0};
    int code = read_index(publication, shard, &head, &histories, error);
    if (!code &&
        !store_copy((struct bytes){head.data, head.size}, (struct bytes){histories.data, histories.size}, place))
        code = error_system(error, errno, "%s: cannot store the index beside the shard", place->shard->file->path);
    buffer_deinit(&head);
    buffer_deinit(&histories);
    return code;
}

int publish_shard(const struct publication *publication, size_t shard, tfrd_error *error)
{
    const struct shard_file *file = &publication->files[shard];
    if (is_bundled(publication, shard))
        return bundle_describe(file, &publication->entries[shard], error);
    struct file_reader reader;
    int code = file_reader_open(&reader, file, NULL, error);
    if (code)
        return code;
    char *path = index_beside_path(file);
    code = path ? store_beside(publication, shard, &(struct store_place){path, &reader, true}, error)
                : error_memory(error);
    free(path);
    file_reader_close(&reader);
    return code;
}

static int add_to_bundle(const struct publication *publication, size_t shard, struct bundle_writer *writer,
                         tfrd_error *error)
{
    struct buffer head = {0}, histories = {0};
    int code = read_index(publication, shard, &head, &histories, error);
    if (!code)
        code = bundle_writer_add(writer, publication->entries[shard], (struct bytes){head.data, head.size},
                                 (struct bytes){histories.data, histories.size}, error);
    buffer_deinit(&head);
    buffer_deinit(&histories);
    return code;
}

static int write_bundle(const struct publication *publication, const struct storage *of, struct storage *storage,
                        const char *folder, tfrd_error *error)
{
    uint64_t head_bytes = 0;
    for (size_t i = 0; i < publication->count; i++)
        head_bytes += index_memory(publication->indexes[i]) - publication->indexes[i]->histories.capacity;
    struct bundle_writer writer;
    bundle_writer_init(&writer, storage, folder, head_bytes);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < publication->count; i++) {
        if (!of || publication->files[i].storage == of)
            code = add_to_bundle(publication, i, &writer, error);
    }
    if (!code)
        code = bundle_writer_finish(&writer, error);
    bundle_writer_deinit(&writer);
    return code;
}

int publish_finish(const struct publication *publication, tfrd_error *error)
{
    return for_each_bundle(publication, write_bundle, error);
}
