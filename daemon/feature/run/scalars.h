/* Reads one key from every record of a chunk, where it has the usual encoding. These fail on anything else, which
 * leaves the chunk to stored_read. Nothing here reads past a payload's slack. Safe on any thread. */
#pragma once

#include "feature/column.h"
#include "feature/run/chunk.h"

/* One value of the key's type for each record, or its default, written to every `width`th element of `out`. */
bool scalars_read(const struct column_key *key, const struct chunk *chunk, void *out, size_t width);

/* Each record's packed numbers or its one string. A record with no values gives {NULL, 0}. */
bool scalars_find_runs(const struct column_key *key, const struct chunk *chunk, struct bytes *runs);
