/* Finds the parts of one table in folders and globs, as Spark, Dask, Hive and `split` leave them. Blocks; one thread.
 */
#pragma once

#include "pack/packer.h"

struct parts {
    char **paths; /* in natural order within each folder */
    size_t count;
};

/* Whether the name ends as a CSV's or a JSON Lines file's does. */
bool parts_is_table(const char *path);

/* Finds none if the inputs hold TFRecord shards. Says what it takes and what it passes over. The caller deinitialises
 * it, also on failure. */
int parts_find(struct parts *parts, struct packer *packer, tfrd_error *error);
void parts_deinit(struct parts *parts);

/* Hive and Spark move a column into the names of folders, as in year=2020/. Says so if the file lies in such a folder
 * and no option gives that key. Returns whether it did. */
bool parts_note_partition(struct packer *packer, const char *path, bool holds_records);
