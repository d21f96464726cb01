#include "shard/index.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/random.h"
#include "storage/cache_file.h"

#define SCAN_MEMORY (2 * MiB)

char *index_default_folder(void)
{
    return cache_default_folder();
}

void index_free(struct index *index)
{
    if (!index)
        return;
    if (index->spare) {
        index_free(index->spare->index);
        pthread_mutex_destroy(&index->spare->lock);
        free(index->spare);
    }
    free(index->blocks);
    free(index->points);
    free(index->path);
    storage_unref(index->storage);
    buffer_deinit(&index->schema);
    buffer_deinit(&index->histories);
    free(index);
}

uint64_t index_memory(const struct index *index)
{
    uint64_t for_each_block = sizeof *index->blocks + (index->points ? sizeof *index->points : 0);
    return sizeof *index + index->block_count * for_each_block + index->schema.capacity + index->histories.capacity;
}

uint64_t index_scan_memory(const struct shard_file *file, const struct limits *limits)
{
    (void)file;
    (void)limits;
    return SCAN_MEMORY;
}

/* Saved states hold this, so it must never change. */
static uint64_t fingerprint(const struct index *index)
{
    uint64_t hash = random_derive(index->totals.compression != COMPRESSION_NONE, index->totals.skipped);
    for (size_t i = 0; i < index->block_count; i++)
        hash = random_derive(random_derive(hash, index->blocks[i].first_number), index->blocks[i].digest);
    return hash;
}

bool index_complete(struct index *index)
{
    assert(!index->spare);
    index->fingerprint = fingerprint(index);
    if (!index->points)
        return true;
    index->spare = malloc(sizeof *index->spare);
    if (index->spare)
        *index->spare = (struct index_spare){.lock = PTHREAD_MUTEX_INITIALIZER};
    return index->spare != NULL;
}

/* Whichever file is at the path now will do, since the point's hash tells whether it has the right bytes. */
static bool read_saved(const struct index *index, const struct index_point *point, const atomic_bool *cancel,
                       uint8_t *packed)
{
    struct file_reader reader;
    struct shard_file file;
    enum file_type type;
    uint64_t offset = index->histories_at + point->history_at;
    struct listing_entry any_version = {.version = "", .size = offset + point->history_size};
    struct stat_request request = {.path = index->path, .entry = &any_version, .cancel = cancel};
    if (storage_stat(index->storage, &request, &file, &type, &reader.error) || type != FILE_REGULAR)
        return false;
    bool is_read = file_reader_open(&reader, &file, cancel, &reader.error) == TFRD_OK &&
                   file_reader_read(&reader, packed, point->history_size, offset) == (ssize_t)point->history_size;
    file_reader_close(&reader);
    file_deinit(&file);
    return is_read;
}

bool index_read_point(const struct index *index, size_t block, const atomic_bool *cancel, struct input_point *point)
{
    assert(index->points && block < index->block_count);
    const struct index_point *stored = &index->points[block];
    point->stored_at = stored->stored_at;
    point->offset = stored->offset;
    point->bits = stored->bits;
    point->history_size = 0;
    if (stored->history_size == 0)
        return true;

    uint8_t packed[INPUT_HISTORY + 1024];
    if (stored->history_size > sizeof packed)
        return false;
    if (!index->path)
        memcpy(packed, index->histories.data + stored->history_at, stored->history_size);
    else if (!read_saved(index, stored, cancel, packed))
        return false;
    uLongf size = sizeof point->history;
    if (XXH3_64bits(packed, stored->history_size) != stored->history_hash ||
        uncompress(point->history, &size, packed, stored->history_size) != Z_OK)
        return false;
    point->history_size = (unsigned)size;
    return true;
}
