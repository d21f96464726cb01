/* features="tfds": an expression for each stored key, which gives what the folder's features.json describes.
 *
 * Every expression has been compiled against the schema. A key whose kind is unknown, or whose records are not as
 * described, comes as stored, with a warning. Safe on any thread. */
#pragma once

#include "dataset/tfds_leaves.h"
#include "feature/plan.h"
#include "proto/ability.h"
#include "storage/source.h"

struct tfds_features {
    struct plan_feature *items; /* in the schema's order; the strings are their own */
    size_t count;
    struct buffer warnings; /* a line each */
};

/* Reads the features.json in the folder of a shard, or in the one above it. Blocks for as long as the storage does.
 * It is TFRD_ERROR_NOT_FOUND if there is none. The caller deinitialises `leaves`, also on failure. */
int tfds_leaves_read(struct tfds_leaves *leaves, const struct source_request *request, const char *shard_path,
                     tfrd_error *error);

/* `settings` are those of the plan to come, but for its features. The caller deinitialises it, also on failure. */
int tfds_features_init(struct tfds_features *features, const struct tfds_leaves *leaves, const struct schema *schema,
                       const struct plan_request *settings, tfrd_error *error);
void tfds_features_deinit(struct tfds_features *features);

struct tfds_source {
    const struct source_request *request;
    const char *shard_path;
    const struct schema *schema;
    bool skip;
};

/* If one of the features is TFDS_EXPRESSION, replaces it by those of the features.json beside the shard, but for any
 * whose name the list has already. The list owns its strings. Blocks like tfds_leaves_read. */
int tfds_expand(struct plan_feature **features, size_t *count, const struct tfds_source *source,
                struct buffer *warnings, tfrd_error *error);
