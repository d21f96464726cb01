/* What one checked pass over a shard found: its blocks, its schema and its damage.
 *
 * scan.c makes one, store.c keeps it in a file, and obtain.c chooses between the two. Once it is obtained, an index is
 * immutable but for `spare`, and safe on any thread. */
#pragma once

#include <pthread.h>

#include "shard/walk.h"
#include "storage/file.h"

/* A block ends with the first record that brings it to this size, or at damage. The order depends on both. */
#define BLOCK_BYTES_PLAIN (256 * KiB)
#define BLOCK_BYTES_COMPRESSED (4 * MiB)

#define INDEX_MAX_HISTORY (INPUT_HISTORY + KiB) /* deflated */

#define INDEX_ADVICE_FOR_URLS                                                                                          \
    "these shards had no stored index, so all of them were fetched to scan them; `tfrd index SOURCE --beside` "        \
    "spares other machines that, or `--index FOLDER_OR_URL` if the shards are read-only"

/* A run of at least one good record. Offsets count inflated bytes. */
struct index_block {
    uint64_t offset;       /* of the first record */
    uint64_t first_number; /* of the first record in its shard, counting damaged ones */
    uint64_t digest;       /* of the records' lengths and stored CRCs */
    uint32_t bytes;        /* framing included */
    uint32_t records;
};

/* Where inflating starts for one block: an input_point, whose history is kept apart and deflated. */
struct index_point {
    uint64_t stored_at, offset;
    uint64_t stored_end;   /* the block needs no byte of the file from here on */
    uint64_t history_at;   /* among the index's histories */
    uint64_t history_hash; /* tells whether what lies there in a file is still this history */
    uint32_t history_size, bits;
};

/* The part of an index that is saved as it lies in memory. */
struct index_totals {
    uint64_t compression;      /* an enum compression */
    uint64_t records, skipped; /* good, and lost to damage */
    uint64_t bytes;            /* the sum over the blocks */
    uint64_t largest_record;
    int64_t unparsed_number, unparsed_offset; /* the first record that is no Example, or -1 */
    struct damage first_damage;               /* if any was skipped */
};

/* The index that is obtained anew when the file with another's histories is lost, so that this happens once. */
struct index_spare {
    pthread_mutex_t lock; /* held while the index is obtained or read */
    struct index *index;
};

struct index {
    struct index_totals totals;
    uint64_t fingerprint; /* of the content alone: equal for byte-identical files, in every release */
    struct index_block *blocks;
    struct index_point *points; /* one a block, if compressed */
    size_t block_count;
    struct buffer schema; /* for schema_add_packed */
    bool was_scanned;     /* false if it was loaded */

    /* The histories are in `histories` until the index is saved, and then in the file at `path`. */
    struct buffer histories;
    char *path;              /* NULL if it could not be saved */
    struct storage *storage; /* a reference to what holds `path` */
    uint64_t histories_at, path_size;
    bool is_bundled;           /* it was found in a bundle, and `path` is a part of that */
    struct index_spare *spare; /* if compressed */
};

struct index_request {
    const struct shard_file *file;
    const char *cache_folder; /* or NULL to keep the index in memory */
    struct limits limits;
    const atomic_bool *cancel;       /* or NULL; a cancelled scan fails */
    atomic_uint_least64_t *progress; /* or NULL; grows by identity.size in all */

    /* NULL, or asked before a scan takes this many more bytes than index_scan_memory and the calls before allow for. It
     * may block, and may be called on any thread. If it refuses, the scan fails. */
    bool (*reserve)(void *context, uint64_t bytes);
    void *reserve_context;
};

void index_free(struct index *index);

/* The bytes that an index holds. */
uint64_t index_memory(const struct index *index);

/* The bytes that obtaining a shard's index works in, apart from the index. A record of over 256 KiB adds its size. */
uint64_t index_scan_memory(const struct shard_file *file, const struct limits *limits);

/* Works out the fingerprint and makes the spare's place, once the blocks are there. Fails only for want of memory. */
bool index_complete(struct index *index);

/* Fills `point` for one block of a compressed shard. Fails if the file with its history is lost or has changed. */
bool index_read_point(const struct index *index, size_t block, const atomic_bool *cancel, struct input_point *point);

/* Fills an empty buffer with all the histories. Fails likewise. */
bool index_read_histories(const struct index *index, struct buffer *histories);

/* Folds one record into a block's digest, which starts as 0. */
static inline uint64_t index_digest(uint64_t digest, uint32_t length, uint32_t crc)
{
    digest = (digest ^ ((uint64_t)length << 32 | crc)) * UINT64_C(0x9e3779b97f4a7c15);
    return (digest << 31 | digest >> 33) + 1;
}
