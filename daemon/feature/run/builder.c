#include "feature/run/builder.h"

#define LARGEST_KEPT (4 * MiB)

void builder_deinit(struct builder *builder)
{
    for (size_t level = 0; level < TFRD_MAX_AXES; level++)
        buffer_deinit(&builder->ends[level]);
    buffer_deinit(&builder->values);
}

static void cut(struct buffer *buffer, uint64_t size)
{
    buffer->size = MIN(buffer->size, size);
    if (size == 0 && buffer->capacity > LARGEST_KEPT)
        buffer_deinit(buffer);
}

void builder_rewind(struct builder *builder, const struct builder_mark *mark)
{
    builder->size = *mark;
    for (size_t level = 0; level < TFRD_MAX_AXES; level++)
        cut(&builder->ends[level], mark->items[level] * sizeof(int64_t));
    cut(&builder->values, mark->value_bytes);
}

/* pad(longest) is gathered as a list, and padded when it is laid out. */
static unsigned levels_of(const struct column *column)
{
    return column->pads_to_longest && column->output.dtype != TFRD_BYTES ? 1 : column->output.levels;
}

static void store(struct buffer *buffer, const void *data, uint64_t size, struct builder_room *room, bool *failed)
{
    room->is_spent |= size > room->bytes;
    if (room->is_spent || size == 0)
        return;
    room->bytes -= size;
    *failed |= !buffer_append(buffer, data, size);
}

/* Counts `size` more items at the level below, and closes an item of `level` with them. */
static void add_item(struct builder *builder, unsigned level, uint64_t *end, uint64_t size, struct builder_room *room,
                     bool *failed)
{
    *end += size;
    builder->size.items[level]++;
    store(&builder->ends[level], end, sizeof *end, room, failed);
}

int builder_add(struct builder *builder, const struct column *column, const struct value *value,
                struct builder_room *room, struct row_context *row)
{
    struct builder_mark *size = &builder->size;
    unsigned levels = levels_of(column);
    bool failed = false, is_bytes = column->output.dtype == TFRD_BYTES;
    struct value empty;
    if (!value) {
        static const struct bytes nothing;
        value_make_empty(&empty, &column->form);
        empty.axes = column->form.axes;
        empty.data = (const uint8_t *)&nothing;
        value = &empty;
    }
    uint64_t items = 1;
    for (unsigned a = 0; a < levels - is_bytes; a++) {
        uint64_t start = size->items[a + 1], end = start;
        const int64_t *splits = value->splits[a];
        for (uint64_t i = 0; i < items; i++)
            add_item(builder, a, &end, (uint64_t)(splits ? splits[i + 1] - splits[i] : value->shape[a]), room, &failed);
        items = end - start;
    }
    if (is_bytes) {
        const struct bytes *strings = (const struct bytes *)value->data;
        for (uint64_t i = 0; i < items; i++) {
            add_item(builder, levels - 1, &size->value_bytes, strings[i].size, room, &failed);
            store(&builder->values, strings[i].data, strings[i].size, room, &failed);
        }
        size->items[levels] = size->value_bytes;
    } else {
        uint64_t bytes = value_count(value) * dtype_size(value->dtype);
        size->items[levels] += items;
        size->value_bytes += bytes;
        store(&builder->values, value->data, bytes, room, &failed);
    }
    return failed ? error_memory(row->error) : TFRD_OK;
}

/* Returns where the array goes, or NULL when only measuring. */
static uint8_t *add_extent(struct builder_layout *layout, uint64_t count, uint64_t bytes)
{
    uint64_t offset = layout->used;
    *layout->extents++ = (struct extent){offset, count};
    layout->used = MIN(offset + round_up(MIN(bytes, INT64_MAX / 2), OUTPUT_ALIGNMENT), INT64_MAX / 2);
    return layout->slot ? layout->slot + offset : NULL;
}

static uint64_t end_of(const struct buffer *ends, uint64_t items)
{
    return items ? load64(ends->data + (items - 1) * sizeof(int64_t)) : 0;
}

/* When the room was spent the ends are not all there, and the mean length stands in for the longest. */
static uint64_t longest_row(const struct builder *builder)
{
    uint64_t longest = divide_up(builder->size.items[1], MAX(builder->size.items[0], 1));
    for (uint64_t i = 0; i < builder->ends[0].size / sizeof(int64_t); i++)
        longest = MAX(longest, end_of(&builder->ends[0], i + 1) - end_of(&builder->ends[0], i));
    return longest;
}

static uint64_t product(uint64_t a, uint64_t b)
{
    return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

/* The item that pads, after the steps that follow pad(longest). */
static int make_padding(const struct column *column, struct value *padding, struct row_context *row)
{
    value_make_empty(padding, &column->pad_form);
    padding->shape[0] = 1;
    uint8_t *data = row_take(row, value_count(padding), element_size(padding->dtype));
    if (!(padding->data = data))
        return TFRD_ERROR_LIMIT;
    elements_fill(data, &column->pad_value, padding->dtype, value_count(padding));
    return column_apply(column, column->pad_from, padding, row);
}

static int lay_out_padded(const struct builder *builder, const struct column *column, struct builder_layout *layout,
                          struct row_context *row)
{
    uint64_t rows = builder->size.items[0], longest = longest_row(builder), item = dtype_size(column->output.dtype);
    for (unsigned a = 1; a < column->output.axes; a++)
        item *= (uint64_t)column->output.shape[a];
    uint8_t *out = add_extent(layout, longest, product(product(rows, longest), item));
    struct value padding = {0};
    int code = out && rows * longest > builder->size.items[1] ? make_padding(column, &padding, row) : TFRD_OK;
    for (uint64_t i = 0; out && item && !code && i < rows; i++) {
        uint64_t start = end_of(&builder->ends[0], i), count = end_of(&builder->ends[0], i + 1) - start;
        if (count)
            memcpy(out, builder->values.data + start * item, count * item);
        for (out += count * item; padding.data && count < longest; count++, out += item)
            memcpy(out, padding.data, item);
    }
    return code;
}

static void lay_out_padded_strings(const struct builder *builder, const struct column *column,
                                   struct builder_layout *layout)
{
    struct bytes padding = column->pad_value.string;
    uint64_t rows = builder->size.items[0], longest = longest_row(builder), strings = rows * longest;
    uint64_t bytes = builder->size.value_bytes + product(strings - builder->size.items[1], padding.size);
    uint8_t *outer = add_extent(layout, rows + 1, (rows + 1) * sizeof(int64_t));
    uint8_t *inner = add_extent(layout, strings + 1, product(strings + 1, sizeof(int64_t)));
    uint8_t *out = add_extent(layout, bytes, bytes);
    if (!layout->slot)
        return;
    store64(outer, 0);
    store64(inner, 0);
    for (uint64_t i = 0, string = 0, used = 0; i < rows; i++) {
        store64(outer += sizeof(int64_t), (i + 1) * longest);
        for (uint64_t j = 0; j < longest; j++) {
            struct bytes next = padding;
            if (string < end_of(&builder->ends[0], i + 1)) {
                uint64_t start = end_of(&builder->ends[1], string++);
                next.size = end_of(&builder->ends[1], string) - start;
                next.data = next.size ? builder->values.data + start : NULL;
            }
            if (next.size)
                memcpy(out + used, next.data, next.size);
            store64(inner += sizeof(int64_t), used += next.size);
        }
    }
}

int builder_lay_out(const struct builder *builder, const struct column *column, struct builder_layout *layout,
                    struct row_context *row)
{
    if (column->pads_to_longest && column->output.dtype != TFRD_BYTES)
        return lay_out_padded(builder, column, layout, row);
    if (column->pads_to_longest) {
        lay_out_padded_strings(builder, column, layout);
        return TFRD_OK;
    }
    unsigned levels = column->output.levels;
    for (unsigned level = 0; level < levels; level++) {
        uint64_t items = builder->size.items[level];
        uint8_t *out = add_extent(layout, items + 1, (items + 1) * sizeof(int64_t));
        if (out)
            store64(out, 0);
        if (out && items)
            memcpy(out + sizeof(int64_t), builder->ends[level].data, items * sizeof(int64_t));
    }
    uint8_t *out = add_extent(layout, builder->size.items[levels], builder->size.value_bytes);
    if (out && builder->size.value_bytes)
        memcpy(out, builder->values.data, builder->size.value_bytes);
    return TFRD_OK;
}
