/* One output's expression, compiled: a source, and operations that each turn a record's value into the next.
 * A column is immutable. All that changes while it runs is in the worker's `struct row_context`. */
#pragma once

#include "feature/cache.h"
#include "feature/compile/expression.h"
#include "feature/run/scratch.h"
#include "feature/value.h"
#include "kernel/kernel.h"
#include "proto/output.h"
#include "record/example.h"

struct row_context {
    const struct kernels *kernels;
    const struct limits *limits;
    struct scratch *scratch;
    tfrd_error *error;
    bool is_too_large; /* the error is a LimitError that the record alone brought about */

    uint64_t index;      /* the record's */
    uint64_t epoch_key;  /* of the seed and the epoch, for random steps */
    struct bytes string; /* holds a value that is one byte string */

    uint8_t *target; /* the row's place in the slot, if the output is fixed */
    size_t target_bytes;
    bool is_cold; /* the slot is too large to stay in the CPU's cache */

    struct image_cache *cache; /* or NULL */
    struct cache_counters *counters;
    struct cache_entry *held; /* what the value points into, for the caller to release; or NULL */
};

struct op {
    int (*run)(const struct op *op, struct value *value, struct row_context *row);
    void *settings;    /* the column's to free */
    char *text;        /* of the step, for errors */
    struct form input; /* as the operation sees it */
    bool sees_absent;  /* otherwise an absent value passes it by */
    bool is_view;      /* neither reads nor drops elements */
    bool is_flat;      /* treats all elements alike, so it can run over many records' at once */
    bool is_final;     /* may write straight to the target */
    bool is_plain_raw; /* only takes a string's bytes for numbers */
};

struct column {
    struct output output;
    enum source_kind source;

    /* For SOURCE_KEY */
    size_t key; /* its place in the locator */
    enum example_kind kind;
    bool is_list;
    struct form stored; /* what reading the key gives */
    bool has_default;   /* for a Feature with no values */
    union element fallback;

    struct op *ops;
    size_t op_count;
    struct form form; /* of the result */

    /* pad(longest) pads last, with an item that has been through the operations from `pad_from` on. */
    bool pads_to_longest;
    size_t pad_from;
    struct form pad_form;
    union element pad_value;

    uint64_t row_bytes; /* of the output; for a variable one, a typical size */
    uint64_t cost_ns;
    bool decodes;   /* images */
    bool is_scalar; /* one number a record, and only flat operations */

    /* If every record stores `array_count` numbers just as they lie in memory, and the operations from `array_from` on
     * care for no shape. Else 0. */
    uint64_t array_count;
    tfrd_dtype array_dtype;
    size_t array_from;

    void **owned; /* allocations that the settings point to */
    size_t owned_count, owned_bytes;
};

void column_deinit(struct column *column);

/* Runs the operations from `first` on. */
int column_apply(const struct column *column, size_t first, struct value *value, struct row_context *row);

/* Where an operation writes `count` elements: the target if they are the result, else scratch. NULL with the error set
 * if there is no room. */
uint8_t *row_place(struct row_context *row, bool is_final, uint64_t count, tfrd_dtype dtype);

/* Scratch, in the same way. */
void *row_take(struct row_context *row, uint64_t count, uint64_t size);

#define row_fail(row, ...) error_set((row)->error, TFRD_ERROR_DATA, __VA_ARGS__)
