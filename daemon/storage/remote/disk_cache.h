/* Fetched bytes on a local disk: one sparse file for each version of an object, with a checksum for each page.
 *
 * A page counts only if it matches its checksum, and writing one twice changes nothing. So the cache needs no lock and
 * no journal, any number of processes may share it, and neither a crash nor a bad disk can make it give a wrong byte.
 * A full cache keeps what it has, which suits epochs better than replacing the oldest does, and gives up only files
 * that have lain unused. Whatever fails here only costs a fetch. Blocks on the disk; safe on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <xxhash.h>

#define DISK_PAGE 4096
#define DISK_MAX_PAGES 64 /* in one read or write */

struct cached_object {
    const char *folder; /* borrowed */
    uint64_t limit;     /* of the whole folder */
    XXH128_hash_t key;
    uint64_t size;
    int fd; /* -1 until there is a file */
};

/* Opens the object's file if there is one. The other fields are set. */
void disk_cache_open(struct cached_object *object);
void disk_cache_close(struct cached_object *object);

/* Offsets are multiples of DISK_PAGE, and so are sizes and ends, but at the object's end. */

/* Returns how many bytes from `offset` on it had. */
size_t disk_cache_read(struct cached_object *object, uint8_t *data, size_t size, uint64_t offset);
void disk_cache_write(struct cached_object *object, const uint8_t *data, size_t size, uint64_t offset);

/* Where the next stretch starts that is worth reading from the cache, after `offset`; or `end`. */
uint64_t disk_cache_next_present(struct cached_object *object, uint64_t offset, uint64_t end);
