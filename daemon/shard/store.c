#include "shard/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/io.h"
#include "record/frame.h"
#include "record/schema.h"

#define MAGIC "tfrdidx1" /* the digit is the layout's version */
#define SAMPLES 64
#define SAMPLE_BYTES 4096
#define MAX_SCHEMA_BYTES (256 * MiB)

/* A fuzzer could never guess a checksum. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define IS_FUZZING true
#else
#define IS_FUZZING false
#endif

/* The file is this, the blocks, the points, the schema and then the windows, each of which has zlib's own check. */
struct header {
    char magic[8];
    uint64_t checksum; /* of everything from `shard` to the end of the schema */
    struct file_identity shard;
    uint64_t own_inode, own_born_ns; /* of the index file, which tell whether it has been copied */
    uint64_t sample;
    uint64_t block_count, schema_size, windows_size;
    struct index_totals totals;
};

static size_t points_size(const struct index *index)
{
    return index->totals.compression == COMPRESSION_NONE ? 0 : index->block_count * sizeof *index->points;
}

static uint64_t checksum(const struct header *header, const struct index *index)
{
    uint64_t sum = XXH3_64bits(&header->shard, sizeof *header - offsetof(struct header, shard));
    sum = XXH3_64bits_withSeed(index->blocks, index->block_count * sizeof *index->blocks, sum);
    sum = XXH3_64bits_withSeed(index->points, points_size(index), sum);
    return XXH3_64bits_withSeed(index->schema.data, index->schema.size, sum);
}

/* A hash of pieces spread over the shard, which are all of a small one. */
static uint64_t sample(const struct store_place *place)
{
    uint64_t size = place->file->identity.size, hash = size;
    uint64_t last = size - MIN(size, SAMPLE_BYTES);
    for (uint64_t i = 0; i < SAMPLES; i++) {
        uint8_t piece[SAMPLE_BYTES];
        ssize_t got = io_read_at(place->shard_fd, piece, MIN(size, sizeof piece), last * i / (SAMPLES - 1));
        hash = XXH3_64bits_withSeed(piece, got > 0 ? (size_t)got : 0, hash);
    }
    return hash;
}

static bool is_fresh(const struct header *header, const struct store_place *place, const struct file_identity *own)
{
    const struct file_identity *then = &header->shard, *now = &place->file->identity;
    if (IS_FUZZING)
        return then->size <= now->size;
    if (then->size != now->size)
        return false;
    if (!place->is_beside)
        return then->inode == now->inode && then->modified_ns == now->modified_ns &&
               then->changed_ns == now->changed_ns;
    /* A copy has new times, so only its content can vouch for it. */
    bool is_copy = header->own_inode != own->inode || header->own_born_ns != (uint64_t)own->born_ns;
    return (is_copy || then->modified_ns == now->modified_ns) && header->sample == sample(place);
}

static bool blocks_are_sound(const struct index *index, const struct header *header)
{
    const struct index_totals *totals = &index->totals;
    uint64_t end = 0, number = 0, records = 0, bytes = 0;
    for (size_t i = 0; i < index->block_count; i++) {
        const struct index_block *block = &index->blocks[i];
        const struct index_point *point = index->points ? &index->points[i] : NULL;
        if (block->offset < end || block->offset > INT64_MAX / 2 || block->first_number < number ||
            block->first_number > INT64_MAX / 2 || block->records == 0 ||
            block->records > block->bytes / FRAME_OVERHEAD ||
            block->bytes > totals->largest_record + FRAME_OVERHEAD + BLOCK_BYTES_COMPRESSED)
            return false;
        if (point && (point->offset > block->offset || point->bits > 7 || point->stored_at == 0 ||
                      point->stored_at > header->shard.size || point->window_at > header->windows_size))
            return false;
        end = block->offset + block->bytes;
        number = block->first_number + block->records;
        records += block->records;
        bytes += block->bytes;
    }
    return records == totals->records && bytes == totals->bytes && totals->skipped <= INT64_MAX / 2 &&
           (totals->compression != COMPRESSION_NONE || end <= header->shard.size);
}

static bool schema_is_sound(const struct index *index, const struct limits *limits)
{
    struct schema schema;
    tfrd_error error;
    schema_init(&schema);
    bool ok = schema_add_packed(&schema, (struct bytes){index->schema.data, index->schema.size}, limits, &error) == 0 &&
              schema.records == index->totals.records;
    schema_deinit(&schema);
    return ok;
}

static void *read_array(int fd, size_t size)
{
    void *data = malloc(MAX(size, 1));
    if (data && io_read(fd, data, size) == (ssize_t)size)
        return data;
    free(data);
    return NULL;
}

static bool read_index(struct index *index, int fd, const struct store_place *place, const struct limits *limits)
{
    struct header header;
    struct file_identity own;
    unsigned mode;
    if (file_identify(fd, &own, &mode) != 0 || !S_ISREG(mode) || io_read(fd, &header, sizeof header) != sizeof header ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0 || !is_fresh(&header, place, &own) ||
        header.totals.compression > COMPRESSION_ZLIB || header.totals.largest_record > limits->record_bytes ||
        header.block_count > GiB / sizeof *index->blocks || header.schema_size > MAX_SCHEMA_BYTES)
        return false;

    index->totals = header.totals;
    index->totals.first_damage.reason[DAMAGE_REASON_SIZE - 1] = '\0';
    index->block_count = header.block_count;
    size_t blocks_size = index->block_count * sizeof *index->blocks;
    index->windows_at = sizeof header + blocks_size + points_size(index) + header.schema_size;
    if (own.size < index->windows_at || own.size - index->windows_at != header.windows_size ||
        !(index->blocks = read_array(fd, blocks_size)) ||
        (points_size(index) && !(index->points = read_array(fd, points_size(index)))) ||
        !(index->schema.data = read_array(fd, header.schema_size)))
        return false;
    index->schema.size = index->schema.capacity = header.schema_size;
    return (IS_FUZZING || header.checksum == checksum(&header, index)) && blocks_are_sound(index, &header) &&
           schema_is_sound(index, limits) && (index->path = strdup(place->path));
}

bool store_load(struct index *index, const struct store_place *place, const struct limits *limits)
{
    int fd = open(place->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    bool ok = read_index(index, fd, place, limits);
    close(fd);
    return ok;
}

static bool write_index(struct index *index, int fd, const struct store_place *place)
{
    struct file_identity own = {0};
    unsigned mode;
    file_identify(fd, &own, &mode);
    struct header header = {.shard = place->file->identity,
                            .own_inode = own.inode,
                            .own_born_ns = (uint64_t)own.born_ns,
                            .sample = place->is_beside ? sample(place) : 0,
                            .block_count = index->block_count,
                            .schema_size = index->schema.size,
                            .windows_size = index->windows.size,
                            .totals = index->totals};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.checksum = checksum(&header, index);
    size_t blocks_size = index->block_count * sizeof *index->blocks;
    index->windows_at = sizeof header + blocks_size + points_size(index) + index->schema.size;

    /* Whoever may read the shard may read its index, which holds some of its bytes; nobody else. */
    struct stat shard;
    if (place->is_beside && fstat(place->shard_fd, &shard) == 0)
        fchmod(fd, shard.st_mode & 0666);
    return io_write(fd, &header, sizeof header) && io_write(fd, index->blocks, blocks_size) &&
           io_write(fd, index->points, points_size(index)) && io_write(fd, index->schema.data, index->schema.size) &&
           io_write(fd, index->windows.data, index->windows.size);
}

bool store_save(struct index *index, const struct store_place *place)
{
    const char *name = io_base_name(place->path);
    char *temporary = io_format("%.*s.tfrd-XXXXXX", (int)(name - place->path), place->path);
    char *path = strdup(place->path);
    int fd = temporary && path ? mkostemp(temporary, O_CLOEXEC) : -1;
    bool ok = fd >= 0 && write_index(index, fd, place);
    ok = fd >= 0 && close(fd) == 0 && ok && rename(temporary, path) == 0;
    int number = errno;
    if (ok) {
        buffer_deinit(&index->windows);
        index->path = path;
    } else {
        if (fd >= 0)
            unlink(temporary);
        free(path);
    }
    free(temporary);
    errno = number;
    return ok;
}
