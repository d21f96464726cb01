#include "cli/values.h"

#include <stdlib.h>

#include "shard/walk.h"

/* Of entries with one key the last counts, so a record is read to its end before any is visited. */
struct found_entry {
    bool is_found;
    struct example_value value;
};

struct reading {
    const struct value_visitor *visitor;
    struct found_entry *entries; /* for each key of the schema; none is found between records */
    size_t *found, found_count;  /* their places */
    tfrd_error *error;
};

static int visit_feature(const struct reading *reading, const struct schema_key *key, struct example_value value)
{
    const struct value_visitor *visitor = reading->visitor;
    struct example_feature feature;
    struct bytes run;
    int code = TFRD_OK;
    if (!example_feature_open(&feature, value))
        return TFRD_OK;
    while (!code && example_next_run(&feature, &run))
        code = visitor->visit(visitor->context, key, feature.kind, run, reading->error);
    return code;
}

static int visit_entry(const struct reading *reading, const struct schema_key *key, struct example_value value)
{
    if (!key->is_list)
        return visit_feature(reading, key, value);
    struct example_value step;
    int code = TFRD_OK;
    while (!code && example_next_step(&value, &step))
        code = visit_feature(reading, key, step);
    return code;
}

static int visit_record(struct reading *reading, struct bytes payload)
{
    const struct value_visitor *visitor = reading->visitor;
    const struct schema_key *keys = visitor->schema->keys;
    struct example example = example_of(payload);
    struct example_entry entry;
    reading->found_count = 0;
    while (example_next(&example, &entry)) {
        const struct schema_key *key = schema_find(visitor->schema, entry.key, entry.is_list);
        if (!key || !visitor->wants(visitor->context, key))
            continue;
        size_t place = (size_t)(key - keys);
        if (!reading->entries[place].is_found)
            reading->found[reading->found_count++] = place;
        reading->entries[place] = (struct found_entry){true, entry.value};
    }
    int code = TFRD_OK;
    for (size_t i = 0; i < reading->found_count; i++) {
        size_t place = reading->found[i];
        reading->entries[place].is_found = false;
        if (!code && !example.malformed)
            code = visit_entry(reading, &keys[place], reading->entries[place].value);
    }
    return code;
}

static int visit_records(struct reading *reading, struct walk *walk, atomic_uint_least64_t *progress)
{
    uint64_t reported = 0;
    for (;;) {
        struct walk_item item;
        int code = walk_next(walk, &item, reading->error);
        if (!code && item.kind == WALK_RECORD)
            code = visit_record(reading, item.payload);
        if (code || item.kind == WALK_END)
            return code;
        if (walk->input.consumed != reported) {
            *progress += walk->input.consumed - reported;
            reported = walk->input.consumed;
        }
    }
}

static int visit_chosen(void *reading, struct bytes payload, tfrd_error *error)
{
    (void)error;
    return visit_record(reading, payload);
}

static int read_shard(struct reading *reading, const struct shards *shards, size_t shard,
                      atomic_uint_least64_t *progress)
{
    if (shards->chosen.is_subset) {
        int code = chosen_source_read(&shards->chosen, shard, visit_chosen, reading, reading->error);
        *progress += shards->source.files[shard].identity.size;
        return code;
    }
    struct walk walk;
    struct walk_request request = {&shards->source.files[shard], &shards->limits, INPUT_RECORDS};
    int code = walk_open(&walk, &request, reading->error);
    if (code)
        return code;
    code = visit_records(reading, &walk, progress);
    walk_deinit(&walk);
    return code;
}

int values_read(const struct shards *shards, size_t shard, const struct value_visitor *visitor,
                atomic_uint_least64_t *progress, tfrd_error *error)
{
    struct reading reading = {
        .visitor = visitor,
        .entries = calloc(visitor->schema->key_count + 1, sizeof(struct found_entry)),
        .found = calloc(visitor->schema->key_count + 1, sizeof(size_t)),
        .error = error,
    };
    int code = reading.entries && reading.found ? read_shard(&reading, shards, shard, progress) : error_memory(error);
    free(reading.entries);
    free(reading.found);
    return code;
}
