/* What one expression gave for the records of one shard, kept in the cache folder.
 *
 * Each block has a fixed place in the file and a checksum of its own. So only the blocks that were wanted are ever
 * written, any number of jobs and daemons may write at once, and whatever is wrong with a block, it is simply not
 * found. A shard keeps the files that were used last, up to a fixed number. Blocks on the disk; belongs to one thread.
 */
#pragma once

#include <xxhash.h>

#include "base/buffer.h"

/* All zeros is a closed file, which finds nothing and keeps nothing. */
struct measure_file {
    bool is_open;
    int fd;
    uint64_t seed;
    size_t width; /* of one record's number: 1 or 4 bytes */
    struct buffer bytes;
};

/* One block's place among its shard's. */
struct measure_place {
    uint64_t block, records_before;
    uint32_t records;
};

/* Leaves the file closed if `cache_folder` is NULL or cannot be written. */
void measure_file_open(struct measure_file *file, const char *cache_folder, const char *shard_path, XXH128_hash_t key,
                       size_t width);
void measure_file_close(struct measure_file *file);

/* With a width of 1, a number is below 128, or else UINT32_MAX. */
bool measure_file_read(struct measure_file *file, struct measure_place place, uint32_t *numbers);
void measure_file_write(struct measure_file *file, struct measure_place place, const uint32_t *numbers);
