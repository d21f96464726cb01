/* What the dataset_info.json of a TFDS folder says: its splits, the names of their shards, and the records in each.
 *
 * Pure: the caller reads the file, from whatever storage holds the folder. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/macro.h"

#define TFDS_INFO_FILE "dataset_info.json"
#define TFDS_FEATURES_FILE "features.json"
#define TFDS_MAX_JSON_BYTES (16 * MiB) /* of either file */

struct tfds_split {
    char *name;
    char *template;          /* of its shards' names, with TFDS's variables in braces */
    size_t shard_count;      /* 0 if the file does not say */
    uint64_t *shard_records; /* for each shard; NULL in old files, which give only the total */
    uint64_t records;        /* 0 if the file does not say */
};

/* All zeros describes no dataset, and has no splits. */
struct tfds_info {
    char *name;
    char *file_format; /* "tfrecord", unless the shards are of a kind that tfrd does not read */
    struct tfds_split *splits;
    size_t split_count;
};

/* Fails with a DataError that names `path`, also for another tool's file of the same name, such as Hugging Face's.
 * On failure nothing is left to free. */
int tfds_info_init(struct tfds_info *info, struct bytes json, const char *path, tfrd_error *error);
void tfds_info_deinit(struct tfds_info *info);

/* NULL if there is none of this name. */
const struct tfds_split *tfds_info_find(const struct tfds_info *info, const char *name);

/* The path of a shard from the folder, for the caller to free; NULL for want of memory. */
char *tfds_shard_name(const struct tfds_info *info, const struct tfds_split *split, size_t shard);

/* Finds the split and the shard that a path names by its end. Says whether there is one. */
bool tfds_info_locate(const struct tfds_info *info, const char *path, const struct tfds_split **split, size_t *shard);

/* If the shard at `path` should hold another number than `records`, which counts damaged ones too, appends a line that
 * says so and returns true. */
bool tfds_info_compare(const struct tfds_info *info, const char *path, uint64_t records, struct buffer *warnings);
