/* What one checked pass over a shard found: its blocks, its schema and its damage.
 *
 * Getting one blocks on the disk. The result is immutable, and safe on any thread. */
#pragma once

#include "shard/walk.h"
#include "storage/file.h"

/* A block ends with the first record that brings it to this size, or at damage. The order depends on both. */
#define BLOCK_BYTES_PLAIN (256 * KiB)
#define BLOCK_BYTES_COMPRESSED (4 * MiB)

/* A run of at least one good record. Offsets count inflated bytes. */
struct index_block {
    uint64_t offset;       /* of the first record */
    uint64_t first_number; /* of the first record in its shard, counting damaged ones */
    uint64_t digest;       /* of the records' lengths and stored CRCs */
    uint32_t bytes;        /* framing included */
    uint32_t records;
};

/* Where inflating starts for one block: an input_point, whose window is kept apart and deflated. */
struct index_point {
    uint64_t stored_at, offset;
    uint64_t window_at; /* among the index's windows */
    uint32_t window_size, bits;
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

struct index {
    struct index_totals totals;
    uint64_t fingerprint; /* of the content alone: equal for byte-identical files, in every release */
    struct index_block *blocks;
    struct index_point *points; /* one a block, if compressed */
    size_t block_count;
    struct buffer schema;  /* for schema_add_packed */
    struct buffer windows; /* empty once saved: they are then read from `path`, at `windows_at` */
    char *path;            /* where it is saved, or NULL if it could not be */
    uint64_t windows_at;
    bool was_scanned; /* false if it was loaded */
};

struct index_request {
    const struct shard_file *file;
    const char *cache_folder; /* or NULL to keep the index in memory */
    bool beside;              /* save it beside the shard, and fail if that cannot be done */
    struct limits limits;
    const atomic_bool *cancel;       /* or NULL; a cancelled scan fails */
    atomic_uint_least64_t *progress; /* or NULL; grows by identity.size in all */
};

/* $XDG_CACHE_HOME/tfrd or its fallbacks, for the caller to free; NULL if there is none. */
char *index_default_folder(void);

/* Loads the shard's index from the cache or from beside it, or else scans the shard and saves the result.
 * Damage is no failure. A file that is not TFRecord at all, or that breaks a limit, is. */
int index_obtain(struct index **index, const struct index_request *request, tfrd_error *error);
void index_free(struct index *index);

/* The bytes that an index holds. */
uint64_t index_memory(const struct index *index);

/* Fills `point` for one block of a compressed shard. If the saved index has gone, the shard is scanned again. */
int index_read_point(const struct index *index, const struct index_request *request, size_t block,
                     struct input_point *point, tfrd_error *error);

/* Folds one record into a block's digest, which starts as 0. */
static inline uint64_t index_digest(uint64_t digest, uint32_t length, uint32_t crc)
{
    digest = (digest ^ ((uint64_t)length << 32 | crc)) * UINT64_C(0x9e3779b97f4a7c15);
    return (digest << 31 | digest >> 33) + 1;
}
