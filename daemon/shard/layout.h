/* An index as bytes: a header, the blocks, the points and the schema, which together are its head. The histories follow
 * elsewhere, and are read one at a time. Pure; safe on any thread. */
#pragma once

#include "shard/index.h"

/* The head of an index of this many bytes is refused unread. */
#define LAYOUT_MAX_HEAD (GiB + 256 * MiB)

/* Appends the head. Fails only for want of memory. */
bool layout_pack(const struct index *index, struct buffer *head);

/* Fills an index that is all zeros from a head that is not trusted. One that is accepted is safe to load blocks by,
 * from a shard of `shard_size` bytes. The caller frees the index, also on failure. */
bool layout_unpack(struct index *index, struct bytes head, uint64_t shard_size, const struct limits *limits);
