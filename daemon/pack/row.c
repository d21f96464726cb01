#include "pack/row.h"

#include <assert.h>

#include "example.pb-c.h"

/* A feature. Its numbers start at a multiple of 8 in `values`. */
struct item {
    enum example_kind kind;
    size_t name_at;
    size_t first, count; /* `first` is an offset in `values`, or for strings a place in `strings` */
};

struct string {
    size_t at, size; /* in `values` */
};

struct entry_messages {
    Tfrd__Pb__Entry entry;
    Tfrd__Pb__Feature feature;
    union {
        Tfrd__Pb__BytesList strings;
        Tfrd__Pb__FloatList floats;
        Tfrd__Pb__Int64List integers;
    };
};

void row_deinit(struct row *row)
{
    struct buffer *parts[] = {&row->items, &row->names, &row->values, &row->strings, &row->messages, &row->payload};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        buffer_deinit(parts[i]);
}

void row_clear(struct row *row)
{
    row->items.size = 0;
    row->names.size = 0;
    row->values.size = 0;
    row->strings.size = 0;
    row->gathered_values = 0;
    row->gathered_strings = 0;
}

static inline void append(struct row *row, struct buffer *part, const void *data, size_t size)
{
    if (unlikely(part->capacity - part->size < size) && !buffer_reserve(part, size)) {
        row->has_failed = true;
        return;
    }
    if (size)
        memcpy(part->data + part->size, data, size);
    part->size += size;
}

static size_t item_count(const struct row *row)
{
    return row->items.size / sizeof(struct item);
}

static size_t string_count(const struct row *row)
{
    return row->strings.size / sizeof(struct string);
}

static size_t number_size(enum example_kind kind)
{
    return kind == EXAMPLE_FLOAT ? sizeof(float) : sizeof(int64_t);
}

void row_gather_numbers(struct row *row, const void *numbers, size_t size)
{
    append(row, &row->values, numbers, size);
}

void row_gather_string(struct row *row, struct bytes string)
{
    append(row, &row->strings, &(struct string){row->values.size, string.size}, sizeof(struct string));
    append(row, &row->values, string.data, string.size);
}

void row_put_gathered(struct row *row, struct bytes name, enum example_kind kind)
{
    struct item item = {.kind = kind, .name_at = row->names.size};
    if (kind == EXAMPLE_BYTES) {
        item.first = row->gathered_strings;
        item.count = string_count(row) - row->gathered_strings;
    } else {
        item.first = row->gathered_values;
        item.count = (row->values.size - row->gathered_values) / number_size(kind);
    }
    append(row, &row->items, &item, sizeof item);
    append(row, &row->names, name.data, name.size);
    append(row, &row->names, "", 1);

    static const uint8_t padding[sizeof(int64_t)];
    append(row, &row->values, padding, -row->values.size % sizeof padding);
    row->gathered_values = row->values.size;
    row->gathered_strings = string_count(row);
}

void row_put_gathered_raw(struct row *row, struct bytes name)
{
    struct string string = {row->gathered_values, row->values.size - row->gathered_values};
    append(row, &row->strings, &string, sizeof string);
    row_put_gathered(row, name, EXAMPLE_BYTES);
}

void row_put_numbers(struct row *row, struct bytes name, enum example_kind kind, const void *numbers, size_t count)
{
    assert(kind == EXAMPLE_INT64 || kind == EXAMPLE_FLOAT || count == 0);
    row_gather_numbers(row, numbers, count * number_size(kind));
    row_put_gathered(row, name, kind);
}

void row_put_string(struct row *row, struct bytes name, struct bytes string)
{
    row_gather_string(row, string);
    row_put_gathered(row, name, EXAMPLE_BYTES);
}

bool row_has_key(const struct row *row, struct bytes name)
{
    const struct item *items = (const struct item *)row->items.data;
    for (size_t i = 0; !row->has_failed && i < item_count(row); i++) {
        const char *key = (const char *)row->names.data + items[i].name_at;
        if (bytes_are(name, key))
            return true;
    }
    return false;
}

static void build_entry(struct entry_messages *messages, const struct item *item, const struct row *row,
                        ProtobufCBinaryData *strings)
{
    Tfrd__Pb__Feature *feature = &messages->feature;
    messages->entry = (Tfrd__Pb__Entry)TFRD__PB__ENTRY__INIT;
    messages->entry.key = (char *)row->names.data + item->name_at;
    messages->entry.value = feature;
    *feature = (Tfrd__Pb__Feature)TFRD__PB__FEATURE__INIT;
    feature->kind_case = (Tfrd__Pb__Feature__KindCase)item->kind;
    if (item->kind == EXAMPLE_BYTES) {
        feature->bytes_list = &messages->strings;
        messages->strings = (Tfrd__Pb__BytesList)TFRD__PB__BYTES_LIST__INIT;
        messages->strings.n_value = item->count;
        messages->strings.value = strings + item->first;
    } else if (item->kind == EXAMPLE_FLOAT) {
        feature->float_list = &messages->floats;
        messages->floats = (Tfrd__Pb__FloatList)TFRD__PB__FLOAT_LIST__INIT;
        messages->floats.n_value = item->count;
        messages->floats.value = (float *)(row->values.data + item->first);
    } else if (item->kind == EXAMPLE_INT64) {
        feature->int64_list = &messages->integers;
        messages->integers = (Tfrd__Pb__Int64List)TFRD__PB__INT64_LIST__INIT;
        messages->integers.n_value = item->count;
        messages->integers.value = (int64_t *)(row->values.data + item->first);
    }
}

bool row_serialise(struct row *row, struct bytes *payload)
{
    size_t count = item_count(row);
    size_t messages_size =
        count * (sizeof(struct entry_messages) + sizeof(void *)) + string_count(row) * sizeof(ProtobufCBinaryData);
    if (row->has_failed || !buffer_reserve(&row->messages, messages_size + 1) || !buffer_reserve(&row->values, 1))
        return false;
    assert(row->gathered_values == row->values.size);

    struct entry_messages *messages = (struct entry_messages *)row->messages.data;
    Tfrd__Pb__Entry **entries = (Tfrd__Pb__Entry **)(messages + count);
    ProtobufCBinaryData *strings = (ProtobufCBinaryData *)(entries + count);
    for (size_t i = 0; i < string_count(row); i++) {
        struct string string = ((const struct string *)row->strings.data)[i];
        strings[i] = (ProtobufCBinaryData){string.size, row->values.data + string.at};
    }
    for (size_t i = 0; i < count; i++) {
        build_entry(&messages[i], (const struct item *)row->items.data + i, row, strings);
        entries[i] = &messages[i].entry;
    }
    Tfrd__Pb__Features features = TFRD__PB__FEATURES__INIT;
    features.n_feature = count;
    features.feature = entries;
    Tfrd__Pb__Example example = TFRD__PB__EXAMPLE__INIT;
    example.features = &features;
    if (!buffer_reserve(&row->payload, tfrd__pb__example__get_packed_size(&example)))
        return false;
    *payload = (struct bytes){row->payload.data, tfrd__pb__example__pack(&example, row->payload.data)};
    return true;
}
