/* Turns what a user names (files, folders, globs, name@N sets) into a list of shards, in any storage.
 * Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "base/limit.h"
#include "storage/file.h"

struct source_request {
    const char *const *entries;
    size_t entry_count;
    const char *folder; /* absolute; what relative entries start from. Its name is never read as a glob */

    /* If not NULL, a NULL-terminated list of real paths. Whatever is or resolves outside all of them is refused with
     * one AccessError, the same whether it exists or not. */
    const char *const *roots;

    bool lenient; /* list what is there, perhaps nothing, and refuse or warn of nothing but access */
    struct limits limits;
    const atomic_bool *cancel; /* or NULL */
};

struct source {
    struct shard_file *files;
    size_t count;
    char *warning; /* or NULL */
};

/* On failure nothing is left to free. */
int source_init(struct source *source, const struct source_request *request, tfrd_error *error);
void source_deinit(struct source *source);

/* These reach one path, absolute or from the request's folder, with the request's rights. They ignore its entries. */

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
