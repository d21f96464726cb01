#include "pack/row.h"

#include "example.pb-c.h"

struct item {
    enum example_kind kind;
    size_t name_at, first, count; /* `first` is an offset in `values`, or for strings a place in `strings` */
};

struct string {
    size_t at, size;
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
    struct buffer *buffers[] = {&row->items, &row->names, &row->values, &row->strings, &row->messages, &row->payload};
    for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
        buffer_deinit(buffers[i]);
}

void row_clear(struct row *row)
{
    row->items.size = row->names.size = row->values.size = row->strings.size = 0;
}

static struct item *last_item(const struct row *row)
{
    return (struct item *)(row->items.data + row->items.size) - 1;
}

void row_begin(struct row *row, struct bytes name, enum example_kind kind)
{
    row->has_failed |= !buffer_extend(&row->values, -row->values.size % sizeof(int64_t));
    struct item item = {kind, row->names.size,
                        kind == EXAMPLE_BYTES ? row->strings.size / sizeof(struct string) : row->values.size};
    row->has_failed |= !buffer_append(&row->items, &item, sizeof item) ||
                       !buffer_append(&row->names, name.data, name.size) || !buffer_append(&row->names, "", 1);
}

void *row_add_room(struct row *row, size_t count)
{
    if (row->has_failed)
        return NULL;
    struct item *item = last_item(row);
    size_t size = item->kind == EXAMPLE_INT64 ? sizeof(int64_t) : item->kind == EXAMPLE_FLOAT ? sizeof(float) : 1;
    struct string string = {row->values.size, count};
    void *room = buffer_extend(&row->values, count * size);
    item->count += item->kind == EXAMPLE_BYTES ? 1 : count;
    row->has_failed = !room || (item->kind == EXAMPLE_BYTES && !buffer_append(&row->strings, &string, sizeof string));
    return row->has_failed ? NULL : room;
}

static void add(struct row *row, const void *data, size_t count, size_t size)
{
    void *room = row_add_room(row, count);
    if (room && size)
        memcpy(room, data, size);
}

void row_add_integer(struct row *row, int64_t value)
{
    add(row, &value, 1, sizeof value);
}

void row_add_float(struct row *row, float value)
{
    add(row, &value, 1, sizeof value);
}

void row_add_string(struct row *row, struct bytes value)
{
    add(row, value.data, value.size, value.size);
}

bool row_repeats_name(const struct row *row)
{
    const char *names = (const char *)row->names.data;
    for (const struct item *item = (const struct item *)row->items.data; !row->has_failed && item < last_item(row);
         item++) {
        if (strcmp(names + item->name_at, names + last_item(row)->name_at) == 0)
            return true;
    }
    return false;
}

static void build_entry(struct entry_messages *messages, const struct item *item, const struct row *row,
                        ProtobufCBinaryData *strings)
{
    Tfrd__Pb__Feature *feature = &messages->feature;
    *messages = (struct entry_messages){TFRD__PB__ENTRY__INIT, TFRD__PB__FEATURE__INIT};
    messages->entry.key = (char *)row->names.data + item->name_at;
    messages->entry.value = feature;
    feature->kind_case = (Tfrd__Pb__Feature__KindCase)item->kind;
    if (item->kind == EXAMPLE_BYTES) {
        tfrd__pb__bytes_list__init(feature->bytes_list = &messages->strings);
        messages->strings.n_value = item->count;
        messages->strings.value = strings + item->first;
    } else if (item->kind == EXAMPLE_FLOAT) {
        tfrd__pb__float_list__init(feature->float_list = &messages->floats);
        messages->floats.n_value = item->count;
        messages->floats.value = (float *)(row->values.data + item->first);
    } else if (item->kind == EXAMPLE_INT64) {
        tfrd__pb__int64_list__init(feature->int64_list = &messages->integers);
        messages->integers.n_value = item->count;
        messages->integers.value = (int64_t *)(row->values.data + item->first);
    }
}

bool row_serialise(struct row *row, struct bytes *payload)
{
    size_t count = row->items.size / sizeof(struct item), string_count = row->strings.size / sizeof(struct string);
    if (row->has_failed || !buffer_reserve(&row->messages, count * (sizeof(struct entry_messages) + sizeof(void *)) +
                                                               string_count * sizeof(ProtobufCBinaryData)))
        return false;
    struct entry_messages *messages = (struct entry_messages *)row->messages.data;
    Tfrd__Pb__Features features = TFRD__PB__FEATURES__INIT;
    features.n_feature = count;
    features.feature = (Tfrd__Pb__Entry **)(messages + count);
    ProtobufCBinaryData *strings = (ProtobufCBinaryData *)(features.feature + count);
    for (size_t i = 0; i < string_count; i++) {
        struct string string = ((const struct string *)row->strings.data)[i];
        strings[i] = (ProtobufCBinaryData){string.size, row->values.data + string.at};
    }
    for (size_t i = 0; i < count; i++) {
        build_entry(&messages[i], (const struct item *)row->items.data + i, row, strings);
        features.feature[i] = &messages[i].entry;
    }
    Tfrd__Pb__Example example = TFRD__PB__EXAMPLE__INIT;
    example.features = &features;
    if (!buffer_reserve(&row->payload, tfrd__pb__example__get_packed_size(&example)))
        return false;
    *payload = (struct bytes){row->payload.data, tfrd__pb__example__pack(&example, row->payload.data)};
    return true;
}
