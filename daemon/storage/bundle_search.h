/* Finds the stored index of each shard of one source: in the place that the user named, and for a URL in the shards'
 * common folder, a few above it, and the shard's own. Each directory and each part is fetched once for all shards, when
 * the first needs it, and let go after the last. Blocks; safe on any thread. */
#pragma once

#include "storage/bundle.h"

struct bundle_search_request {
    struct shard_file *files;
    size_t count;
    const char *const *roots; /* or NULL */
    bool stays_below;         /* no folder above the shards' common one is looked in */

    /* The place that the user named; both NULL if there is none. */
    struct storage *storage;
    const char *folder;
    const atomic_bool *cancel;
};

/* Gives the files that have any such place a search to share. The named place is read at once, so that a mistake in it
 * shows; `is_missing` says whether it has no bundle. */
int bundle_search_attach(const struct bundle_search_request *request, bool *is_missing, tfrd_error *error);

/* A shard's stored index. Its head still has to be checked. */
struct stored_index {
    struct buffer head;
    struct storage *storage; /* a reference */
    char *histories_path;    /* of the part that has them */
    struct bundle_span histories;
};

/* Finds one that was made from these very bytes, as far as their version or samples can tell. */
bool bundle_search_find(struct file_reader *shard, struct stored_index *found);
void stored_index_deinit(struct stored_index *stored);

/* Once for each file, when its index is there by any way. */
void bundle_search_finish(const struct shard_file *file);

/* Where `tfrd index --beside` puts the bundle for those of the files that lie in `storage`; for the caller to free. */
char *bundle_common_folder(const struct shard_file *files, size_t count, const struct storage *storage);

/* Fills all but the spans of the entry for a shard, by reading samples of it. The entry borrows the file's texts. */
int bundle_describe(const struct shard_file *file, struct bundle_entry *entry, tfrd_error *error);
