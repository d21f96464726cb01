/* Adds records to a schema. Nearly all are encoded in one way and have only keys that were seen before, and those take
 * a short path. Whatever it does not expect goes to the general walker, with the same result. */
#include <xxhash.h>

#include "kernel/kernel.h"
#include "record/content.h"
#include "record/image_header.h"
#include "record/schema.h"
#include "record/schema_lookup.h"
#include "record/tensor.h"
#include "record/usual.h"
#include "record/varint_range.h"

#define LONG_RUN 64 /* bytes of varints */

static void range_add(struct range *range, int64_t value)
{
    range->min = MIN(range->min, value);
    range->max = MAX(range->max, value);
}

static void tally_size(struct schema_content *content, size_t size)
{
    content->strings++;
    range_add(&content->size, (int64_t)size);
    if (content->size_divisor != 1)
        content->size_divisor = common_divisor(size, content->size_divisor);
}

static void tally_image(struct schema_images *images, struct bytes string)
{
    struct image_header header;
    bool is_readable = image_header_read(&header, string);
    images->count++;
    images->formats |= 1u << header.format;
    if (!is_readable)
        return;
    images->palettes += header.has_palette;
    images->with_alpha += header.has_alpha;
    range_add(&images->height, header.height);
    range_add(&images->width, header.width);
    range_add(&images->pixels, (int64_t)MIN((uint64_t)header.height * header.width, INT64_MAX));
    range_add(&images->channels, header.channels);
    range_add(&images->bits, header.bits);
}

void schema_content_add(struct schema_content *content, struct bytes string)
{
    struct tensor tensor;
    tally_size(content, string.size);
    if (image_format_of(string) != IMAGE_NONE) {
        tally_image(&content->images, string);
    } else if (string.size && string.data[0] == WIRE_TAG(1, WIRE_VARINT) && tensor_parse(&tensor, string)) {
        content->tensors++;
        range_add(&content->tensor_dtype, tensor.dtype);
        range_add(&content->tensor_axes, tensor.axes);
        for (unsigned i = 0; i < tensor.axes; i++)
            range_add(&content->tensor_shape[i], tensor.shape[i]);
    } else {
        content->text += content_is_text(string);
    }
}

/* A tile at a time, each cut where a varint ends. The run has been checked, and has FRAME_SLACK after it. */
static void tally_many_ints(struct range *ints, struct bytes run)
{
    const struct kernels *kernels = kernels_best();
    int64_t tile[1024];
    while (run.size) {
        size_t size = MIN(run.size, ARRAY_SIZE(tile));
        while (size > 1 && run.data[size - 1] >= 0x80)
            size--;
        size_t count = kernels->varints(tile, ARRAY_SIZE(tile), (struct bytes){run.data, size});
        if (count == SIZE_MAX) /* its bytes have changed since, which the record's CRC will show */
            return;
        kernels->widen_range(&ints->min, &ints->max, tile, count);
        run = (struct bytes){run.data + size, run.size - size};
    }
}

static void tally_ints(struct range *ints, struct bytes run)
{
    if (run.size > WIRE_VARINT_MAX) {
        tally_many_ints(ints, run);
        return;
    }
    struct range seen = *ints;
    struct wire wire = wire_of(run);
    for (uint64_t value; wire_varint(&wire, &value);)
        range_add(&seen, (int64_t)value);
    *ints = seen;
}

static bool tally_feature(struct schema_key *key, struct example_feature *feature)
{
    unsigned kind = feature->kind == EXAMPLE_NULL ? 0 : 1u << (feature->kind - 1);
    key->features++;
    key->declared |= kind;
    if (feature->count == 0) {
        key->empty++;
        return false;
    }
    key->kinds |= kind;
    key->values += feature->count;
    range_add(&key->count, (int64_t)feature->count);
    for (struct bytes run; kind != SCHEMA_FLOAT && example_next_run(feature, &run);) {
        if (kind == SCHEMA_BYTES)
            schema_content_add(&key->content, run);
        else
            tally_ints(&key->ints, run);
    }
    return true;
}

static void tally(struct schema_key *key, struct slot *slot)
{
    key->records++;
    if (!key->is_list) {
        key->filled += tally_feature(key, &slot->feature);
        return;
    }
    int64_t steps = 0;
    bool is_filled = false;
    for (struct example_value step; example_next_step(&slot->value, &step); steps++)
        is_filled |= example_feature_open(&slot->feature, step) && tally_feature(key, &slot->feature);
    range_add(&key->steps, steps);
    key->filled += is_filled;
}

static bool steps_are_valid(struct example_value list)
{
    struct example_feature feature;
    for (struct example_value step; example_next_step(&list, &step);) {
        if (!example_feature_open(&feature, step))
            return false;
    }
    return !list.malformed;
}

static int add_any_record(struct schema *schema, struct bytes payload, const struct limits *limits, tfrd_error *error)
{
    /* Nothing is counted until the record has proved whole, and the last of a repeated key is known. */
    uint64_t stamp = ++schema->lookup->stamp;
    size_t keys_before = schema->key_count;
    struct slot *last = &schema->lookup->start, *seen = NULL;
    struct example example = example_of(payload);
    for (struct example_entry entry; !example.malformed && example_next(&example, &entry);) {
        struct slot *slot = last->follower;
        if (!slot || !slot_is(slot, entry.key, entry.is_list)) {
            int code = schema_find_or_add(schema, entry.key, entry.is_list, limits, &slot, error);
            if (code)
                return code;
            last->follower = slot;
        }
        last = slot;
        slot->value = entry.value;
        example.malformed =
            entry.is_list ? !steps_are_valid(entry.value) : !example_feature_open(&slot->feature, entry.value);
        if (slot->stamp != stamp) {
            slot->stamp = stamp;
            slot->next_seen = seen;
            seen = slot;
        }
    }
    if (example.malformed || !seen)
        schema_content_add(&schema->content, payload);
    else
        tally_size(&schema->content, payload.size);
    if (example.malformed) {
        schema->unparsed++;
        schema_drop_keys(schema, keys_before);
        return TFRD_OK;
    }
    for (; seen; seen = seen->next_seen)
        tally(&schema->keys[seen->key], seen);
    return TFRD_OK;
}

/* Both have a word readable from their starts. */
static inline bool has_name(const struct slot *slot, struct bytes name, uint64_t start)
{
    if (slot->name.size != name.size || load64(slot->name.data) != start)
        return false;
    if (name.size <= 8)
        return true;
    if (name.size <= 16)
        return load64(slot->name.data + name.size - 8) == load64(name.data + name.size - 8);
    return memcmp(slot->name.data, name.data, name.size) == 0;
}

/* NULL if it is new. */
static inline struct slot *find_known(struct schema_lookup *lookup, struct bytes name)
{
    uint64_t start = load64(name.data), end = 0;
    if (name.size < 8)
        start &= (UINT64_C(1) << 8 * name.size) - 1;
    else
        end = load64(name.data + name.size - 8);
    uint64_t hash = (start + 3 * end) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    struct slot **recent = &lookup->recent[hash >> (64 - RECENT_BITS)];
    if (likely(*recent && has_name(*recent, name, start)))
        return *recent;
    for (struct map_node *node = map_first(&lookup->map, XXH3_64bits(name.data, name.size)); node;
         node = map_next(node)) {
        struct slot *slot = container_of(node, struct slot, node);
        if (slot_is(slot, name, false)) {
            *recent = slot;
            return slot;
        }
    }
    return NULL;
}

/* The heads of the six fields that hold a run lie before it. */
static bool read_long_run(struct slot *slot, struct range known, struct bytes run)
{
    slot->least = known.min;
    slot->greatest = known.max;
    return varint_range_holds(run, known.min, known.max, &slot->count) ||
           usual_many_varints(run, &slot->count, &slot->least, &slot->greatest);
}

static inline bool read_usual_list(const struct schema *schema, struct slot *slot, struct bytes list)
{
    struct wire wire = wire_of(list);
    struct bytes run;
    slot->count = 0;
    if (slot->kind == EXAMPLE_BYTES) {
        slot->list = list;
        for (; wire.at < wire.end; slot->count++) {
            if (!usual_field(&wire, USUAL_FIRST, &run))
                return false;
        }
        return true;
    }
    if (list.size == 0)
        return true;
    if (!usual_field(&wire, USUAL_FIRST, &run) || wire.at != wire.end)
        return false;
    if (slot->kind == EXAMPLE_INT64 && unlikely(run.size >= LONG_RUN))
        return read_long_run(slot, schema->keys[slot->key].ints, run);
    if (slot->kind == EXAMPLE_INT64)
        return usual_varints(run, &slot->count, &slot->least, &slot->greatest);
    slot->count = run.size / sizeof(float);
    return run.size % sizeof(float) == 0;
}

static inline void tally_usual(struct schema_key *key, const struct slot *slot)
{
    unsigned kind = 1u << (slot->kind - 1);
    key->records++;
    key->features++;
    key->declared |= kind;
    if (unlikely(slot->count == 0)) {
        key->empty++;
        return;
    }
    key->filled++;
    key->kinds |= kind;
    key->values += slot->count;
    range_add(&key->count, (int64_t)slot->count);
    if (kind == SCHEMA_INT64) {
        key->ints.min = MIN(key->ints.min, slot->least);
        key->ints.max = MAX(key->ints.max, slot->greatest);
    } else if (kind == SCHEMA_BYTES) {
        struct wire wire = wire_of(slot->list);
        for (struct bytes string; wire.at < wire.end && usual_field(&wire, USUAL_FIRST, &string);)
            schema_content_add(&key->content, string);
    }
}

/* Counts nothing unless it returns true. */
static bool add_usual_record(struct schema *schema, struct bytes payload)
{
    struct wire record = wire_of(payload);
    struct bytes features;
    if (!usual_field(&record, USUAL_FIRST, &features) || record.at != record.end || features.size == 0)
        return false;
    struct schema_lookup *lookup = schema->lookup;
    uint64_t stamp = ++lookup->stamp;
    struct slot *seen = NULL;
    for (struct wire entries = wire_of(features); entries.at < entries.end;) {
        struct usual_entry entry;
        if (!usual_next_entry(&entries, &entry))
            return false;
        struct slot *slot = find_known(lookup, entry.key);
        if (!slot || slot->stamp == stamp)
            return false;
        slot->kind = entry.kind;
        if (!read_usual_list(schema, slot, entry.list))
            return false;
        slot->stamp = stamp;
        slot->next_seen = seen;
        seen = slot;
    }
    tally_size(&schema->content, payload.size);
    for (; seen; seen = seen->next_seen)
        tally_usual(&schema->keys[seen->key], seen);
    return true;
}

int schema_add_record(struct schema *schema, struct bytes payload, const struct limits *limits, tfrd_error *error)
{
    int code = schema->lookup ? TFRD_OK : schema_need_lookup(schema, error);
    if (code)
        return code;
    schema->records++;
    return add_usual_record(schema, payload) ? TFRD_OK : add_any_record(schema, payload, limits, error);
}
