/* Gets a shard's index: from the cache, from beside the shard, from a bundle, or else by a scan, whose result is then
 * saved. Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "shard/index.h"

/* Damage is no failure. A file that is not TFRecord at all, or that breaks a limit, is. */
int index_obtain(struct index **index, const struct index_request *request, tfrd_error *error);

/* The same, but never scans: `index` is left NULL if none is saved. */
int index_load(struct index **index, const struct index_request *request, tfrd_error *error);

/* Like index_read_point. If the saved index is lost, another is obtained, once for all blocks. */
int index_obtain_point(const struct index *index, const struct index_request *request, size_t block,
                       struct input_point *point, tfrd_error *error);

/* For an index that has proved not to match its shard: makes the next index_obtain scan. */
void index_distrust(const struct index *index, const struct index_request *request);

/* Where the index of a local shard lies beside it, for the caller to free. Hidden, so that no other reader takes it for
 * a shard. */
char *index_beside_path(const struct shard_file *file);
