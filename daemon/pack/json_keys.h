/* The keys that JSON records have had so far, with their types, and how their values go into a row. One thread. */
#pragma once

#include "base/map.h"
#include "pack/json_parse.h"
#include "pack/lines.h"

struct json_keys {
    struct map by_name;
    struct buffer in_order; /* of struct json_key * */
    uint64_t record_count;  /* over all readings */
};

/* The record that is being read. */
struct json_record {
    struct packer *packer;
    struct json_keys *keys;
    struct place place;
    bool is_sample; /* it is only learnt from, and will come again */
    tfrd_error *error;
};

#define json_key_fail(record, name, format, ...)                                                                       \
    place_fail((record)->place, (record)->error, "key \"%s\" " format, excerpt_of(bytes_of(name)).text, __VA_ARGS__)

void json_keys_free(void *keys);

/* Adds numbers or strings as one feature. An absent one among numbers becomes nan. */
int json_add_values(const struct json_record *record, const char *name, json_t *const *values, size_t count);

/* Adds how many values each item of a list gave to the key `owner`, unless that is the same for all in the input.
 * `level` counts from 1, for lists inside lists. */
int json_add_lengths(const struct json_record *record, const char *owner, unsigned level, const int64_t *lengths,
                     size_t count);

/* Says what was rounded, kept as text or added, and gives the hints. */
void json_keys_report(const struct json_keys *keys, struct packer *packer);
