/* The ways of naming several shards at once: a folder, a glob, and name@N. Each adds to a finder, in natural order.
 * Blocks for as long as the storage does; one thread. */
#pragma once

#include "storage/finder.h"

/* A file, or the shards of a folder. */
int pattern_add_path(struct finder *finder, const char *path, const struct listing_entry *entry, enum file_type *type);
int pattern_add_folder(struct finder *finder, const char *folder);

/* These take the finder's entry. */
bool pattern_is_glob(const struct finder *finder);
int pattern_add_glob(struct finder *finder);
bool pattern_is_set(const struct finder *finder);
int pattern_add_set(struct finder *finder);
