#include "feature/run/locate.h"

#include <stdlib.h>

#include "base/random.h"
#include "record/frame.h"

#define MULTIPLIERS_TRIED 200

enum { TAG_1 = WIRE_TAG(1, WIRE_BYTES), TAG_2 = WIRE_TAG(2, WIRE_BYTES) };

#define HEAD_BYTES 16

/* The longest key of a short entry. An entry that claims one may be read that far past a payload's end, which the slack
 * must cover. */
#define LONG_KEY_BYTES (FRAME_SLACK - 8)

/* Reads HEAD_BYTES at `name` even if it is shorter. */
static inline struct locator_entry entry_of(const uint8_t *name, size_t size, bool is_list)
{
    static const uint64_t ones_then_zeros[4] = {UINT64_MAX, UINT64_MAX};
    const uint8_t *mask = (const uint8_t *)ones_then_zeros + HEAD_BYTES - MIN(size, HEAD_BYTES);
    return (struct locator_entry){{load64(name) & load64(mask), load64(name + 8) & load64(mask + 8)},
                                  4 * size + 2 + is_list};
}

static inline struct locator_entry *first_place(const struct locator *locator, const struct locator_entry *entry,
                                                const uint8_t *name, size_t size)
{
    uint64_t hash = entry->head[0] + (entry->head[1] << 27 | entry->head[1] >> 37);
    for (size_t at = HEAD_BYTES; at < size; at += 8)
        hash = hash * RANDOM_STEP + load64(name + MIN(at, size - 8));
    return locator->table + (hash * locator->multiplier >> locator->shift);
}

/* Of two names of `size` bytes whose heads are equal. */
static inline bool are_tails_equal(const uint8_t *a, const uint8_t *b, size_t size)
{
    uint64_t differences = 0;
    for (size_t at = HEAD_BYTES; at < size; at += 8)
        differences |= load64(a + MIN(at, size - 8)) ^ load64(b + MIN(at, size - 8));
    return differences == 0;
}

/* The key's place, or the count if it is not wanted. */
static inline __attribute__((always_inline)) size_t look_up(const struct locator *locator, const uint8_t *name,
                                                            size_t size, bool is_list)
{
    struct locator_entry wanted = entry_of(name, size, is_list);
    for (const struct locator_entry *at = first_place(locator, &wanted, name, size);; at++) {
        if (likely(at->head[0] == wanted.head[0]) && likely(at->head[1] == wanted.head[1]) &&
            likely(at->mark == wanted.mark) &&
            (size <= HEAD_BYTES || are_tails_equal(locator->keys[at->place].name, name, size)))
            return at->place;
        if (!at->mark)
            return locator->count;
    }
}

bool locator_add(struct locator *locator, struct bytes name, bool is_list)
{
    if ((locator->count & (locator->count - 1)) == 0) {
        struct locator_key *keys = realloc(locator->keys, MAX(2 * locator->count, 1) * sizeof *keys);
        if (!keys)
            return false;
        locator->keys = keys;
    }
    uint8_t *copy = calloc(1, name.size + HEAD_BYTES);
    if (copy)
        locator->keys[locator->count++] = (struct locator_key){memcpy(copy, name.data, name.size), name.size, is_list};
    return copy;
}

/* Returns how many keys had to go past their first place. Probes do not wrap: the table has room after its end. */
static size_t fill_table(struct locator *locator, size_t size)
{
    size_t collisions = 0;
    memset(locator->table, 0, size * sizeof *locator->table);
    for (size_t i = 0; i < locator->count; i++) {
        const struct locator_key *key = &locator->keys[i];
        struct locator_entry entry = entry_of(key->name, key->size, key->is_list);
        struct locator_entry *at = first_place(locator, &entry, key->name, key->size);
        for (collisions += at->mark != 0; at->mark;)
            at++;
        entry.place = i;
        *at = entry;
    }
    return collisions;
}

bool locator_build(struct locator *locator)
{
    unsigned bits = 6;
    while ((size_t)1 << bits < (locator->count < 1024 ? 16 : 4) * locator->count)
        bits++;
    size_t size = ((size_t)1 << bits) + locator->count + 1, fewest = SIZE_MAX;
    locator->table = aligned_alloc(sizeof *locator->table, size * sizeof *locator->table);
    if (!locator->table)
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

/* Takes one entry that is a key of under 128 bytes and then a value. Returns its end, or NULL. */
static const uint8_t *find_any_entry(const struct locator *locator, const uint8_t *start, struct wire map, bool is_list,
                                     struct found *found)
{
    size_t entry_size, value_size;
    const uint8_t *entry = read_field(map.at, &entry_size);
    size_t key_size = entry[1];
    if (map.at[0] != TAG_1 || entry[0] != TAG_1 || key_size >= 0x80 || key_size + 4 > entry_size ||
        (ptrdiff_t)entry_size > map.end - entry)
        return NULL;
    const uint8_t *value = read_field(entry + 2 + key_size, &value_size), *end = entry + entry_size;
    if (entry[2 + key_size] != TAG_2 || (ptrdiff_t)value_size != end - value)
        return NULL;
    found[look_up(locator, entry + 2, key_size, is_list)] =
        (struct found){(uint32_t)(value - start), (uint32_t)value_size};
    return end;
}

/* Takes short entries while they last, and returns where they end. It calls nothing, so that all it needs stays in
 * registers. A short entry is: tag, size, tag, the key's size; the key; tag, the value's size; the value. */
static inline __attribute__((always_inline)) const uint8_t *find_short_entries(const struct locator *locator,
                                                                               const uint8_t *start, struct wire map,
                                                                               bool is_list, size_t longest_key,
                                                                               struct found *found)
{
    const struct locator local = *locator; /* stores to `found` cannot change it */
    const uint8_t *at = map.at;
    while (at < map.end) {
        size_t entry_size = at[1], key_size = at[3], value_size = entry_size - key_size - 4;
        if (unlikely((load32(at) & 0xff80ff) != (TAG_1 << 16 | TAG_1) || key_size > longest_key))
            break;
        const uint8_t *value = at + 6 + key_size;
        if (unlikely(value[-2] != TAG_2 || value[-1] != value_size))
            break;
        found[look_up(&local, at + 4, key_size, is_list)] =
            (struct found){(uint32_t)(value - start), (uint32_t)value_size};
        at += 2 + entry_size;
    }
    return at;
}

static inline __attribute__((always_inline)) bool find_in_map(const struct locator *locator, const uint8_t *start,
                                                              struct wire map, bool is_list, struct found *found)
{
    while (map.at && map.at < map.end) {
        map.at = find_short_entries(locator, start, map, is_list, HEAD_BYTES, found);
        if (map.at < map.end && map.at[3] > HEAD_BYTES)
            map.at = find_short_entries(locator, start, map, is_list, LONG_KEY_BYTES, found);
        if (map.at < map.end)
            map.at = find_any_entry(locator, start, map, is_list, found);
    }
    return map.at == map.end;
}

static __attribute__((noinline)) bool find_quickly(const struct locator *locator, struct bytes payload,
                                                   struct found *found)
{
    const uint8_t *at = payload.data, *end = at + payload.size;
    if (at < end && *at == TAG_1) {
        size_t size;
        const uint8_t *map = read_field(at, &size);
        if ((ptrdiff_t)size > end - map ||
            !find_in_map(locator, payload.data, (struct wire){map, map + size}, false, found))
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
    return look_up(locator, entry->key.data, entry->key.size, entry->is_list);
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
