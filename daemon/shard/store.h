/* An index as a local file. It is a cache: whatever is wrong with one, it is simply not loaded.
 * Blocks on the disk; safe on any thread. */
#pragma once

#include "shard/index.h"

struct store_place {
    const char *path;
    struct file_reader *shard;
    bool is_beside; /* then it may have been copied along with the shard */
};

/* Fills an index that is all zeros. The caller frees it, also on failure. */
bool store_load(struct index *index, const struct store_place *place, const struct limits *limits);

/* Writes atomically, and then lets go of the index's histories. A failure leaves errno set. */
bool store_save(struct index *index, const struct store_place *place);

/* The same for an index that is given as bytes. */
bool store_copy(struct bytes head, struct bytes histories, const struct store_place *place);

/* Says which version of its shard the file at `path` claims to be the index of. */
bool store_peek(const char *path, struct file_identity *shard);
