/* The tree of a TFDS folder's features.json, flattened to one leaf for each stored key.
 *
 * TFDS has written the tree as nested {"type", "content"} objects, as a protobuf message, and as either inside the
 * other; all give the same leaves. Pure, and safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "proto/error.h"

#define TFDS_ANY_SIZE (-1)

enum tfds_kind { TFDS_UNKNOWN, TFDS_TENSOR, TFDS_IMAGE };
enum tfds_encoding { TFDS_PLAIN, TFDS_BYTES, TFDS_ZLIB };

struct tfds_leaf {
    char *key; /* of an unknown kind, also the start of the keys that it may have */
    enum tfds_kind kind;
    char class_name[48]; /* for messages */
    char dtype[16];      /* NumPy's name, or "string" */
    enum tfds_encoding encoding;
    unsigned axes; /* of one item */
    int64_t shape[TFRD_MAX_AXES];
    bool is_sequence; /* a record has `length` items, not one */
    int64_t length;
};

struct tfds_leaves {
    struct tfds_leaf *items; /* sorted by key */
    size_t count;
};

/* Fails with a DataError that names `path`. The caller deinitialises it, also on failure. */
int tfds_leaves_init(struct tfds_leaves *leaves, struct bytes json, const char *path, tfrd_error *error);
void tfds_leaves_deinit(struct tfds_leaves *leaves);

/* NULL if there is none. */
const struct tfds_leaf *tfds_leaves_find(const struct tfds_leaves *leaves, const char *key);
