/* The "-of-N" sets among a list of files, to refuse a mix of several and to warn of one that lacks shards.
 * Pure; safe on any thread. */
#pragma once

#include "base/buffer.h"
#include "storage/file.h"

/* Fails with a UsageError that names them, if the files of `folder` belong to several sets. */
int shard_sets_refuse_several(const struct shard_file *files, size_t count, const char *folder, tfrd_error *error);

/* Appends a line for each set that lacks shards. */
void shard_sets_warn_of_gaps(const struct shard_file *files, size_t count, struct buffer *warning);
