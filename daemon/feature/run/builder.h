/* Gathers one variable output over consecutive rows of a batch, until the batch's size is known and it can be laid out
 * in the slot. One worker adds to it. All zeros is an empty builder. */
#pragma once

#include "feature/column.h"

/* The writable bytes after the values that builder_open_rows gives. */
#define BUILDER_SLACK 64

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
uint64_t builder_memory(const struct builder *builder);

/* pad(longest) is gathered as a list, and padded when it is laid out. */
static inline unsigned builder_levels(const struct column *column)
{
    return column->padding.is_wanted && column->output.dtype != TFRD_BYTES ? 1 : column->output.levels;
}

/* Adds one row. A NULL value is a filler: an empty list, or an empty string. */
int builder_add(struct builder *builder, const struct column *column, const struct value *value,
                struct builder_room *room, struct row_context *row);

/* Many rows at once, for an output of one level. */
struct builder_rows {
    size_t count;
    size_t item_size;
    int64_t start;   /* the end of the row before the first */
    int64_t *ends;   /* for the caller to fill */
    uint8_t *values; /* likewise */
};

/* Makes room for `rows->count` rows with up to `most_items` items, and sets the rest of `rows`. Closing then adds what
 * the ends say. If either fails, nothing was added. */
bool builder_open_rows(struct builder *builder, struct builder_rows *rows, uint64_t most_items,
                       const struct builder_room *room);
bool builder_close_rows(struct builder *builder, const struct builder_rows *rows, struct builder_room *room);
