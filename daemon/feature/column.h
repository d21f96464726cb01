/* One output's expression, compiled: a source, and operations that each turn a record's value into the next.
 * A column is immutable. All that changes while it runs is in the worker's `struct row_context`. */
#pragma once

#include "feature/compile/expression.h"
#include "feature/image/cache.h"
#include "feature/run/locate.h"
#include "feature/run/scratch.h"
#include "feature/value.h"
#include "kernel/kernel.h"
#include "proto/output.h"
#include "record/example.h"

/* The values of a record that one packed row takes, along the first axis. */
struct fill_cut {
    uint32_t start, count;
    uint32_t length; /* of the whole record, when the rows were planned */
};

struct lookahead;

struct row_context {
    const struct kernels *kernels;
    const struct limits *limits;
    struct scratch *scratch;
    tfrd_error *error;
    bool is_too_large; /* the error is a LimitError that the record alone brought about */

    /* The record */
    uint64_t index;
    uint64_t epoch_key; /* of the seed, the epoch and the record's repeat number, for random steps */
    struct bytes payload;
    const struct fill_cut *cut; /* or NULL for all of it */
    struct fill_cut moved_cut;  /* what that points to once run/piece.h has narrowed the value */
    const struct locator *locator;
    const struct found *found; /* for each key of the locator */
    struct bytes string;       /* holds a value that is one byte string */

    const struct column *column;
    uint8_t *target; /* where the result belongs, if its size is known; else NULL */
    size_t target_bytes;
    bool is_cold;            /* the target is in a slot that is too large to stay in the CPU's cache */
    struct lookahead *ahead; /* for the writer of a cold target to step; or NULL */

    struct image_cache *cache; /* or NULL */
    struct cache_counters *counters;
    struct cache_entry *held; /* what the value points into, for the caller to release; or NULL */
    bool may_put_off;         /* an operation may return TFRD_AGAIN rather than wait for another worker's decoding */
    const char *mending;      /* out: a constant that tells what was wrong with an image that was decoded; or NULL */
};

/* What the faster fill paths may assume of an operation. */
enum op_kind {
    OP_GENERAL,  /* nothing */
    OP_FLAT,     /* treats all elements alike, so it can run over many records' at once */
    OP_VIEW,     /* changes only the shape */
    OP_AS_LIST,  /* a view that makes a list of a single or an absent value */
    OP_TRUNCATE, /* keeps the first items; its settings are their number, an int64_t */
    OP_PREPEND,  /* adds one constant item before the others */
    OP_APPEND,   /* or after them */
    OP_RAW,      /* only takes a string's bytes for numbers */
};

struct op {
    int (*run)(const struct op *op, struct value *value, struct row_context *row);
    void *settings;    /* the column's to free */
    char *text;        /* of the step, for errors */
    struct form input; /* as the operation sees it */
    enum op_kind kind;
    enum step_effect effect; /* of its step */
    bool sees_absent;        /* otherwise an absent value passes it by */
    bool is_final;           /* may write straight to the target */
};

static inline bool op_is_view(const struct op *op)
{
    return op->kind == OP_VIEW || op->kind == OP_AS_LIST;
}

/* A key that a column reads. */
struct column_key {
    size_t place; /* in the schema while the column is compiled, and then in the plan's locator */
    enum example_kind kind;
    bool is_list;
    bool has_default; /* for a Feature with no values */
    union element fallback;
    struct form form; /* of what reading it gives */
};

/* How a chunk of rows is filled. Every path but the first may give a chunk up, which then takes the first. */
enum fill_path {
    PATH_CELLS,   /* a row at a time, through every operation */
    PATH_SCALARS, /* one value of each key a record, and only flat operations */
    PATH_ARRAYS,  /* every record stores as many numbers, just as they lie in memory */
    PATH_LISTS,   /* a list of numbers a record, perhaps truncated, then only flat operations; a variable output */
    PATH_STRINGS, /* one string a record, as it is stored */
};

/* pad(longest) pads last, when the batch is laid out. */
struct column_padding {
    bool is_wanted;
    bool is_left;
    uint64_t multiple, most; /* the longest row's length is rounded up to the first, and then cut to the second */
    struct bytes item;       /* one string, or one item of the first axis after the steps that follow the pad */
};

/* In a column that packs: the operations before the cut that can run on just a piece of a record. */
struct column_piece {
    size_t first_op;
    uint32_t prepended, appended; /* items, by those operations */
};

struct column {
    struct output output;
    enum source_kind source;
    struct form stored; /* what the source gives */
    bool is_list;       /* the source is a feature list, or a stack of them */

    /* First the source's keys, then those that steps read. */
    struct column_key *keys;
    size_t key_count, source_keys;

    struct op *ops;
    size_t op_count;
    struct form form; /* of the result */
    struct column_padding padding;
    uint32_t pack_length; /* if it ends with `pack`, else 0 */
    union element pack_padding;
    struct column_piece piece;

    enum fill_path path;
    size_t path_from;    /* the first operation that the path runs */
    uint64_t path_count; /* of the numbers in an array, or the most that a list keeps */

    uint64_t row_bytes;     /* of the output; for a variable one, a typical size */
    uint64_t working_bytes; /* a guess at the scratch that the largest record needs */
    uint64_t cost_ns;
    bool decodes; /* images */
    bool draws;   /* has a random step */

    void **owned; /* allocations that the settings point to */
    size_t owned_count, owned_bytes;
};

void column_deinit(struct column *column);

/* About how many bytes it holds. */
uint64_t column_memory(const struct column *column);

/* The form that operation `op` gets; that of the result if it is past the last. */
static inline const struct form *column_form_before(const struct column *column, size_t op)
{
    return op < column->op_count ? &column->ops[op].input : &column->form;
}

/* Runs the operations from `first` to before `end`. */
int column_apply_range(const struct column *column, size_t first, size_t end, struct value *value,
                       struct row_context *row);

static inline int column_apply(const struct column *column, size_t first, struct value *value, struct row_context *row)
{
    return column_apply_range(column, first, column->op_count, value, row);
}

/* Where an operation writes `count` elements: the target if they are the result, else scratch. NULL with the error set
 * if there is no room. */
uint8_t *row_place(struct row_context *row, bool is_final, uint64_t count, tfrd_dtype dtype);

/* Scratch, in the same way. */
void *row_take(struct row_context *row, uint64_t count, uint64_t size);

#define row_fail(row, ...) error_set((row)->error, TFRD_ERROR_DATA, __VA_ARGS__)
