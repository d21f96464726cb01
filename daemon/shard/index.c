#include "shard/index.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/random.h"
#include "storage/bundle.h"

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

/* Whichever file is at the path now will do, since each point's hash tells whether it has the right bytes. */
static bool read_stretch(const struct index *index, uint64_t at, size_t size, const atomic_bool *cancel, uint8_t *data)
{
    if (!index->path) {
        memcpy(data, index->histories.data + at, size);
        return true;
    }
    struct bundle_span span = {.part_size = index->path_size, .at = index->histories_at + at, .size = size};
    return bundle_part_read(index->storage, index->path, span, cancel, data);
}

bool index_read_histories(const struct index *index, struct buffer *histories)
{
    size_t count = index->points ? index->block_count : 0;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++)
        size = MAX(size, index->points[i].history_at + index->points[i].history_size);
    if (size == 0)
        return true;
    if (size > BUNDLE_MAX_PART || !buffer_extend(histories, size) ||
        !read_stretch(index, 0, size, NULL, histories->data))
        return false;
    for (const struct index_point *point = index->points; point < index->points + count; point++) {
        if (point->history_size &&
            XXH3_64bits(histories->data + point->history_at, point->history_size) != point->history_hash)
            return false;
    }
    return true;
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

    uint8_t packed[INDEX_MAX_HISTORY];
    if (stored->history_size > sizeof packed ||
        !read_stretch(index, stored->history_at, stored->history_size, cancel, packed))
        return false;
    uLongf size = sizeof point->history;
    if (XXH3_64bits(packed, stored->history_size) != stored->history_hash ||
        uncompress(point->history, &size, packed, stored->history_size) != Z_OK)
        return false;
    point->history_size = (unsigned)size;
    return true;
}
