#include "feature/run/locate.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/random.h"
#include "record/frame.h"

#define SHORT 128 /* a size below this takes one byte */
#define MOST_HEAD_WORDS (FRAME_SLACK / 8 - 1)
#define NO_HEAD 0xff00 /* which no key has: a size of 0, and then a byte */

/* Of an entry's first four bytes: the two tags, and the bits that say 128 or more of its size and 64 of its key's. */
#define SHORT_ENTRY_MASK 0xc0ff80ff
_Static_assert(FRAME_SLACK >= 64, "the byte after a key of under 64 may be read before the entry is known to be whole");

#define ENTRIES_A_KEY 16
#define FEWEST_ENTRIES 256
#define MULTIPLIERS_TRIED 200
#define MANY_KEYS 1024 /* some of which collide whatever the multiplier */

enum { TAG_1 = WIRE_TAG(1, WIRE_BYTES), TAG_2 = WIRE_TAG(2, WIRE_BYTES) };

/* ---- Knowing a key ---- */

/* The key's place, or the count if it is not wanted. */
static size_t place_of(const struct locator *locator, struct bytes name, bool is_list)
{
    for (struct map_node *node = map_first(&locator->map, XXH3_64bits(name.data, name.size)); node;
         node = map_next(node)) {
        const struct locator_key *key = container_of(node, struct locator_key, node);
        if (key->size == name.size && key->is_list == is_list && memcmp(key->name, name.data, name.size) == 0)
            return (size_t)(key - locator->keys);
    }
    return locator->count;
}

/* Reads the head of a short key as it is stored: `size`, in one byte, and then the name. */
static ALWAYS_INLINE void read_head(uint64_t *head, size_t words, const uint8_t *stored, size_t size, bool is_list)
{
    static const uint8_t masks[SHORT + 8 * MOST_HEAD_WORDS] = {[0 ... SHORT - 1] = UINT8_MAX};
    const uint8_t *mask = masks + SHORT - 1 - size;
    head[0] = (load64(stored) & load64(mask)) | (is_list ? SHORT : 0);
    for (size_t i = 1; i < words; i++)
        head[i] = load64(stored + 8 * i) & load64(mask + 8 * i);
}

static ALWAYS_INLINE struct locator_entry *entry_for(const struct locator *locator, const uint64_t *head, size_t words)
{
    uint64_t sum = head[0];
    for (size_t i = 1; i < words; i++)
        sum = (sum << 27 | sum >> 37) + head[i];
    uint64_t hash = __builtin_bswap64(sum * locator->multiplier); /* a product's high bits are its best */
    return &locator->table[hash & locator->mask];
}

/* For a short key as it is stored: says whether the table tells its place. Otherwise place_of does. */
static ALWAYS_INLINE bool guess_place(const struct locator *locator, size_t words, const uint8_t *stored, size_t size,
                                      bool is_list, size_t *place)
{
    uint64_t head[MOST_HEAD_WORDS], differences = 0;
    read_head(head, words, stored, size, is_list);
    const struct locator_entry *entry = entry_for(locator, head, words);
    *place = entry->place;
    for (size_t i = 0; i < words; i++)
        differences |= head[i] ^ (i < ARRAY_SIZE(entry->head) ? entry->head[i] : locator->heads[*place * words + i]);
    return (differences & entry->is_used) == 0;
}

bool locator_add(struct locator *locator, struct bytes name, bool is_list)
{
    if ((locator->count & (locator->count - 1)) == 0) {
        struct locator_key *keys = realloc(locator->keys, MAX(2 * locator->count, 1) * sizeof *keys);
        if (!keys)
            return false;
        locator->keys = keys;
    }
    uint8_t *copy = calloc(1, name.size + 1);
    if (copy)
        locator->keys[locator->count++] = (struct locator_key){memcpy(copy, name.data, name.size), name.size, is_list};
    return copy;
}

static void make_head(struct locator *locator, size_t place)
{
    const struct locator_key *key = &locator->keys[place];
    uint8_t stored[8 * MOST_HEAD_WORDS] = {(uint8_t)MIN(key->size, SHORT - 1)};
    memcpy(stored + 1, key->name, MIN(key->size, sizeof stored - 1));
    read_head(locator->heads + place * locator->head_words, locator->head_words, stored, stored[0], key->is_list);
}

/* Returns how many keys found their entry used. The entry of a key whose head is cut matches nothing. */
static size_t enter_keys(struct locator *locator)
{
    size_t collisions = 0, words = locator->head_words;
    for (size_t place = 0; place < locator->count; place++) {
        const uint64_t *head = locator->heads + place * words;
        struct locator_entry *entry = entry_for(locator, head, words);
        bool is_cut = locator->keys[place].size >= 8 * words;
        if (entry->is_used)
            collisions++;
        else
            *entry = (struct locator_entry){{is_cut ? NO_HEAD : head[0], head[words > 1]}, UINT64_MAX, place};
    }
    return collisions;
}

static void remove_keys(struct locator *locator)
{
    size_t words = locator->head_words;
    for (size_t place = 0; place < locator->count; place++)
        *entry_for(locator, locator->heads + place * words, words) = (struct locator_entry){.place = locator->count};
}

static void choose_multiplier(struct locator *locator)
{
    struct random random = {0};
    uint64_t best = 1;
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; fewest && i < (locator->count < MANY_KEYS ? MULTIPLIERS_TRIED : 2); i++) {
        locator->multiplier = random_next(&random) | 1;
        size_t collisions = enter_keys(locator);
        remove_keys(locator);
        best = collisions < fewest ? locator->multiplier : best;
        fewest = MIN(fewest, collisions);
    }
    locator->multiplier = best;
}

bool locator_build(struct locator *locator)
{
    size_t longest = 0;
    for (size_t place = 0; place < locator->count; place++) {
        struct locator_key *key = &locator->keys[place];
        longest = MAX(longest, key->size);
        if (!map_insert(&locator->map, &key->node, XXH3_64bits(key->name, key->size)))
            return false;
    }
    size_t entries = FEWEST_ENTRIES;
    while (entries < ENTRIES_A_KEY * locator->count)
        entries *= 2;
    locator->mask = entries - 1;
    locator->head_words = MIN(longest / 8 + 1, MOST_HEAD_WORDS);
    locator->heads = calloc((locator->count + 1) * locator->head_words, sizeof *locator->heads);
    locator->table = aligned_alloc(sizeof *locator->table, entries * sizeof *locator->table);
    if (!locator->heads || !locator->table)
        return false;
    for (size_t i = 0; i < entries; i++)
        locator->table[i] = (struct locator_entry){.place = locator->count};
    for (size_t place = 0; place < locator->count; place++)
        make_head(locator, place);
    choose_multiplier(locator);
    enter_keys(locator);
    return true;
}

void locator_deinit(struct locator *locator)
{
    for (size_t i = 0; i < locator->count; i++)
        free(locator->keys[i].name);
    free(locator->keys);
    map_deinit(&locator->map);
    free(locator->heads);
    free(locator->table);
}

uint64_t locator_memory(const struct locator *locator)
{
    uint64_t bytes = (locator->mask + 1) * sizeof *locator->table;
    bytes += locator->map.bucket_count * sizeof *locator->map.buckets;
    for (size_t i = 0; i < locator->count; i++)
        bytes += sizeof *locator->keys + locator->keys[i].size + locator->head_words * sizeof *locator->heads;
    return bytes;
}

/* ---- Walking a record ---- */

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

/* Takes one entry that is a short key and then a value. Returns its end, or NULL. */
static ALWAYS_INLINE const uint8_t *find_any_entry(const struct locator *locator, size_t words, const uint8_t *start,
                                                   struct wire map, bool is_list, struct found *found)
{
    size_t entry_size, value_size;
    const uint8_t *entry = read_field(map.at, &entry_size);
    size_t key_size = entry[1];
    if (map.at[0] != TAG_1 || entry[0] != TAG_1 || key_size >= SHORT || key_size + 4 > entry_size ||
        (ptrdiff_t)entry_size > map.end - entry)
        return NULL;
    const uint8_t *value = read_field(entry + 2 + key_size, &value_size), *end = entry + entry_size;
    if (entry[2 + key_size] != TAG_2 || (ptrdiff_t)value_size != end - value)
        return NULL;
    size_t place;
    if (unlikely(!guess_place(locator, words, entry + 1, key_size, is_list, &place)))
        place = place_of(locator, (struct bytes){entry + 2, key_size}, is_list);
    found[place] = (struct found){(uint32_t)(value - start), (uint32_t)value_size};
    return end;
}

/* Takes short entries while they last, and returns where they end. It calls nothing, so that all it needs stays in
 * registers. A short entry is: tag, size, tag, the key's size; the key; tag, the value's size; the value. */
static ALWAYS_INLINE const uint8_t *find_short_entries(const struct locator *locator, size_t words,
                                                       const uint8_t *start, struct wire map, bool is_list,
                                                       struct found *found)
{
    const uint8_t *at = map.at;
    const uint8_t *last = map.end - 4; /* with a key of under 64 bytes, the value's size is then within the slack */

    /* Each is stored one entry late, because a store whose address is still unknown holds up the loads after it. */
    struct found pending = {0};
    size_t pending_place = locator->count;
    while (at < last) {
        uint32_t header = load32(at);
        if (unlikely((header & SHORT_ENTRY_MASK) != (TAG_1 << 16 | TAG_1)))
            break;
        size_t key_size = header >> 24, place;
        const uint8_t *value = at + 6 + key_size, *end = at + 2 + at[1];
        if (unlikely(value[-2] != TAG_2))
            break;
        size_t value_size = value[-1];
        if (unlikely(value + value_size != end))
            break;
        if (unlikely(!guess_place(locator, words, at + 3, key_size, is_list, &place)))
            break;
        found[pending_place] = pending;
        pending = (struct found){(uint32_t)(value - start), (uint32_t)value_size};
        pending_place = place;
        at = end;
    }
    found[pending_place] = pending;
    return at;
}

static ALWAYS_INLINE bool find_in_map(const struct locator *locator, size_t words, const uint8_t *start,
                                      struct wire map, bool is_list, struct found *found)
{
    for (;;) {
        map.at = find_short_entries(locator, words, start, map, is_list, found);
        if (likely(map.at >= map.end))
            return map.at == map.end;
        map.at = find_any_entry(locator, words, start, map, is_list, found);
        if (!map.at)
            return false;
    }
}

/* For what follows the features. */
static __attribute__((noinline)) bool find_lists(const struct locator *locator, const uint8_t *start, struct wire rest,
                                                 struct found *found)
{
    size_t size;
    const uint8_t *map = read_field(rest.at, &size);
    return *rest.at == TAG_2 && (ptrdiff_t)size == rest.end - map &&
           find_in_map(locator, locator->head_words, start, (struct wire){map, rest.end}, true, found);
}

static ALWAYS_INLINE bool find_quickly(const struct locator *locator, size_t words, struct bytes payload,
                                       struct found *found)
{
    struct wire rest = wire_of(payload);
    if (likely(payload.size && *rest.at == TAG_1)) {
        size_t size;
        const uint8_t *map = read_field(rest.at, &size);
        if ((ptrdiff_t)size > rest.end - map ||
            !find_in_map(locator, words, payload.data, (struct wire){map, map + size}, false, found))
            return false;
        rest.at = map + size;
    }
    return likely(rest.at == rest.end) || find_lists(locator, payload.data, rest, found);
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

static __attribute__((noinline)) bool find_by_walker(const struct locator *locator, struct bytes payload,
                                                     bool is_strict, struct found *found)
{
    memset(found, 0, locator->count * sizeof *found);
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        if (is_strict && !value_is_valid(entry))
            return false;
        struct wire part = entry.value.part;
        found[place_of(locator, entry.key, entry.is_list)] =
            (struct found){part.at ? (uint32_t)(part.at - payload.data) : 1,
                           entry.value.rest.at ? FOUND_IN_PARTS : (uint32_t)wire_left(&part)};
    }
    return !example.malformed;
}

static ALWAYS_INLINE size_t find_in_rows(const struct locator *locator, size_t words, const struct fill_row *rows,
                                         size_t count, struct found *found)
{
    size_t i = 0;
    for (; i < count && likely(find_quickly(locator, words, fill_row_payload(&rows[i]), found)); i++)
        found += locator->count + 1;
    return i;
}

/* Compiled apart for the usual sizes of a head. Returns how many of the rows had the usual encoding. */
static size_t find_in_usual_rows(const struct locator *locator, const struct fill_row *rows, size_t count,
                                 struct found *found)
{
    switch (locator->head_words) {
    case 1:
        return find_in_rows(locator, 1, rows, count, found);
    case 2:
        return find_in_rows(locator, 2, rows, count, found);
    case 3:
        return find_in_rows(locator, 3, rows, count, found);
    default:
        return find_in_rows(locator, locator->head_words, rows, count, found);
    }
}

size_t locator_find(const struct locator *locator, const struct fill_row *rows, size_t count, bool is_strict,
                    struct found *found)
{
    size_t stride = locator->count + 1;
    memset(found, 0, count * stride * sizeof *found);
    for (size_t i = 0;; i++) {
        if (!is_strict)
            i += find_in_usual_rows(locator, rows + i, count - i, found + i * stride);
        if (i == count || !find_by_walker(locator, fill_row_payload(&rows[i]), is_strict, found + i * stride))
            return i;
    }
}

struct example_value locator_find_slowly(const struct locator *locator, struct bytes payload, size_t key)
{
    struct example_value value = {0};
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        if (place_of(locator, entry.key, entry.is_list) == key)
            value = entry.value;
    }
    return value;
}
