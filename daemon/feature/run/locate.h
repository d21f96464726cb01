/* Finds where the wanted keys' values lie in a record, in one pass and whatever their order.
 *
 * Entries as every usual writer encodes them take a path with no branch on which key comes next. Anything else goes to
 * the general walker. A locator is immutable once built, and then safe on any thread. */
#pragma once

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
};

/* All that it takes to know a short key, in half a cache line. */
struct locator_entry {
    uint64_t head[2]; /* the name's first 16 bytes, padded with zeros */
    uint64_t mark;    /* of its size and its map; 0 for an empty entry */
    uint64_t place;
};

struct locator {
    struct locator_key *keys;
    size_t count;
    struct locator_entry *table;
    uint64_t multiplier;
    unsigned shift;
};

/* All zeros is an empty locator. Add each key once, then build. These fail only for want of memory. */
bool locator_add(struct locator *locator, struct bytes name, bool is_list);
bool locator_build(struct locator *locator);
void locator_deinit(struct locator *locator);

/* Fills count + 1 of `found`; the last is a dump for other keys. The payload has FRAME_SLACK after it.
 * Fails if the record is no Example; but unless `is_strict`, it does not look inside the values to tell. */
bool locator_find(const struct locator *locator, struct bytes payload, bool is_strict, struct found *found);

struct example_value locator_find_slowly(const struct locator *locator, struct bytes payload, size_t key);
