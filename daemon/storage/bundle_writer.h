/* Stores indexes in a folder's bundle, and keeps those of other shards that it has. Blocks; one thread. */
#pragma once

#include "storage/bundle.h"

/* A part while it fills. */
struct bundle_part {
    struct buffer content;
    uint64_t full_size;
    size_t first_entry; /* that has bytes in it */
};

struct bundle_writer {
    struct storage *storage; /* borrowed, like `folder` */
    const char *folder;
    struct buffer entries; /* of struct bundle_entry */
    struct bundle_part heads, histories;
};

/* `head_bytes` is about what all the heads will take, so that they make few parts. */
void bundle_writer_init(struct bundle_writer *writer, struct storage *storage, const char *folder, uint64_t head_bytes);
void bundle_writer_deinit(struct bundle_writer *writer);

/* Borrows the entry's texts, and fills in its spans. */
int bundle_writer_add(struct bundle_writer *writer, struct bundle_entry entry, struct bytes head,
                      struct bytes histories, tfrd_error *error);

/* Writes the directory, and then removes the parts that only the old one named. */
int bundle_writer_finish(struct bundle_writer *writer, tfrd_error *error);

/* Tries out whether a bundle can be stored there, and leaves nothing behind. */
int bundle_probe(struct storage *storage, const char *folder, tfrd_error *error);
