/* How a schema finds its keys while it grows. For schema.c and schema_tally.c; one thread. */
#pragma once

#include "base/buffer.h"
#include "base/limit.h"
#include "base/map.h"
#include "record/example.h"

#define RECENT_BITS 10

struct schema;

/* A key's entry in the lookup, and its value in the record being added. */
struct slot {
    struct bytes name; /* the key's, with a word of zeros after it */
    bool is_list;
    size_t key;
    uint64_t stamp;        /* of the last record that had it */
    struct slot *follower; /* what came next last time */
    struct slot *next_seen;

    /* If the record has the usual encoding. */
    enum example_kind kind;
    uint64_t count;
    struct bytes list; /* of byte strings */
    int64_t least, greatest;

    /* If it has not. */
    struct example_value value;
    struct example_feature feature; /* `value`, opened; not for a feature list */

    struct map_node node;
};

struct schema_lookup {
    struct map map;
    struct buffer keys, slots; /* of struct schema_key, and of pointers to struct slot */
    uint64_t stamp, name_bytes;
    struct slot start;
    struct slot *recent[1 << RECENT_BITS]; /* by a cheap hash, for keys that change their order */
};

static inline bool slot_is(const struct slot *slot, struct bytes name, bool is_list)
{
    return slot->name.size == name.size && slot->is_list == is_list &&
           (name.size == 0 || memcmp(slot->name.data, name.data, name.size) == 0);
}

static inline uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b && a != b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

int schema_need_lookup(struct schema *schema, tfrd_error *error);
int schema_find_or_add(struct schema *schema, struct bytes name, bool is_list, const struct limits *limits,
                       struct slot **slot, tfrd_error *error);

/* Forgets the keys from `count` on, which only a record that is no Example had. */
void schema_drop_keys(struct schema *schema, size_t count);
