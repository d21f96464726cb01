/* What a shard's path says of the split that it belongs to. Pure; safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

/* Whether a folder on the path is called `name`, or "key=name" as Spark's partitions are. */
bool path_has_folder(const char *path, struct bytes name);

/* From worst to best. */
enum word_match {
    WORD_ABSENT,
    WORD_STARTS, /* a longer name, as "train" does in "train_extra" */
    WORD_ENDS,   /* one, as in "mnist_train" */
    WORD_ALONE,
};

/* One of the usual names of splits does not count if another follows it, as in "test_images-train". */
enum word_match name_match_word(const char *file_name, struct bytes word);

/* The last word of the name that is one of the usual names of splits, as it is spelt there; or nothing. */
struct bytes name_usual_split(const char *file_name);
