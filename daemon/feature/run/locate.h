/* Finds where the wanted keys' values lie in a record, in one pass and whatever their order.
 *
 * Entries as every usual writer encodes them take a path with no branch on which key comes next, or on whether it is
 * wanted. Anything else goes to the general walker. A locator is immutable once built, and then safe on any thread. */
#pragma once

#include "base/map.h"
#include "feature/run/row.h"
#include "record/example.h"

/* Where a key's Feature or FeatureList lies in the payload. All zeros if the key is absent. */
struct found {
    uint32_t offset, size;
};

/* A `size` for a value given in several parts, which only locator_find_slowly can give. */
#define FOUND_IN_PARTS UINT32_MAX

struct locator_key {
    uint8_t *name;
    size_t size;
    bool is_list;
    struct map_node node;
};

/* A key's head is a byte for its size and its map, and then its name, cut or padded with zeros to some words. */
struct locator_entry {
    uint64_t head[2]; /* the first two */
    uint64_t is_used; /* all ones, or 0 */
    uint64_t place;   /* of its key, or else the count */
};

struct locator {
    struct locator_key *keys;
    size_t count;
    struct map map; /* of all keys, by their names */

    size_t head_words;
    uint64_t *heads;             /* of each key, and one more */
    struct locator_entry *table; /* by the hash of a head; of the keys that collide it has the first */
    uint64_t multiplier, mask;
};

/* All zeros is an empty locator. Add each key once, then build. These fail only for want of memory. */
bool locator_add(struct locator *locator, struct bytes name, bool is_list);
bool locator_build(struct locator *locator);
void locator_deinit(struct locator *locator);

/* About how many bytes a built locator holds. */
uint64_t locator_memory(const struct locator *locator);

/* Fills one more of `found` for each row than there are keys; the last is a dump for other keys. Returns how many rows
 * come before the first that is no Example; but unless `is_strict`, it does not look inside the values to tell. */
size_t locator_find(const struct locator *locator, const struct fill_row *rows, size_t count, bool is_strict,
                    struct found *found);

struct example_value locator_find_slowly(const struct locator *locator, struct bytes payload, size_t key);
