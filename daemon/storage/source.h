/* Turns what a user names (files, folders, globs, name@N sets) into a list of shards. Blocks on the disk. */
#pragma once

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
};

struct source {
    struct shard_file *files;
    size_t count;
    char *warning; /* or NULL */
};

/* On failure nothing is left to free. */
int source_init(struct source *source, const struct source_request *request, tfrd_error *error);
void source_deinit(struct source *source);
