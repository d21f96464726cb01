/* What `tfrd inspect` adds for a folder that TFDS wrote: its splits, and the expressions of its features.json. */
#pragma once

#include <jansson.h>

#include "cli/shards.h"
#include "dataset/tfds_features.h"
#include "dataset/tfds_info.h"

/* All zeros is any other folder. */
struct tfds_report {
    struct tfds_info info;
    struct tfds_features features;
    bool has_features;
    const char *split; /* the one to suggest, if the source has shards of several; else NULL */
};

/* Prints as warnings whatever cannot be read, or disagrees with the shards. */
void tfds_report_init(struct tfds_report *report, const struct shards *shards, const struct schema *schema);
void tfds_report_deinit(struct tfds_report *report);

void tfds_report_print_splits(const struct tfds_report *report);

/* NULL if there are none. */
json_t *tfds_report_json_splits(const struct tfds_report *report);
