/* Which of a dataset's records a loader wants, and how they are packed: the options, checked and compiled.
 * choice_pass.h turns it into a table of rows.
 *
 * Making one can take long, so it is not for the loop. It is then immutable. */
#pragma once

#include "dataset/choice_request.h"
#include "dataset/measure.h"
#include "dataset/row_planner.h"
#include "dataset/split.h"
#include "proto/indices.h"

/* Neighbouring blocks that one job works through. The first has a record that `split` and `indices` want. */
struct portion {
    uint32_t first_block, end_block;
    struct indices_cursor indices; /* before the first that lies in it */
    uint64_t bytes;                /* of the blocks that have such a record */
    uint64_t memory;               /* about the most that its job takes */
    uint64_t reading_memory;       /* and besides, if it has to read blocks */
};

struct choice {
    uint64_t key[2]; /* equal for choices that give equal tables */
    bool skip;
    bool is_subset; /* it may leave some records out */

    struct index_range ranges[SPLIT_MAX_TERMS];
    size_t range_count;
    bool has_indices;
    struct buffer indices;
    uint64_t indices_outside, first_outside; /* of the ranges: how many, and the least */

    /* The conditions, the lengths of the packed outputs, the features to check, and what buckets go by */
    struct measure *measures;
    size_t measure_count, condition_count, length_count;
    bool has_buckets;
    enum packing packing;
    struct row_sizes sizes;

    struct portion *portions;
    size_t portion_count;
    uint64_t blocks, bytes; /* that have a record which `split` and `indices` want */
};

struct choice_context {
    const struct dataset *dataset;
    const struct split *split;
    const size_t *first_shard;       /* of each of the split's names, and then the end */
    const struct plan_request *plan; /* the loader's */
    unsigned threads;
};

/* Gives NULL if the dataset's own table will do. Takes the request's indices. */
int choice_new(struct choice **choice, struct choice_request *request, const struct choice_context *context,
               tfrd_error *error);
void choice_free(struct choice *choice); /* takes NULL too */
uint64_t choice_memory(const struct choice *choice);

/* Appends a line for each thing in it that is likely to be a mistake. */
void choice_warn(const struct choice *choice, struct buffer *warnings);

/* The @index values of a block's records. */
struct index_range choice_block_range(const struct dataset *dataset, uint32_t block);

/* Counts the records of a block that `split` and `indices` want, with repeats, and unless `times` is NULL writes how
 * often each. Moves `indices` past the block. */
uint64_t choice_count_block(const struct choice *choice, struct index_range block, struct indices_cursor *indices,
                            uint32_t *times);
