/* Finds the shards of a source, or of its named splits, each whole and end to end.
 *
 * A name picks its shards by dataset_info.json, else by a subfolder, else by a word in the file names.
 * Blocks for as long as the storage does; safe on any thread. */
#pragma once

#include "dataset/split.h"
#include "dataset/tfds_info.h"
#include "storage/source.h"

struct split_source {
    struct source source;
    size_t first_shard[SPLIT_MAX_TERMS + 1]; /* of each name, and then the end */
    struct tfds_info info;                   /* of the source's folder, if TFDS wrote it */
    struct buffer warnings;                  /* a line each */
};

/* With `pins`, it gives exactly the shards that they name. The caller deinitialises it, also on failure. */
int split_source_init(struct split_source *found, const struct source_request *request, const struct split *split,
                      struct bytes pins, tfrd_error *error);
void split_source_deinit(struct split_source *found);
