/* The indexes of many shards, stored together so that a few requests fetch them all.
 *
 * A folder has one directory, which names for each shard where its index lies in the parts. A part is named after its
 * content and never changes, so a writer replaces only the directory, last. This is the directory's format. It is not
 * trusted. Pure but for bundle_load; a loaded bundle is immutable, and safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/macro.h"
#include "storage/file.h"

#define BUNDLE_NAME ".tfrd-index"
#define BUNDLE_MAX_PART (2 * GiB)

/* The pieces of a shard that are compared, where each costs a request and where it does not. */
#define BUNDLE_FEW_SAMPLES 2
#define BUNDLE_MANY_SAMPLES 64

struct bundle_span {
    uint64_t part, part_size; /* the part's hash, and its length */
    uint64_t at, size;
};

/* What is stored of an entry as it lies in memory. */
struct bundle_facts {
    uint64_t size;                      /* of the shard */
    uint64_t few_samples, many_samples; /* the second is 0 if it was not taken */
    struct bundle_span head, histories;
};

struct bundle_entry {
    struct bundle_facts facts;
    const char *path, *version; /* of the shard when it was indexed; the version may be "" */
};

struct bundle {
    struct buffer directory;      /* which the entries' texts point into */
    struct bundle_entry *entries; /* sorted by their base names */
    size_t count;
};

/* Takes `directory`, also on failure. */
bool bundle_parse(struct bundle *bundle, struct buffer *directory);
void bundle_deinit(struct bundle *bundle);

/* Appends a directory. Fails only for want of memory. */
bool bundle_pack(const struct bundle_entry *entries, size_t count, struct buffer *directory);

/* Leaves the bundle empty if the folder has none that is sound. Fails if it cannot be found out. Blocks. */
int bundle_load(struct bundle *bundle, struct storage *storage, const char *folder, const atomic_bool *cancel,
                tfrd_error *error);

/* The entry with this base name whose path ends most like `path`, since the shards may have moved; or NULL. */
const struct bundle_entry *bundle_find(const struct bundle *bundle, const char *path);

/* For the caller to free. */
char *bundle_part_path(const char *folder, uint64_t part);

/* Reads a span of the part at `path`, in one request, and says whether it got all of it. Blocks. */
bool bundle_part_read(struct storage *storage, const char *path, struct bundle_span span, const atomic_bool *cancel,
                      uint8_t *data);
