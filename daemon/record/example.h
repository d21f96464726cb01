/* Walks a tf.train.Example or SequenceExample in place, and reads every legal encoding as reference protobuf does.
 *
 *     struct example example = example_of(payload);
 *     for (struct example_entry entry; example_next(&example, &entry);) {
 *         if (!entry.is_list)
 *             example_feature_open(&feature, entry.value), then example_next_run(&feature, &run) for the values;
 *         else
 *             example_next_step(&entry.value, &step) for each step, and open that in the same way;
 *     }
 *
 * A key can come more than once in a record: the last entry replaces the earlier ones, which is the caller's to do.
 * Nothing here allocates or reads past the payload, even if its bytes change meanwhile. Safe on any thread. */
#pragma once

#include "record/wire.h"

/* The field numbers in a Feature. */
enum example_kind { EXAMPLE_NULL, EXAMPLE_BYTES, EXAMPLE_FLOAT, EXAMPLE_INT64 };

struct example {
    struct wire record, map;
    bool in_lists;
    bool malformed; /* why example_next returned false */
};

/* A Feature or a FeatureList. An entry may give its value in several parts, which merge. */
struct example_value {
    struct wire part;
    struct wire rest; /* of the entry, if it holds more parts */
    bool malformed;   /* why example_next_step returned false */
};

struct example_entry {
    struct bytes key; /* valid UTF-8 */
    bool is_list;     /* of a SequenceExample's feature lists */
    struct example_value value;
};

struct example_feature {
    enum example_kind kind;
    uint64_t count; /* of values */
    struct wire list;
    struct example_value later; /* may hold more lists */
};

static inline struct example example_of(struct bytes payload)
{
    return (struct example){.record = wire_of(payload)};
}

static inline struct example_value example_value_of(struct bytes message)
{
    return (struct example_value){.part = wire_of(message)};
}

/* Gives the entries in the order in which they are stored. */
bool example_next(struct example *example, struct example_entry *entry);

/* Gives the next Feature of a FeatureList. */
bool example_next_step(struct example_value *list, struct example_value *step);

/* Checks a whole Feature, and finds its kind and count. Fails if it is malformed. */
bool example_feature_open(struct example_feature *feature, struct example_value value);

/* Gives the next values: one byte string, a run of little-endian floats, or a run of varints. A run may be empty. */
bool example_next_run(struct example_feature *feature, struct bytes *run);

/* "bytes", "float", "int64" or "null". */
const char *example_kind_name(enum example_kind kind);
