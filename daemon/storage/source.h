/* Turns what a user names (files, folders, globs, name@N sets) into a list of shards, in any storage.
 * Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "storage/finder.h"

struct source {
    struct shard_file *files;
    size_t count;
    char *warning; /* or NULL */
};

/* On failure nothing is left to free. */
int source_init(struct source *source, const struct source_request *request, tfrd_error *error);
void source_deinit(struct source *source);

/* These reach one path, absolute or from the request's folder, with the request's rights. They ignore its entries. */

/* Gives a reference to its storage, and the path there for the caller to free. Nothing need be there. */
int source_locate(const struct source_request *request, const char *name, struct storage **storage, char **path,
                  tfrd_error *error);

/* Says what is there. If that is FILE_REGULAR, `file` is filled for the caller to deinitialise. */
int source_stat(const struct source_request *request, const char *path, struct shard_file *file, enum file_type *type,
                tfrd_error *error);

/* What is absent or no folder lists as empty. On failure nothing is left to free. */
int source_list_folder(const struct source_request *request, const char *folder, struct listing *listing,
                       tfrd_error *error);

/* Fills an empty buffer with a file of at most `limit` bytes, and a NUL that its size does not count. What is no
 * regular file is TFRD_ERROR_NOT_FOUND. The caller deinitialises `content`, also on failure. */
int source_read_file(const struct source_request *request, const char *path, size_t limit, struct buffer *content,
                     tfrd_error *error);
