/* For the commands that read shards themselves, with no daemon: finds them, and works through them with the daemon's
 * own workers and catalogue, on a loop of its own. It belongs to the main thread. */
#pragma once

#include "dataset/chosen_source.h"
#include "record/schema.h"
#include "shard/index.h"
#include "storage/source.h"

struct shards {
    struct source source;
    struct source_request request; /* that found them, with the user's own rights */
    struct limits limits;          /* the user's configuration's */
    char *cache_folder;
    struct index **indexes;      /* after shards_index; the catalogue's */
    struct chosen_source chosen; /* open if there is a choice, and the source is then its shards */
    struct shards_inside *inside;
};

/* Prints any warning. The caller deinitialises it, also on failure. */
int shards_init(struct shards *shards, char *const *entries, size_t count, tfrd_error *error);

struct shards_options {
    const char *index_place;           /* or NULL; borrowed, like the entries */
    bool stores_index;                 /* then that place may still be empty */
    bool takes_all_sets;               /* of a folder, which is otherwise refused if it has several */
    bool takes_all_splits;             /* the same, but only if TFDS wrote the folder */
    const struct choice_flags *choice; /* or NULL */
    bool skips_damage;                 /* with a choice */
};

int shards_init_with(struct shards *shards, char *const *entries, size_t count, struct shards_options options,
                     tfrd_error *error);
void shards_deinit(struct shards *shards);

/* Runs on any thread, and adds the bytes of the file that it has read to `progress`. */
typedef int shard_work(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error);

/* Shows a progress bar. Stops at a failure, and gives the one of the earliest shard. */
int shards_each(const struct shards *shards, const char *label, shard_work *work, void *context, tfrd_error *error);

/* Loads or makes every index. After a scan of a URL it says how to spare others the same, unless `is_quiet`. */
int shards_index(struct shards *shards, bool is_quiet, tfrd_error *error);

/* What all the indexes hold together, or else the chosen records. */
struct summary {
    uint64_t records, skipped, bytes, stored_bytes;
    size_t by_compression[3], scanned, unsaved;
    bool needs_skipping; /* `where` has no value for some records */
    struct schema schema;
};

/* The caller deinitialises the schema, also on failure. */
int shards_summarise(const struct shards *shards, struct summary *summary, tfrd_error *error);
