/* The bytes are those that protobuf itself writes: the shortest varints, packed numbers, and no empty key or run. */
#include "pack/row.h"

#include <assert.h>

/* A tag and a length. */
#define MAX_FIELD_HEADER (1 + WIRE_VARINT_MAX)

void row_deinit(struct row *row)
{
    buffer_deinit(&row->encoded);
    buffer_deinit(&row->values);
}

void row_clear(struct row *row)
{
    row->encoded.size = 0;
    row->values.size = 0;
}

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

static inline uint8_t *extend(struct row *row, struct buffer *part, size_t size)
{
    if (unlikely(part->capacity - part->size < size) && !buffer_reserve(part, size)) {
        row->has_failed = true;
        return NULL;
    }
    part->size += size;
    return part->data + part->size - size;
}

/* Adds an entry whose list takes `list_size` bytes, and returns where to write those; or NULL. */
static inline uint8_t *add_entry(struct row *row, struct bytes name, enum example_kind kind, size_t list_size)
{
    assert(kind != EXAMPLE_NULL || list_size == 0);
    size_t feature_size = kind == EXAMPLE_NULL ? 0 : field_size(list_size);
    size_t entry_size = (name.size ? field_size(name.size) : 0) + field_size(feature_size);
    size_t header_room = row->encoded.size ? 0 : MAX_FIELD_HEADER;
    uint8_t *out = extend(row, &row->encoded, header_room + field_size(entry_size));
    if (!out)
        return NULL;
    out = write_field_header(out + header_room, 1, entry_size);
    if (name.size) {
        out = write_field_header(out, 1, name.size);
        out = write_bytes(out, name.data, name.size);
    }
    out = write_field_header(out, 2, feature_size);
    if (kind != EXAMPLE_NULL)
        out = write_field_header(out, kind, list_size);
    return out;
}

void row_put_numbers(struct row *row, struct bytes name, enum example_kind kind, const void *numbers, size_t count)
{
    assert(kind == EXAMPLE_INT64 || kind == EXAMPLE_FLOAT || count == 0);
    const uint8_t *in = numbers;
    size_t run_size = kind == EXAMPLE_FLOAT ? count * sizeof(float) : 0;
    for (size_t i = 0; kind == EXAMPLE_INT64 && i < count; i++)
        run_size += varint_size(load64(in + i * sizeof(int64_t)));

    uint8_t *out = add_entry(row, name, kind, count ? field_size(run_size) : 0);
    if (!out || !count)
        return;
    out = write_field_header(out, 1, run_size);
    if (kind == EXAMPLE_FLOAT) {
        memcpy(out, in, run_size);
        return;
    }
    for (size_t i = 0; i < count; i++)
        out = write_varint(out, load64(in + i * sizeof(int64_t)));
}

void row_put_string(struct row *row, struct bytes name, struct bytes string)
{
    uint8_t *out = add_entry(row, name, EXAMPLE_BYTES, field_size(string.size));
    if (out)
        write_bytes(write_field_header(out, 1, string.size), string.data, string.size);
}

void row_gather_numbers(struct row *row, const void *numbers, size_t size)
{
    uint8_t *out = size ? extend(row, &row->values, size) : NULL;
    if (out)
        memcpy(out, numbers, size);
}

void row_gather_string(struct row *row, struct bytes string)
{
    uint8_t *out = extend(row, &row->values, field_size(string.size));
    if (out)
        write_bytes(write_field_header(out, 1, string.size), string.data, string.size);
}

void row_put_gathered(struct row *row, struct bytes name, enum example_kind kind)
{
    struct buffer *values = &row->values;
    if (kind == EXAMPLE_BYTES) {
        uint8_t *out = add_entry(row, name, kind, values->size);
        if (out)
            write_bytes(out, values->data, values->size);
    } else {
        size_t size = kind == EXAMPLE_FLOAT ? sizeof(float) : sizeof(int64_t);
        row_put_numbers(row, name, kind, values->data, values->size / size);
    }
    values->size = 0;
}

void row_put_gathered_raw(struct row *row, struct bytes name)
{
    row_put_string(row, name, (struct bytes){row->values.data, row->values.size});
    row->values.size = 0;
}

bool row_has_key(const struct row *row, struct bytes name)
{
    if (!row->encoded.size)
        return false;
    struct wire entries = {row->encoded.data + MAX_FIELD_HEADER, row->encoded.data + row->encoded.size};
    struct wire_field entry;
    while (wire_next(&entries, &entry)) {
        struct wire parts = wire_of(entry.body);
        struct wire_field key;
        if (wire_next(&parts, &key) && key.tag == WIRE_TAG(1, WIRE_BYTES) && key.body.size == name.size &&
            memcmp(key.body.data, name.data, name.size) == 0)
            return true;
    }
    return false;
}

bool row_serialise(struct row *row, struct bytes *payload)
{
    assert(row->has_failed || row->values.size == 0);
    if (!row->encoded.size)
        extend(row, &row->encoded, MAX_FIELD_HEADER);
    if (row->has_failed)
        return false;
    size_t features_size = row->encoded.size - MAX_FIELD_HEADER;
    size_t size = field_size(features_size);
    uint8_t *start = row->encoded.data + row->encoded.size - size;
    write_field_header(start, 1, features_size);
    *payload = (struct bytes){start, size};
    return true;
}
