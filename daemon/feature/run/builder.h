/* Gathers one variable output over the rows of a batch, and lays it out in the slot once its size is known.
 * It belongs to one worker. All zeros is an empty builder. */
#pragma once

#include "feature/column.h"

struct builder_mark {
    uint64_t items[TFRD_MAX_AXES + 1]; /* that have an end offset, at each level; then the rows of values */
    uint64_t value_bytes;
};

struct builder {
    struct builder_mark size;
    struct buffer ends[TFRD_MAX_AXES]; /* int64: the offsets of each level, without the first 0 */
    struct buffer values;
};

/* What the builders of one batch may still store. Once it runs out they only count, to say how large a slot must be. */
struct builder_room {
    uint64_t bytes;
    bool is_spent;
};

void builder_deinit(struct builder *builder);
void builder_rewind(struct builder *builder, const struct builder_mark *mark);

/* Adds one row. A NULL value is a filler: an empty list, or an empty string. */
int builder_add(struct builder *builder, const struct column *column, const struct value *value,
                struct builder_room *room, struct row_context *row);

struct builder_layout {
    uint8_t *slot;          /* or NULL to only measure */
    uint64_t used;          /* grows by what the output takes */
    struct extent *extents; /* moves past the output's */
};

int builder_lay_out(const struct builder *builder, const struct column *column, struct builder_layout *layout,
                    struct row_context *row);
