#include "feature/run/builder.h"

#include <assert.h>

void builder_deinit(struct builder *builder)
{
    for (size_t level = 0; level < TFRD_MAX_AXES; level++)
        buffer_deinit(&builder->ends[level]);
    buffer_deinit(&builder->values);
}

void builder_rewind(struct builder *builder, const struct builder_mark *mark)
{
    builder->size = *mark;
    for (size_t level = 0; level < TFRD_MAX_AXES; level++)
        builder->ends[level].size = MIN(builder->ends[level].size, mark->items[level] * sizeof(int64_t));
    builder->values.size = MIN(builder->values.size, mark->value_bytes);
}

uint64_t builder_memory(const struct builder *builder)
{
    uint64_t bytes = sizeof *builder + builder->values.capacity;
    for (size_t level = 0; level < TFRD_MAX_AXES; level++)
        bytes += builder->ends[level].capacity;
    return bytes;
}

struct adding {
    struct builder *builder;
    struct builder_room *room;
    bool is_out_of_memory;
};

static inline bool reserve(struct buffer *buffer, size_t more)
{
    return likely(more <= buffer->capacity - buffer->size) || buffer_reserve(buffer, more);
}

/* Adds `size` bytes for the caller to write; or gives NULL, if there are none or they are only counted. */
static inline void *extend(struct adding *adding, struct buffer *buffer, uint64_t size)
{
    struct builder_room *room = adding->room;
    room->is_spent |= size > room->bytes;
    if (room->is_spent || size == 0)
        return NULL;
    if (!reserve(buffer, size)) {
        adding->is_out_of_memory = true;
        return NULL;
    }
    room->bytes -= size;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

/* Adds `count` items to a level, and returns where their ends go, or NULL. */
static int64_t *add_items(struct adding *adding, unsigned level, uint64_t count)
{
    adding->builder->size.items[level] += count;
    return extend(adding, &adding->builder->ends[level], count * sizeof(int64_t));
}

/* Adds the offsets of the value's first `axes` axes, and returns how many items lie under them. */
static uint64_t add_axes(struct adding *adding, const struct value *value, unsigned axes)
{
    uint64_t items = 1;
    for (unsigned a = 0; a < axes; a++) {
        const int64_t *splits = value->splits[a];
        int64_t start = (int64_t)adding->builder->size.items[a + 1];
        int64_t *ends = add_items(adding, a, items);
        for (uint64_t i = 0; ends && i < items; i++)
            ends[i] = start + (splits ? splits[i + 1] : (int64_t)(i + 1) * value->shape[a]);
        items = splits ? (uint64_t)splits[items] : items * (uint64_t)value->shape[a];
    }
    return items;
}

static void add_strings(struct adding *adding, const struct value *value, unsigned levels)
{
    struct builder *builder = adding->builder;
    const struct bytes *strings = (const struct bytes *)value->data;
    uint64_t count = add_axes(adding, value, levels - 1);
    uint64_t start = builder->size.value_bytes;
    int64_t *ends = add_items(adding, levels - 1, count);
    for (uint64_t i = 0; i < count; i++) {
        builder->size.value_bytes += strings[i].size;
        if (ends)
            ends[i] = (int64_t)builder->size.value_bytes;
    }
    builder->size.items[levels] = builder->size.value_bytes;
    uint8_t *out = extend(adding, &builder->values, builder->size.value_bytes - start);
    for (uint64_t i = 0; out && i < count; out += strings[i++].size) {
        if (strings[i].size)
            memcpy(out, strings[i].data, strings[i].size);
    }
}

static void add_numbers(struct adding *adding, const struct value *value, unsigned levels)
{
    struct builder *builder = adding->builder;
    uint64_t bytes = value_count(value) * dtype_size(value->dtype);
    builder->size.items[levels] += add_axes(adding, value, levels);
    builder->size.value_bytes += bytes;
    uint8_t *out = extend(adding, &builder->values, bytes);
    if (out)
        memcpy(out, value->data, bytes);
}

int builder_add(struct builder *builder, const struct column *column, const struct value *value,
                struct builder_room *room, struct row_context *row)
{
    struct adding adding = {builder, room};
    unsigned levels = builder_levels(column);
    struct value empty;
    if (!value) {
        static const struct bytes nothing;
        value_make_empty(&empty, &column->form);
        empty.axes = column->form.axes;
        empty.data = (const uint8_t *)&nothing;
        value = &empty;
    }
    if (column->output.dtype == TFRD_BYTES)
        add_strings(&adding, value, levels);
    else
        add_numbers(&adding, value, levels);
    return adding.is_out_of_memory ? error_memory(row->error) : TFRD_OK;
}

bool builder_open_rows(struct builder *builder, struct builder_rows *rows, uint64_t most_items,
                       const struct builder_room *room)
{
    if (room->is_spent || !reserve(&builder->ends[0], rows->count * sizeof(int64_t)) ||
        !reserve(&builder->values, most_items * rows->item_size + BUILDER_SLACK))
        return false;
    rows->start = (int64_t)builder->size.items[1];
    rows->ends = (int64_t *)(builder->ends[0].data + builder->ends[0].size);
    rows->values = builder->values.data + builder->values.size;
    return true;
}

bool builder_close_rows(struct builder *builder, const struct builder_rows *rows, struct builder_room *room)
{
    assert(rows->count > 0);
    uint64_t items = (uint64_t)(rows->ends[rows->count - 1] - rows->start);
    uint64_t end_bytes = rows->count * sizeof(int64_t);
    uint64_t value_bytes = items * rows->item_size;
    if (end_bytes + value_bytes > room->bytes)
        return false;
    room->bytes -= end_bytes + value_bytes;
    builder->size.items[0] += rows->count;
    builder->size.items[1] += items;
    builder->size.value_bytes += value_bytes;
    builder->ends[0].size += end_bytes;
    builder->values.size += value_bytes;
    return true;
}
