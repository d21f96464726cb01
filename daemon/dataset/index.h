/* What one checked pass over a shard found: its blocks, its schema and its damage.
 *
 * Getting one blocks on the disk. The result is immutable, and safe on any thread. */
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/limit.h"
#include "dataset/file.h"

/* A block ends with the first record that brings it to this size. The order depends on both. */
#define BLOCK_BYTES_PLAIN (256 * KiB)
#define BLOCK_BYTES_COMPRESSED (4 * MiB)

enum compression { COMPRESSION_NONE, COMPRESSION_GZIP, COMPRESSION_ZLIB };

/* A run of at least one good record, perhaps with damage between them. Offsets count inflated bytes. */
struct index_block {
    uint64_t offset;       /* of the first record */
    uint64_t first_number; /* of the first record in its shard, counting damaged ones */
    uint64_t digest;       /* of the records' lengths and stored CRCs */
    uint32_t bytes;        /* of the good records, framing included */
    uint32_t records;
    uint32_t holes; /* damaged stretches inside */
};

struct index {
    enum compression compression;
    uint64_t records, skipped; /* good, and lost to damage */
    uint64_t bytes;            /* the sum over the blocks */
    uint64_t fingerprint;      /* of the content alone: equal for byte-identical files, in every release */
    struct index_block *blocks;
    size_t block_count;
    struct bytes schema;                      /* for schema_add_packed */
    int64_t unparsed_number, unparsed_offset; /* the first record that is no Example, or -1 */
    uint64_t memory;                          /* bytes that this index holds */
    bool is_saved;                            /* false if the cache could not take it */
    bool was_scanned;                         /* false if it was loaded */
};

struct index_request {
    const struct shard_file *file;
    const char *cache_folder; /* or NULL to keep the index in memory */
    struct limits limits;
    const atomic_bool *cancel;       /* or NULL; a cancelled scan fails */
    atomic_uint_least64_t *progress; /* or NULL; grows by identity.size in all */
};

/* $XDG_CACHE_HOME/tfrd or its fallbacks, for the caller to free; NULL if there is none. */
char *index_default_folder(void);

/* Loads the shard's index from beside it or from the cache, or else scans the shard and saves the result.
 * Damage is no failure. A file that is not TFRecord at all, or that breaks a limit, is. */
int index_obtain(struct index **index, const struct index_request *request, tfrd_error *error);
void index_free(struct index *index);

/* If the shard has damage, fills the DataError for its first and returns the code. */
int index_first_damage(const struct index *index, const struct shard_file *file, tfrd_error *error);
