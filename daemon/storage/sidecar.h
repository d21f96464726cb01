/* Tells the shards in a folder from the files that other tools leave beside them, where the name alone does not.
 * Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "storage/file.h"

/* Deinitialises the files of every extension that is no shard's and whose files hold no records, moves the others up,
 * and returns their count. Nothing is dropped unless other files are shards, so that a folder of the wrong format is
 * still named as such. */
size_t sidecars_drop(struct shard_file *files, size_t count, const atomic_bool *cancel);
