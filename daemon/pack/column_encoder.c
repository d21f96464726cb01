/* As protobuf writes them: the shortest varints, packed numbers, and no empty key or run. */
#include "pack/column_encoder.h"

#include <assert.h>

/* A tag and a length. */
#define MAX_FIELD_HEADER (1 + WIRE_VARINT_MAX)

/* One row's values of one column. */
struct cell {
    const struct value_column *column;
    uint64_t first, count;
};

static inline size_t varint_size(uint64_t value)
{
    return (size_t)(70 - __builtin_clzll(value | 1)) / 7;
}

static inline size_t field_size(size_t body_size)
{
    return 1 + varint_size(body_size) + body_size;
}

static inline uint8_t *write_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline uint8_t *write_field_header(uint8_t *out, unsigned number, size_t body_size)
{
    *out++ = (uint8_t)WIRE_TAG(number, WIRE_BYTES);
    return write_varint(out, body_size);
}

static inline uint8_t *write_bytes(uint8_t *out, const void *data, size_t size)
{
    if (size)
        memcpy(out, data, size);
    return out + size;
}

static inline uint64_t integer_at(const struct value_column *column, uint64_t i)
{
    return load64(column->data.data + i * sizeof(int64_t));
}

static inline struct bytes string_at(const struct value_column *column, uint64_t i)
{
    uint64_t start = offset_at(column->string_offsets, i);
    return (struct bytes){column->data.data + start, offset_at(column->string_offsets, i + 1) - start};
}

/* Of the strings with their headers, or of the packed numbers without theirs. */
static inline size_t values_size(struct cell cell)
{
    if (cell.column->kind == EXAMPLE_FLOAT)
        return cell.count * sizeof(float);
    size_t size = 0;
    for (uint64_t i = cell.first; i < cell.first + cell.count; i++) {
        if (cell.column->kind == EXAMPLE_INT64)
            size += varint_size(integer_at(cell.column, i));
        else
            size += field_size(string_at(cell.column, i).size);
    }
    return size;
}

static inline uint8_t *write_values(uint8_t *out, struct cell cell)
{
    const struct value_column *column = cell.column;
    if (column->kind == EXAMPLE_FLOAT)
        return write_bytes(out, column->data.data + cell.first * sizeof(float), cell.count * sizeof(float));
    for (uint64_t i = cell.first; i < cell.first + cell.count; i++) {
        if (column->kind == EXAMPLE_INT64) {
            out = write_varint(out, integer_at(column, i));
        } else {
            struct bytes string = string_at(column, i);
            out = write_field_header(out, 1, string.size);
            out = write_bytes(out, string.data, string.size);
        }
    }
    return out;
}

static inline bool append_entry(struct buffer *space, struct cell cell)
{
    struct bytes name = cell.column->name;
    enum example_kind kind = cell.column->kind;
    assert(kind != EXAMPLE_NULL || cell.count == 0);
    bool is_packed = kind != EXAMPLE_BYTES && cell.count > 0;
    size_t size = values_size(cell);
    size_t list_size = is_packed ? field_size(size) : size;
    size_t feature_size = kind == EXAMPLE_NULL ? 0 : field_size(list_size);
    size_t entry_size = (name.size ? field_size(name.size) : 0) + field_size(feature_size);
    if (unlikely(space->capacity - space->size < field_size(entry_size)) &&
        !buffer_reserve(space, field_size(entry_size)))
        return false;

    uint8_t *out = write_field_header(space->data + space->size, 1, entry_size);
    if (name.size) {
        out = write_field_header(out, 1, name.size);
        out = write_bytes(out, name.data, name.size);
    }
    out = write_field_header(out, 2, feature_size);
    if (kind != EXAMPLE_NULL)
        out = write_field_header(out, kind, list_size);
    if (is_packed)
        out = write_field_header(out, 1, size);
    out = write_values(out, cell);
    space->size += field_size(entry_size);
    assert(out == space->data + space->size);
    return true;
}

bool columns_encode_row(const struct value_column *columns, size_t count, uint64_t row, struct buffer *space,
                        struct bytes *payload)
{
    /* The Example's own header comes first, but its size is known last. */
    space->size = 0;
    if (!buffer_extend(space, MAX_FIELD_HEADER))
        return false;
    for (const struct value_column *column = columns; column < columns + count; column++) {
        if (column->presence.size && !column->presence.data[row])
            continue;
        struct cell cell = {column, row * column->width, column->width};
        if (column->row_offsets.size) {
            cell.first = offset_at(column->row_offsets, row);
            cell.count = offset_at(column->row_offsets, row + 1) - cell.first;
        }
        if (!append_entry(space, cell))
            return false;
    }
    size_t features_size = space->size - MAX_FIELD_HEADER;
    uint8_t *start = space->data + space->size - field_size(features_size);
    write_field_header(start, 1, features_size);
    *payload = (struct bytes){start, field_size(features_size)};
    return true;
}
