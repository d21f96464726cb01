/* The list of shards that a loader opened, with each one's identity. The client keeps it without reading it, and hands
 * it back when it reconnects, so that a new daemon serves the same data or none. Safe on any thread. */
#pragma once

#include "dataset/dataset.h"
#include "storage/source.h"

bool pins_pack(const struct dataset *dataset, struct buffer *pins);

/* Cuts a source down to the pinned shards, in their order and at their old sizes. Pins are not trusted: they can only
 * choose among what the source has. */
int pins_apply(struct bytes pins, struct source *source, tfrd_error *error);

/* Checks the shards that pins_apply left, once they have their indexes. */
int pins_check(struct bytes pins, struct shard *const *shards, size_t count, tfrd_error *error);
