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
    uint64_t head, tail; /* the first and the last eight bytes of the name; tail is 0 if there are fewer */
    uint8_t *name;
    size_t size;
    bool is_list;
};

struct locator {
    struct locator_key *keys;
    size_t count;
    uint32_t *table; /* a key's place plus one, or 0 */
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
