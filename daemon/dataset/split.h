/* The text of the option `split`, in TFDS's syntax: terms joined by "+", each a name, a slice, or both.
 *
 * Pure, and part of a choice's fingerprint through the records that it picks. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "proto/error.h"

#define SPLIT_MAX_TERMS 256

enum split_unit { SPLIT_RECORDS, SPLIT_PERCENT, SPLIT_SHARDS };

struct split_bound {
    bool is_given, is_from_end;
    uint64_t digits, scale; /* its size is digits / scale */
};

struct split_term {
    struct bytes text;
    size_t name; /* its place in `names` */
    enum split_unit unit;
    struct split_bound from, to;
};

/* It points into the text. All zeros is no split. */
struct split {
    struct split_term terms[SPLIT_MAX_TERMS];
    size_t term_count;

    /* Each once, in the order in which they first come. One empty name stands for the whole source. */
    struct bytes names[SPLIT_MAX_TERMS];
    size_t name_count;
};

/* The @index values from `start` up to `end`. */
struct index_range {
    uint64_t start, end;
};

int split_parse(struct split *split, const char *text, tfrd_error *error);

static inline bool split_has_names(const struct split *split)
{
    return split->name_count > 0 && split->names[0].size > 0;
}

/* Gives a range for each term, ascending, or refuses terms that overlap or reach too far. Name i has the shards from
 * first_shard[i] up to first_shard[i + 1], and shard s the records from first_index[s] up to first_index[s + 1]. */
int split_resolve(const struct split *split, const size_t *first_shard, const uint64_t *first_index,
                  struct index_range *ranges, tfrd_error *error);
