#include "feature/run/layout.h"

#include "feature/run/writer.h"

#define PADDING_BYTES (4 * KiB)
#define FAR_TOO_LARGE (INT64_MAX / 2) /* sizes stop here, so that sums of them cannot overflow */

static uint64_t product(uint64_t a, uint64_t b)
{
    uint64_t result;
    return __builtin_mul_overflow(a, b, &result) ? FAR_TOO_LARGE : MIN(result, FAR_TOO_LARGE);
}

/* Returns where the array goes, or NULL when only measuring. */
static uint8_t *add_extent(struct slot_layout *layout, uint64_t count, uint64_t bytes)
{
    uint64_t offset = layout->used;
    *layout->extents++ = (struct extent){offset, count};
    layout->used = MIN(offset + round_up(MIN(bytes, FAR_TOO_LARGE), OUTPUT_ALIGNMENT), FAR_TOO_LARGE);
    return layout->slot ? layout->slot + offset : NULL;
}

/* Adds the offsets of `items` items, writes the first, and returns where the second goes. */
static int64_t *add_offsets(struct slot_layout *layout, uint64_t items)
{
    int64_t *out = (int64_t *)add_extent(layout, items + 1, product(items + 1, sizeof(int64_t)));
    if (!out)
        return NULL;
    *out = 0;
    return out + 1;
}

static uint64_t start_of(const struct buffer *ends, uint64_t item)
{
    return item ? load64(ends->data + (item - 1) * sizeof(int64_t)) : 0;
}

static uint64_t length_of(const struct buffer *ends, uint64_t item)
{
    return start_of(ends, item + 1) - start_of(ends, item);
}

static struct builder_mark add_up(const struct slot_layout *layout, size_t number, unsigned levels)
{
    struct builder_mark total = {0};
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct builder_mark *size = &layout->sections[s][number].size;
        for (unsigned level = 0; level <= levels; level++)
            total.items[level] += size->items[level];
        total.value_bytes += size->value_bytes;
    }
    return total;
}

/* When the room was spent the ends are not all there, and the mean length stands in for the longest. */
static uint64_t padded_length(const struct slot_layout *layout, const struct column *column, size_t number,
                              const struct builder_mark *total)
{
    uint64_t longest = divide_up(total->items[1], MAX(total->items[0], 1));
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct buffer *ends = &layout->sections[s][number].ends[0];
        for (uint64_t i = 0; i < ends->size / sizeof(int64_t); i++)
            longest = MAX(longest, length_of(ends, i));
    }
    return MIN(round_up(longest, column->padding.multiple), column->padding.most);
}

/* As many copies of an item as a row may need and `room` holds; or the item itself, if that is longer. */
static struct bytes repeat_item(uint8_t room[PADDING_BYTES], struct bytes item, uint64_t length)
{
    uint64_t copies = MIN(PADDING_BYTES / item.size, length);
    if (copies == 0)
        return item;
    items_fill(room, item.data, item.size, copies);
    return (struct bytes){room, copies * item.size};
}

static void write_padding(struct slot_writer *writer, struct bytes copies, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += copies.size)
        slot_writer_add(writer, copies.data, MIN(copies.size, size - at));
}

static void add_padded_numbers(struct slot_layout *layout, const struct column *column, size_t number)
{
    const struct column_padding *padding = &column->padding;
    struct builder_mark total = add_up(layout, number, 1);
    uint64_t length = padded_length(layout, column, number, &total);
    size_t item = padding->item.size;
    uint8_t *out = add_extent(layout, length, product(product(total.items[0], length), item));
    if (!out || item == 0)
        return;
    uint8_t room[PADDING_BYTES];
    struct bytes copies = repeat_item(room, padding->item, length);
    struct slot_writer writer;
    slot_writer_init(&writer, out, layout->is_cold);
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct builder *builder = &layout->sections[s][number];
        for (uint64_t i = 0; i < builder->size.items[0]; i++) {
            uint64_t count = length_of(&builder->ends[0], i), added = (length - count) * item;
            write_padding(&writer, copies, padding->is_left ? added : 0);
            if (count)
                slot_writer_add(&writer, builder->values.data + start_of(&builder->ends[0], i) * item, count * item);
            write_padding(&writer, copies, padding->is_left ? 0 : added);
        }
    }
    slot_writer_finish(&writer);
}

struct string_writer {
    int64_t *ends;
    uint8_t *values;
    uint64_t used;
};

static void write_copies(struct string_writer *writer, struct bytes string, uint64_t copies)
{
    for (uint64_t i = 0; i < copies; i++) {
        if (string.size)
            memcpy(writer->values + writer->used, string.data, string.size);
        writer->used += string.size;
        *writer->ends++ = (int64_t)writer->used;
    }
}

static void write_padded_row(struct string_writer *writer, const struct builder *builder, uint64_t row, uint64_t length,
                             const struct column_padding *padding)
{
    uint64_t first = start_of(&builder->ends[0], row);
    uint64_t count = length_of(&builder->ends[0], row);
    write_copies(writer, padding->item, padding->is_left ? length - count : 0);
    for (uint64_t i = first; i < first + count; i++) {
        size_t size = length_of(&builder->ends[1], i);
        const uint8_t *data = size ? builder->values.data + start_of(&builder->ends[1], i) : NULL;
        write_copies(writer, (struct bytes){data, size}, 1);
    }
    write_copies(writer, padding->item, padding->is_left ? 0 : length - count);
}

static void add_padded_strings(struct slot_layout *layout, const struct column *column, size_t number)
{
    struct builder_mark total = add_up(layout, number, 2);
    uint64_t rows = total.items[0];
    uint64_t length = padded_length(layout, column, number, &total);
    uint64_t strings = product(rows, length);
    uint64_t bytes = total.value_bytes + product(strings - total.items[1], column->padding.item.size);
    int64_t *row_ends = add_offsets(layout, rows);
    struct string_writer writer = {0};
    writer.ends = add_offsets(layout, strings);
    writer.values = add_extent(layout, bytes, bytes);
    if (!row_ends || !writer.ends || !writer.values)
        return;
    for (uint64_t i = 0; i < rows; i++)
        row_ends[i] = (int64_t)((i + 1) * length);
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct builder *builder = &layout->sections[s][number];
        for (uint64_t i = 0; i < builder->size.items[0]; i++)
            write_padded_row(&writer, builder, i, length, &column->padding);
    }
}

/* Each section's offsets count from its own start, and move on by what the sections before it hold. */
static void write_level(int64_t *out, const struct slot_layout *layout, size_t number, unsigned level)
{
    int64_t before = 0;
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct builder *builder = &layout->sections[s][number];
        const int64_t *ends = (const int64_t *)builder->ends[level].data;
        uint64_t count = builder->size.items[level];
        if (before == 0 && count) {
            memcpy(out, ends, count * sizeof *out);
        } else {
            for (uint64_t i = 0; i < count; i++)
                out[i] = before + ends[i];
        }
        out += count;
        before += (int64_t)builder->size.items[level + 1];
    }
}

static void add_ragged(struct slot_layout *layout, const struct column *column, size_t number)
{
    unsigned levels = column->output.levels;
    struct builder_mark total = add_up(layout, number, levels);
    for (unsigned level = 0; level < levels; level++) {
        int64_t *out = add_offsets(layout, total.items[level]);
        if (out)
            write_level(out, layout, number, level);
    }
    uint8_t *out = add_extent(layout, total.items[levels], total.value_bytes);
    if (!out)
        return;
    struct slot_writer writer;
    slot_writer_init(&writer, out, layout->is_cold);
    for (size_t s = 0; s < layout->section_count; s++) {
        const struct buffer *values = &layout->sections[s][number].values;
        slot_writer_add(&writer, values->data, values->size);
    }
    slot_writer_finish(&writer);
}

void slot_layout_add(struct slot_layout *layout, const struct column *column, size_t number)
{
    if (!column->padding.is_wanted)
        add_ragged(layout, column, number);
    else if (column->output.dtype == TFRD_BYTES)
        add_padded_strings(layout, column, number);
    else
        add_padded_numbers(layout, column, number);
}
