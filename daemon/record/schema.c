#include "record/schema.h"

#include <stdlib.h>
#include <xxhash.h>

#include "record/schema_lookup.h"

#define RANGE_EMPTY ((struct range){INT64_MAX, INT64_MIN})
#define MAX_NAME_BYTES (64 * MiB) /* of all keys together */

/* The part of a key that is packed as it lies in memory. */
#define FACTS_AT offsetof(struct schema_key, kinds)
#define FACTS_SIZE (sizeof(struct schema_key) - FACTS_AT)
_Static_assert(FACTS_SIZE % 8 == 0, "the facts are packed in whole words");

static void range_merge(struct range *range, struct range other)
{
    range->min = MIN(range->min, other.min);
    range->max = MAX(range->max, other.max);
}

static void content_init(struct schema_content *content)
{
    struct schema_images *images = &content->images;
    images->height = images->width = images->pixels = images->channels = images->bits = RANGE_EMPTY;
    content->size = RANGE_EMPTY;
    content->tensor_dtype = content->tensor_axes = RANGE_EMPTY;
    for (size_t i = 0; i < TFRD_MAX_AXES; i++)
        content->tensor_shape[i] = RANGE_EMPTY;
}

void schema_init(struct schema *schema)
{
    *schema = (struct schema){0};
    content_init(&schema->content);
}

static struct slot **slots_of(const struct schema *schema)
{
    return (struct slot **)schema->lookup->slots.data;
}

static void drop_lookup(struct schema *schema)
{
    if (!schema->lookup)
        return;
    for (size_t i = 0; i < schema->key_count; i++)
        free(slots_of(schema)[i]);
    map_deinit(&schema->lookup->map);
    buffer_deinit(&schema->lookup->slots);
    free(schema->lookup);
    schema->lookup = NULL;
}

void schema_deinit(struct schema *schema)
{
    drop_lookup(schema);
    for (size_t i = 0; i < schema->key_count; i++)
        free(schema->keys[i].name);
    free(schema->keys);
    schema_init(schema);
}

static void key_init(struct schema_key *key, char *name, size_t name_size, bool is_list)
{
    memset(key, 0, sizeof *key);
    key->name = name;
    key->name_size = name_size;
    key->is_list = is_list;
    key->steps = key->count = key->ints = RANGE_EMPTY;
    content_init(&key->content);
}

static struct slot *add_key(struct schema *schema, struct bytes name, bool is_list, uint64_t hash)
{
    struct schema_lookup *lookup = schema->lookup;
    bool has_room =
        buffer_reserve(&lookup->keys, sizeof(struct schema_key)) && buffer_reserve(&lookup->slots, sizeof(void *));
    schema->keys = (struct schema_key *)lookup->keys.data;
    struct slot *slot = calloc(1, sizeof *slot);
    char *copy = calloc(1, name.size + sizeof(uint64_t));
    if (!has_room || !slot || !copy || !map_insert(&lookup->map, &slot->node, hash)) {
        free(slot);
        free(copy);
        return NULL;
    }
    if (name.size)
        memcpy(copy, name.data, name.size);
    key_init(buffer_extend(&lookup->keys, sizeof(struct schema_key)), copy, name.size, is_list);
    buffer_append(&lookup->slots, &slot, sizeof slot);
    lookup->name_bytes += name.size;
    slot->key = schema->key_count++;
    slot->name = (struct bytes){(const uint8_t *)copy, name.size};
    slot->is_list = is_list;
    return slot;
}

int schema_find_or_add(struct schema *schema, struct bytes name, bool is_list, const struct limits *limits,
                       struct slot **slot, tfrd_error *error)
{
    uint64_t hash = XXH3_64bits(name.data, name.size);
    for (struct map_node *node = map_first(&schema->lookup->map, hash); node; node = map_next(node)) {
        *slot = container_of(node, struct slot, node);
        if (slot_is(*slot, name, is_list))
            return TFRD_OK;
    }
    if (schema->key_count >= limits->keys || schema->lookup->name_bytes + name.size > MAX_NAME_BYTES)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the records hold more than %zu different keys, or 64 MiB of their names\n"
                         "  if that is meant, raise max_keys in the daemon's configuration",
                         (size_t)limits->keys);
    *slot = add_key(schema, name, is_list, hash);
    return *slot ? TFRD_OK : error_memory(error);
}

void schema_drop_keys(struct schema *schema, size_t count)
{
    struct schema_lookup *lookup = schema->lookup;
    if (count == schema->key_count)
        return;
    while (schema->key_count > count) {
        struct slot *slot = slots_of(schema)[--schema->key_count];
        lookup->name_bytes -= schema->keys[slot->key].name_size;
        free(schema->keys[slot->key].name);
        map_remove(&lookup->map, &slot->node);
        free(slot);
    }
    lookup->keys.size = count * sizeof(struct schema_key);
    lookup->slots.size = count * sizeof(void *);
    lookup->start.follower = NULL;
    memset(lookup->recent, 0, sizeof lookup->recent);
    for (size_t i = 0; i < count; i++)
        slots_of(schema)[i]->follower = NULL;
}

int schema_need_lookup(struct schema *schema, tfrd_error *error)
{
    if (!schema->lookup)
        schema->lookup = calloc(1, sizeof *schema->lookup);
    return schema->lookup ? TFRD_OK : error_memory(error);
}

/* The packed form is varints: for each key its name and its facts, word by word. The totals come first, as a key. */

static bool pack_number(struct buffer *packed, uint64_t value)
{
    uint8_t bytes[WIRE_VARINT_MAX];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    return buffer_append(packed, bytes, size);
}

/* Words are packed as their difference from an empty key's, which most of them equal. */
static uint64_t fact(const struct schema_key *key, size_t at)
{
    return load64((const char *)key + FACTS_AT + at);
}

static bool pack_key(struct buffer *packed, const struct schema_key *key)
{
    struct schema_key empty;
    key_init(&empty, NULL, 0, false);
    bool ok =
        pack_number(packed, key->name_size * 2 + key->is_list) && buffer_append(packed, key->name, key->name_size);
    for (size_t at = 0; ok && at < FACTS_SIZE; at += 8)
        ok = pack_number(packed, fact(key, at) ^ fact(&empty, at));
    return ok;
}

bool schema_pack(const struct schema *schema, struct buffer *packed)
{
    struct schema_key whole;
    key_init(&whole, "", 0, false);
    whole.records = schema->records;
    whole.empty = schema->unparsed;
    whole.content = schema->content;
    bool ok = pack_key(packed, &whole);
    for (size_t i = 0; ok && i < schema->key_count; i++)
        ok = pack_key(packed, &schema->keys[i]);
    return ok;
}

static void merge_images(struct schema_images *images, const struct schema_images *other)
{
    images->count += other->count;
    images->formats |= other->formats;
    images->palettes += other->palettes;
    images->with_alpha += other->with_alpha;
    range_merge(&images->height, other->height);
    range_merge(&images->width, other->width);
    range_merge(&images->pixels, other->pixels);
    range_merge(&images->channels, other->channels);
    range_merge(&images->bits, other->bits);
}

static void merge_content(struct schema_content *content, const struct schema_content *other)
{
    content->strings += other->strings;
    content->text += other->text;
    content->tensors += other->tensors;
    content->size_divisor = common_divisor(content->size_divisor, other->size_divisor);
    range_merge(&content->size, other->size);
    merge_images(&content->images, &other->images);
    range_merge(&content->tensor_dtype, other->tensor_dtype);
    range_merge(&content->tensor_axes, other->tensor_axes);
    for (size_t i = 0; i < TFRD_MAX_AXES; i++)
        range_merge(&content->tensor_shape[i], other->tensor_shape[i]);
}

static void merge_key(struct schema_key *key, const struct schema_key *other)
{
    key->kinds |= other->kinds;
    key->declared |= other->declared;
    key->records += other->records;
    key->filled += other->filled;
    key->features += other->features;
    key->empty += other->empty;
    key->values += other->values;
    range_merge(&key->steps, other->steps);
    range_merge(&key->count, other->count);
    range_merge(&key->ints, other->ints);
    merge_content(&key->content, &other->content);
}

static bool range_is_within(struct range range, int64_t low, int64_t high)
{
    return (range.min == INT64_MAX && range.max == INT64_MIN) ||
           (low <= range.min && range.min <= range.max && range.max <= high);
}

/* Whether a scan could have found this. Plans do their arithmetic on these bounds. */
static bool key_is_plausible(const struct schema_key *key)
{
    const struct schema_content *content = &key->content;
    bool ok = key->kinds <= 7 && key->declared <= 7 && range_is_within(key->steps, 0, INT32_MAX) &&
              range_is_within(key->count, 1, INT32_MAX) && range_is_within(content->size, 0, INT32_MAX) &&
              range_is_within(content->images.height, 1, UINT32_MAX) &&
              range_is_within(content->images.width, 1, UINT32_MAX) &&
              range_is_within(content->images.pixels, 1, INT64_MAX) &&
              range_is_within(content->tensor_dtype, -1, TFRD_BYTES) &&
              range_is_within(content->tensor_axes, 0, TFRD_MAX_AXES);
    for (size_t i = 0; i < TFRD_MAX_AXES; i++)
        ok &= range_is_within(content->tensor_shape[i], 0, INT64_C(1) << 40);
    return ok;
}

static bool unpack_key(struct wire *wire, struct bytes *name, struct schema_key *key)
{
    uint64_t word;
    if (!wire_varint(wire, &word) || !wire_take(wire, word / 2, name) || !wire_is_utf8(*name))
        return false;
    key_init(key, NULL, 0, word & 1);
    for (size_t at = 0; at < FACTS_SIZE; at += 8) {
        if (!wire_varint(wire, &word))
            return false;
        store64((char *)key + FACTS_AT + at, word ^ fact(key, at));
    }
    return key_is_plausible(key);
}

int schema_add_packed(struct schema *schema, struct bytes packed, const struct limits *limits, tfrd_error *error)
{
    int code = schema_need_lookup(schema, error);
    struct wire wire = wire_of(packed);
    struct bytes name;
    struct schema_key key;
    bool ok = unpack_key(&wire, &name, &key) && key.empty <= key.records;
    if (ok) {
        schema->records += key.records;
        schema->unparsed += key.empty;
        merge_content(&schema->content, &key.content);
    }
    while (ok && !code && wire_left(&wire)) {
        struct slot *slot;
        ok = unpack_key(&wire, &name, &key);
        if (ok)
            code = schema_find_or_add(schema, name, key.is_list, limits, &slot, error);
        if (ok && !code)
            merge_key(&schema->keys[slot->key], &key);
    }
    return ok ? code : error_set(error, TFRD_ERROR_DATA, "the schema in an index is broken");
}

static int compare_keys(const void *left, const void *right)
{
    const struct schema_key *a = left, *b = right;
    size_t shared = MIN(a->name_size, b->name_size);
    int order = shared ? memcmp(a->name, b->name, shared) : 0;
    if (order)
        return order;
    if (a->name_size != b->name_size)
        return a->name_size < b->name_size ? -1 : 1;
    return a->is_list - b->is_list;
}

void schema_finish(struct schema *schema)
{
    drop_lookup(schema);
    if (schema->key_count)
        qsort(schema->keys, schema->key_count, sizeof *schema->keys, compare_keys);
}

const struct schema_key *schema_find(const struct schema *schema, struct bytes name, bool is_list)
{
    struct schema_key wanted = {.name = (char *)name.data, .name_size = name.size, .is_list = is_list};
    return schema->key_count ? bsearch(&wanted, schema->keys, schema->key_count, sizeof wanted, compare_keys) : NULL;
}
