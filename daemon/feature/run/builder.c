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

static void store(struct adding *adding, struct buffer *buffer, const void *data, uint64_t size)
{
    struct builder_room *room = adding->room;
    room->is_spent |= size > room->bytes;
    if (room->is_spent || size == 0)
        return;
    room->bytes -= size;
    adding->is_out_of_memory |= !buffer_append(buffer, data, size);
}

/* Closes an item of `level`, which ends at `end` of the level below. */
static void add_end(struct adding *adding, unsigned level, uint64_t end)
{
    adding->builder->size.items[level]++;
    store(adding, &adding->builder->ends[level], &end, sizeof end);
}

/* Adds the offsets of the value's first `axes` axes, and returns how many items lie under them. */
static uint64_t add_axes(struct adding *adding, const struct value *value, unsigned axes)
{
    uint64_t items = 1;
    for (unsigned a = 0; a < axes; a++) {
        const int64_t *splits = value->splits[a];
        uint64_t start = adding->builder->size.items[a + 1];
        uint64_t end = start;
        for (uint64_t i = 0; i < items; i++) {
            end += (uint64_t)(splits ? splits[i + 1] - splits[i] : value->shape[a]);
            add_end(adding, a, end);
        }
        items = end - start;
    }
    return items;
}

int builder_add(struct builder *builder, const struct column *column, const struct value *value,
                struct builder_room *room, struct row_context *row)
{
    struct adding adding = {builder, room};
    struct builder_mark *size = &builder->size;
    unsigned levels = builder_levels(column);
    struct value empty;
    if (!value) {
        static const struct bytes nothing;
        value_make_empty(&empty, &column->form);
        empty.axes = column->form.axes;
        empty.data = (const uint8_t *)&nothing;
        value = &empty;
    }
    if (column->output.dtype == TFRD_BYTES) {
        const struct bytes *strings = (const struct bytes *)value->data;
        uint64_t count = add_axes(&adding, value, levels - 1);
        for (uint64_t i = 0; i < count; i++) {
            size->value_bytes += strings[i].size;
            add_end(&adding, levels - 1, size->value_bytes);
            store(&adding, &builder->values, strings[i].data, strings[i].size);
        }
        size->items[levels] = size->value_bytes;
    } else {
        uint64_t bytes = value_count(value) * dtype_size(value->dtype);
        size->items[levels] += add_axes(&adding, value, levels);
        size->value_bytes += bytes;
        store(&adding, &builder->values, value->data, bytes);
    }
    return adding.is_out_of_memory ? error_memory(row->error) : TFRD_OK;
}

static inline bool reserve(struct buffer *buffer, size_t more)
{
    return likely(more <= buffer->capacity - buffer->size) || buffer_reserve(buffer, more);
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
