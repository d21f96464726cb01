#include "feature/locate.h"

#include <stdlib.h>

#include "base/random.h"

#define MULTIPLIERS_TRIED 200

enum { TAG_1 = WIRE_TAG(1, WIRE_BYTES), TAG_2 = WIRE_TAG(2, WIRE_BYTES) };

/* Reads eight bytes at `name` even if it is shorter. */
static inline struct locator_key key_of(const uint8_t *name, size_t size, bool is_list)
{
    uint64_t is_long = -(uint64_t)(size >= 8);
    uint64_t head = load64(name) & (is_long | ((UINT64_C(1) << (8 * size & 63)) - 1));
    return (struct locator_key){head, load64(name + ((size - 8) & is_long)) & is_long, (uint8_t *)name, size, is_list};
}

static inline uint64_t hash_of(const struct locator_key *key)
{
    uint64_t hash = key->head + (key->tail << 27 | key->tail >> 37) + key->size;
    for (size_t at = 8; unlikely(at + 8 < key->size); at += 8)
        hash = hash * RANDOM_STEP + load64(key->name + at);
    return hash;
}

/* The key's place, or the count if it is not wanted. */
static inline size_t look_up(const struct locator *locator, const struct locator_key *key)
{
    for (const uint32_t *at = locator->table + (hash_of(key) * locator->multiplier >> locator->shift); *at; at++) {
        const struct locator_key *known = &locator->keys[*at - 1];
        if (likely(((known->head ^ key->head) | (known->tail ^ key->tail) | (known->size ^ key->size) |
                    (uint64_t)(known->is_list ^ key->is_list)) == 0) &&
            (likely(key->size <= 16) || memcmp(known->name + 8, key->name + 8, key->size - 16) == 0))
            return *at - 1;
    }
    return locator->count;
}

bool locator_add(struct locator *locator, struct bytes name, bool is_list)
{
    if ((locator->count & (locator->count - 1)) == 0) {
        struct locator_key *keys = realloc(locator->keys, MAX(2 * locator->count, 1) * sizeof *keys);
        if (!keys)
            return false;
        locator->keys = keys;
    }
    uint8_t *copy = calloc(1, name.size + 8);
    if (copy)
        locator->keys[locator->count++] = key_of(memcpy(copy, name.data, name.size), name.size, is_list);
    return copy;
}

/* Returns how many keys had to go past their first place. Probes do not wrap: the table has room after its end. */
static size_t fill_table(struct locator *locator, size_t size)
{
    size_t collisions = 0;
    memset(locator->table, 0, size * sizeof *locator->table);
    for (size_t i = 0; i < locator->count; i++) {
        uint32_t *at = locator->table + (hash_of(&locator->keys[i]) * locator->multiplier >> locator->shift);
        for (collisions += *at != 0; *at;)
            at++;
        *at = (uint32_t)i + 1;
    }
    return collisions;
}

bool locator_build(struct locator *locator)
{
    unsigned bits = 6;
    while ((size_t)1 << bits < 16 * locator->count)
        bits++;
    size_t size = ((size_t)1 << bits) + locator->count + 1, fewest = SIZE_MAX;
    if (!(locator->table = malloc(size * sizeof *locator->table)))
        return false;
    locator->shift = 64 - bits;

    struct random random = {0};
    uint64_t best = 1;
    for (size_t i = 0; fewest && i < (locator->count < 1024 ? MULTIPLIERS_TRIED : 2); i++) {
        locator->multiplier = random_next(&random) | 1;
        size_t collisions = fill_table(locator, size);
        best = collisions < fewest ? locator->multiplier : best;
        fewest = MIN(fewest, collisions);
    }
    locator->multiplier = best;
    fill_table(locator, size);
    return true;
}

void locator_deinit(struct locator *locator)
{
    for (size_t i = 0; i < locator->count; i++)
        free(locator->keys[i].name);
    free(locator->keys);
    free(locator->table);
}

/* Reads a tag and a length of at most five bytes, which may run into the slack. */
static inline const uint8_t *read_field(const uint8_t *at, size_t *size)
{
    *size = at[1] & 0x7f;
    unsigned i = 1;
    for (; at[i] & 0x80 && i < 5; i++)
        *size |= (size_t)(at[i + 1] & 0x7f) << 7 * i;
    if (unlikely(i == 5 && at[i] & 0x80))
        *size = UINT32_MAX;
    return at + i + 1;
}

/* Takes entries that are a key of under 128 bytes and then a value. */
static inline bool find_in_map(const struct locator *locator, const uint8_t *start, struct wire map, bool is_list,
                               struct found *found)
{
    const struct locator local = *locator; /* stores to `found` cannot change it */
    for (const uint8_t *at = map.at; at < map.end;) {
        size_t entry_size, value_size;
        const uint8_t *entry = read_field(at, &entry_size);
        size_t key_size = entry[1];
        if (unlikely(at[0] != TAG_1 || entry[0] != TAG_1 || key_size >= 0x80 || key_size + 4 > entry_size ||
                     (ptrdiff_t)entry_size > map.end - entry))
            return false;
        at = entry + entry_size;
        const uint8_t *value = read_field(entry + 2 + key_size, &value_size);
        if (unlikely(entry[2 + key_size] != TAG_2 || (ptrdiff_t)value_size != at - value))
            return false;
        struct locator_key key = key_of(entry + 2, key_size, is_list);
        found[look_up(&local, &key)] = (struct found){(uint32_t)(value - start), (uint32_t)value_size};
    }
    return true;
}

static bool find_quickly(const struct locator *locator, struct bytes payload, struct found *found)
{
    const uint8_t *at = payload.data, *end = at + payload.size;
    if (at < end && *at == TAG_1) {
        size_t size;
        const uint8_t *map = read_field(at, &size);
        if ((ptrdiff_t)size > end - map || !find_in_map(locator, payload.data, (struct wire){map, map + size}, false, found))
            return false;
        at = map + size;
    }
    if (likely(at == end))
        return true;
    size_t size;
    const uint8_t *map = read_field(at, &size);
    return *at == TAG_2 && (ptrdiff_t)size == end - map &&
           find_in_map(locator, payload.data, (struct wire){map, end}, true, found);
}

static bool value_is_valid(struct example_entry entry)
{
    struct example_feature feature;
    if (!entry.is_list)
        return example_feature_open(&feature, entry.value);
    for (struct example_value step; example_next_step(&entry.value, &step);) {
        if (!example_feature_open(&feature, step))
            return false;
    }
    return !entry.value.malformed;
}

static size_t place_of(const struct locator *locator, const struct example_entry *entry)
{
    struct locator_key key = key_of(entry->key.data, entry->key.size, entry->is_list);
    return look_up(locator, &key);
}

bool locator_find(const struct locator *locator, struct bytes payload, bool is_strict, struct found *found)
{
    memset(found, 0, locator->count * sizeof *found);
    if (likely(!is_strict && find_quickly(locator, payload, found)))
        return true;

    memset(found, 0, locator->count * sizeof *found);
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        if (is_strict && !value_is_valid(entry))
            return false;
        struct wire part = entry.value.part;
        found[place_of(locator, &entry)] =
            (struct found){part.at ? (uint32_t)(part.at - payload.data) : 1,
                           entry.value.rest.at ? FOUND_IN_PARTS : (uint32_t)wire_left(&part)};
    }
    return !example.malformed;
}

struct example_value locator_find_slowly(const struct locator *locator, struct bytes payload, size_t key)
{
    struct example_value value = {0};
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        if (place_of(locator, &entry) == key)
            value = entry.value;
    }
    return value;
}
