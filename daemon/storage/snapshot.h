/* All the files under one folder of a URL, learnt in a few requests, so that a source of many names or many folders
 * need not ask for each. It only saves requests: where there is none, or it lacks a name, the storage is asked.
 * Blocks on the network; one thread. */
#pragma once

#include "storage/file.h"

/* All zeros is a snapshot of nothing. */
struct snapshot {
    struct storage *storage; /* a reference, or NULL if it holds nothing */
    char *folder;
    struct listing files; /* named by their paths from the folder, in the order of strcmp */
};

/* Replaces the snapshot with the files that start with the request's prefix, unless they are more than its limit. A
 * web server has no listing, so there they come from a stored index, once a few of them have proved right. */
void snapshot_take(struct snapshot *snapshot, struct storage *storage, const struct list_request *request);
void snapshot_deinit(struct snapshot *snapshot);

/* NULL if it is not known. */
const struct listing_entry *snapshot_find(const struct snapshot *snapshot, const struct storage *storage,
                                          const char *path);

/* Lists a folder as storage_list would, if the snapshot, taken with no prefix, has it. */
bool snapshot_list(const struct snapshot *snapshot, const struct storage *storage, const char *folder,
                   struct listing *listing);
