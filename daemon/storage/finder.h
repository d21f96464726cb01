/* The steps that every way of naming shards is made of: turn to an entry, list a folder, look at a path, add a file.
 * Each keeps to the request's roots and limits. For source.c and pattern.c. Blocks; one thread. */
#pragma once

#include "base/buffer.h"
#include "base/limit.h"
#include "storage/snapshot.h"

struct source_request {
    const char *const *entries;
    size_t entry_count;
    const char *folder; /* absolute; what relative entries start from. Its name is never read as a glob */

    /* If not NULL, a NULL-terminated list of real paths and URLs. Whatever is or resolves outside all of them is
     * refused with one AccessError, the same whether it exists or not. */
    const char *const *roots;

    bool lenient; /* list what is there, perhaps nothing, and refuse or warn of nothing but access */
    struct limits limits;
    const atomic_bool *cancel; /* or NULL */
    struct bytes settings;     /* of storage/settings.h, for URLs */
    const char *index_place;   /* a folder or a URL that has the shards' stored index; or NULL */
    bool stores_index;         /* then that place may still be empty */
    bool takes_all_sets;       /* a folder may hold several sets of shards */
    bool is_for_splits; /* the caller picks among sets and subfolders: several, gaps or an empty folder are no fault */
};

struct finder {
    const struct source_request *request;
    tfrd_error *error;
    struct buffer files; /* of struct shard_file; the caller's to free */
    uint64_t names_left; /* that may still be looked at */
    struct snapshot snapshot;

    /* The entry at hand. */
    const char *entry;       /* as the user wrote it; a URL without its secret parts */
    char *path;              /* the same, made absolute */
    struct storage *storage; /* a reference to what holds it */
};

void finder_init(struct finder *finder, const struct source_request *request, tfrd_error *error);
void finder_deinit(struct finder *finder);

/* Turns to an entry. */
int finder_enter(struct finder *finder, const char *entry);

/* Fails with the one AccessError unless the path is inside the roots. */
int finder_check_roots(struct finder *finder, const char *path);

/* Names that do not start with `prefix` may be left out. On failure nothing is left to free. */
int finder_list(struct finder *finder, const char *folder, const char *prefix, struct listing *listing);

/* Before many names or folders under this one are asked for. Takes a snapshot if it has at most `limit` files. */
void finder_look_ahead(struct finder *finder, const char *folder, const char *prefix, size_t limit);

/* `entry` is what a listing said of the path, or NULL. `file` is filled for the caller if the type is FILE_REGULAR. */
int finder_look(struct finder *finder, const char *path, const struct listing_entry *entry, struct shard_file *file,
                enum file_type *type);

/* The same, and adds it if it is a regular file. A broken link is FILE_ABSENT if it is no failure. */
int finder_add_if_file(struct finder *finder, const char *path, const struct listing_entry *entry,
                       enum file_type *type);

size_t finder_count(const struct finder *finder);

/* The files from `first` on, or NULL if there are none. */
struct shard_file *finder_files(const struct finder *finder, size_t first);

/* Drops those among them that prove to be no shards. */
void finder_drop_sidecars(struct finder *finder, size_t first);
