#include "shard/layout.h"

#include <stdlib.h>
#include <xxhash.h>

#include "record/frame.h"
#include "record/schema.h"

/* The digit is the layout's version. The packed schema has a word for each field of a key, so their size counts too. */
#define MAGIC "tfrdidx2"
#define FAR_OFFSET (INT64_MAX / 2) /* sums of a few values below this cannot overflow */

struct header {
    char magic[8];
    uint64_t checksum; /* of the rest of the head */
    uint64_t key_size, block_count, schema_size;
    struct index_totals totals;
};

#define CHECKED_FROM offsetof(struct header, key_size)

static size_t points_size(const struct index *index)
{
    return index->totals.compression == COMPRESSION_NONE ? 0 : index->block_count * sizeof *index->points;
}

bool layout_pack(const struct index *index, struct buffer *head)
{
    struct header header = {.key_size = sizeof(struct schema_key),
                            .block_count = index->block_count,
                            .schema_size = index->schema.size,
                            .totals = index->totals};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    size_t start = head->size;
    if (!buffer_append(head, &header, sizeof header) ||
        !buffer_append(head, index->blocks, index->block_count * sizeof *index->blocks) ||
        !buffer_append(head, index->points, points_size(index)) ||
        !buffer_append(head, index->schema.data, index->schema.size))
        return false;
    uint64_t checksum = XXH3_64bits(head->data + start + CHECKED_FROM, head->size - start - CHECKED_FROM);
    store64(head->data + start + offsetof(struct header, checksum), checksum);
    return true;
}

static bool point_is_sound(const struct index_point *point, const struct index_block *block, uint64_t shard_size)
{
    return point->offset <= block->offset && point->bits <= 7 && point->stored_at > 0 &&
           point->stored_at <= point->stored_end && point->stored_end <= shard_size && point->history_at <= FAR_OFFSET;
}

static bool block_is_sound(const struct index_block *block, const struct index_totals *totals)
{
    return block->offset <= FAR_OFFSET && block->first_number <= FAR_OFFSET && block->records > 0 &&
           block->records <= block->bytes / FRAME_OVERHEAD &&
           block->bytes <= totals->largest_record + FRAME_OVERHEAD + BLOCK_BYTES_COMPRESSED;
}

static bool blocks_are_sound(const struct index *index, uint64_t shard_size)
{
    const struct index_totals *totals = &index->totals;
    uint64_t end = 0, next_number = 0, records = 0, bytes = 0;
    for (size_t i = 0; i < index->block_count; i++) {
        const struct index_block *block = &index->blocks[i];
        if (!block_is_sound(block, totals) || block->offset < end || block->first_number < next_number)
            return false;
        if (index->points && !point_is_sound(&index->points[i], block, shard_size))
            return false;
        end = block->offset + block->bytes;
        next_number = block->first_number + block->records;
        records += block->records;
        bytes += block->bytes;
    }
    if (totals->compression == COMPRESSION_NONE && end > shard_size)
        return false;
    return records == totals->records && bytes == totals->bytes && totals->skipped <= FAR_OFFSET;
}

static bool schema_is_sound(const struct index *index, const struct limits *limits)
{
    struct schema schema;
    tfrd_error error;
    schema_init(&schema);
    int code = schema_add_packed(&schema, (struct bytes){index->schema.data, index->schema.size}, limits, &error);
    bool is_sound = code == TFRD_OK && schema.records == index->totals.records;
    schema_deinit(&schema);
    return is_sound;
}

static bool header_is_sound(const struct header *header, struct bytes head, const struct limits *limits)
{
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0 || header->key_size != sizeof(struct schema_key))
        return false;
    if (!IS_FUZZING && header->checksum != XXH3_64bits(head.data + CHECKED_FROM, head.size - CHECKED_FROM))
        return false;
    return header->totals.compression <= COMPRESSION_ZLIB && header->totals.largest_record <= limits->record_bytes &&
           header->block_count <= head.size && header->schema_size <= head.size;
}

/* Copies the next `size` bytes, with room for a parser to load whole words at their end. */
static void *take(const uint8_t **at, size_t size)
{
    void *copy = calloc(1, size + FRAME_SLACK);
    if (copy)
        memcpy(copy, *at, size);
    *at += size;
    return copy;
}

bool layout_unpack(struct index *index, struct bytes head, uint64_t shard_size, const struct limits *limits)
{
    struct header header;
    if (head.size < sizeof header)
        return false;
    memcpy(&header, head.data, sizeof header);
    if (!header_is_sound(&header, head, limits))
        return false;
    index->totals = header.totals;
    index->totals.first_damage.reason[DAMAGE_REASON_SIZE - 1] = '\0';
    index->block_count = header.block_count;
    size_t blocks_size = index->block_count * sizeof *index->blocks;
    if (head.size != sizeof header + blocks_size + points_size(index) + header.schema_size)
        return false;

    const uint8_t *at = head.data + sizeof header;
    index->blocks = take(&at, blocks_size);
    if (points_size(index))
        index->points = take(&at, points_size(index));
    index->schema = (struct buffer){take(&at, header.schema_size), header.schema_size, header.schema_size};
    if (!index->blocks || (points_size(index) && !index->points) || !index->schema.data)
        return false;
    return blocks_are_sound(index, shard_size) && schema_is_sound(index, limits);
}
