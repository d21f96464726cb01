/* Stores indexes where other users and machines find them: a hidden file beside each local shard, a bundle in the
 * common folder of a bucket's shards, or one bundle for all in a place that the user names. Blocks. */
#pragma once

#include "shard/index.h"
#include "storage/bundle.h"

struct publication {
    const struct shard_file *files;
    size_t count;

    /* The named place; both NULL for beside the shards. */
    struct storage *storage;
    const char *folder;

    struct index_request request; /* by which an index can be loaded again; its file is not used */
    struct index *const *indexes; /* one a file, from publish_shard on */
    struct bundle_entry *entries; /* likewise, for publish_shard to fill */
};

/* Before any scan: finds out whether every place can be written, and leaves nothing behind. */
int publish_probe(const struct publication *publication, tfrd_error *error);

/* For each shard, on any thread; and then once. */
int publish_shard(const struct publication *publication, size_t shard, tfrd_error *error);
int publish_finish(const struct publication *publication, tfrd_error *error);
