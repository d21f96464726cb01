#include "record/example.h"

enum {
    TAG_FEATURES = WIRE_TAG(1, WIRE_BYTES),
    TAG_FEATURE_LISTS = WIRE_TAG(2, WIRE_BYTES),
    TAG_ENTRY = WIRE_TAG(1, WIRE_BYTES),
    TAG_KEY = WIRE_TAG(1, WIRE_BYTES),
    TAG_VALUE = WIRE_TAG(2, WIRE_BYTES),
    TAG_STEP = WIRE_TAG(1, WIRE_BYTES),
    TAG_RUN = WIRE_TAG(1, WIRE_BYTES),
    TAG_ONE_FLOAT = WIRE_TAG(1, WIRE_FIXED32),
    TAG_ONE_INT64 = WIRE_TAG(1, WIRE_VARINT),
};

/* Reads a field. False at the end too, which `malformed` tells apart. */
static inline bool next_field(struct wire *wire, struct wire_field *field, bool *malformed)
{
    if (wire->at == wire->end)
        return false;
    if (likely(wire_next(wire, field)))
        return true;
    *malformed = true;
    wire->at = wire->end;
    return false;
}

static inline bool read_entry(struct bytes message, struct example_entry *entry)
{
    struct wire wire = wire_of(message);
    size_t parts = 0;
    bool malformed = false;
    *entry = (struct example_entry){.key = {message.data, 0}};
    for (struct wire_field field; next_field(&wire, &field, &malformed);) {
        if (field.tag == TAG_KEY) {
            entry->key = field.body;
            if (!wire_is_utf8(field.body))
                return false;
        } else if (field.tag == TAG_VALUE && parts++ == 0) {
            entry->value = (struct example_value){.part = wire_of(field.body), .rest = wire};
        }
    }
    if (parts < 2)
        entry->value.rest = (struct wire){0};
    return !malformed;
}

/* To an Example, the field that holds a SequenceExample's lists is an unknown one, which may hold anything. */
static bool is_map(struct bytes message)
{
    struct wire wire = wire_of(message);
    struct example_entry entry;
    bool malformed = false;
    for (struct wire_field field; next_field(&wire, &field, &malformed);) {
        if (field.tag == TAG_ENTRY && !read_entry(field.body, &entry))
            return false;
    }
    return !malformed;
}

static bool next_map(struct example *example)
{
    for (struct wire_field field; next_field(&example->record, &field, &example->malformed);) {
        if (field.tag == TAG_FEATURES || (field.tag == TAG_FEATURE_LISTS && is_map(field.body))) {
            example->map = wire_of(field.body);
            example->in_lists = field.tag == TAG_FEATURE_LISTS;
            return true;
        }
    }
    return false;
}

bool example_next(struct example *example, struct example_entry *entry)
{
    do {
        for (struct wire_field field; next_field(&example->map, &field, &example->malformed);) {
            if (field.tag != TAG_ENTRY)
                continue;
            example->malformed = !read_entry(field.body, entry);
            entry->is_list = example->in_lists;
            return !example->malformed;
        }
    } while (!example->malformed && next_map(example));
    return false;
}

/* Reads a field of a value, going on into its next part. */
static inline bool value_next(struct example_value *value, struct wire_field *field)
{
    while (value->part.at == value->part.end) {
        if (!next_field(&value->rest, field, &value->malformed))
            return false;
        if (field->tag == TAG_VALUE)
            value->part = wire_of(field->body);
    }
    return next_field(&value->part, field, &value->malformed);
}

bool example_next_step(struct example_value *list, struct example_value *step)
{
    for (struct wire_field field; value_next(list, &field);) {
        if (field.tag == TAG_STEP) {
            *step = example_value_of(field.body);
            return true;
        }
    }
    return false;
}

static inline enum example_kind kind_of(uint32_t tag)
{
    return (tag & 7) == WIRE_BYTES && tag >> 3 <= EXAMPLE_INT64 ? (enum example_kind)(tag >> 3) : EXAMPLE_NULL;
}

static inline bool holds_values(enum example_kind kind, uint32_t tag)
{
    return tag == TAG_RUN || (kind == EXAMPLE_FLOAT && tag == TAG_ONE_FLOAT) ||
           (kind == EXAMPLE_INT64 && tag == TAG_ONE_INT64);
}

static inline bool count_list(enum example_kind kind, struct bytes message, uint64_t *count)
{
    struct wire wire = wire_of(message);
    bool malformed = false;
    for (struct wire_field field; next_field(&wire, &field, &malformed);) {
        uint64_t values = kind == EXAMPLE_FLOAT ? field.body.size / sizeof(float) : 1;
        if (!holds_values(kind, field.tag))
            continue;
        if (kind == EXAMPLE_FLOAT && field.body.size % sizeof(float) != 0)
            return false;
        if (kind == EXAMPLE_INT64 && !wire_count_varints(field.body, &values))
            return false;
        *count += values;
    }
    return !malformed;
}

bool example_feature_open(struct example_feature *feature, struct example_value value)
{
    *feature = (struct example_feature){.kind = EXAMPLE_NULL};
    for (struct wire_field field; value_next(&value, &field);) {
        enum example_kind kind = kind_of(field.tag);
        if (kind == EXAMPLE_NULL)
            continue;
        /* A list of another kind replaces all that came before it, and one of the same kind adds to it. */
        if (kind != feature->kind)
            *feature = (struct example_feature){.kind = kind, .list = wire_of(field.body), .later = value};
        if (!count_list(kind, field.body, &feature->count))
            return false;
    }
    return !value.malformed;
}

bool example_next_run(struct example_feature *feature, struct bytes *run)
{
    struct wire_field field;
    for (;;) {
        while (next_field(&feature->list, &field, &feature->later.malformed)) {
            if (holds_values(feature->kind, field.tag)) {
                *run = field.body;
                return true;
            }
        }
        if (!value_next(&feature->later, &field))
            return false;
        if (kind_of(field.tag) == feature->kind)
            feature->list = wire_of(field.body);
    }
}

const char *example_kind_name(enum example_kind kind)
{
    static const char *const names[] = {"null", "bytes", "float", "int64"};
    return names[kind];
}
