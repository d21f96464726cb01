/* What a step has to work with while an expression is turned into a column.
 *
 * The compiler follows the value's form from step to step, so that whatever the schema shows to be wrong fails here
 * and not at some record. A step is refused only if some record is sure not to fit it; one that fits but is plainly a
 * mistake warns. Safe on any thread. */
#pragma once

#include "feature/column.h"

#define STEP_MAX_PARAMETERS 8
#define STEP_MAX_WORDS 8

struct compile_request {
    const struct schema *schema;
    const struct limits *limits;
    uint64_t batch_size;
    bool skip;            /* some records may fail */
    bool is_subset;       /* some records will not be read */
    bool wants_one_value; /* so that lists are no remedy for a size that varies */
    struct buffer *warnings;
};

/* Which records a constant is put into. */
enum reach { REACH_NONE, REACH_PERHAPS, REACH_SOME, REACH_ALL };

/* An element that a step such as `pad` puts into the values, and which the steps that follow must take. */
struct constant {
    union element element;
    tfrd_dtype dtype;
    enum reach reach;
    size_t first_op; /* that it passes through */
    const struct step *step;
};

struct compiler {
    const struct compile_request *request;
    const struct expression *expression;
    const struct schema_key *key; /* the source's, or a stack's first; or NULL */
    struct column *column;
    struct form *form;
    tfrd_error *error;

    /* The step in hand: its arguments by parameter, NULL where left out; its first word, or -1; a bit for each word. */
    const struct step *step;
    const char *const *parameters; /* their names */
    const struct argument *arguments[STEP_MAX_PARAMETERS];
    int word;
    unsigned words;

    /* What will be known of the elements after the step in hand. It starts as what the rule's effect leaves of the
     * form's facts, and the step may add what it knows. */
    struct form_facts facts;

    struct constant constants[EXPRESSION_MAX_STEPS];
    size_t constant_count;
    size_t fusable_from;         /* the first operation that a step may fuse with */
    struct constant longest_pad; /* of pad(longest) */
};

struct step_rule {
    const char *name;
    const char *usage; /* as errors show it */
    int (*compile)(struct compiler *compiler);
    unsigned required;                           /* how many of the first parameters */
    const char *parameters[STEP_MAX_PARAMETERS]; /* their names; an argument's `at` is its place here */
    const char *words[STEP_MAX_WORDS];           /* one of which may stand anywhere among the arguments */
    bool takes_many_words;
    enum step_effect effect;
    bool follows_pad_longest; /* besides those that map */
};

/* A UsageError that points at the step in hand. */
#define compile_fail(compiler, ...) (compile_write_error(compiler, __VA_ARGS__), TFRD_ERROR_USAGE)
void compile_write_error(struct compiler *compiler, const char *format, ...) PRINTF_LIKE(2, 3);

/* Warns at the open, and names the feature. The lines of the message are joined into one. */
void compile_warn(struct compiler *compiler, const char *format, ...) PRINTF_LIKE(2, 3);

/* Whether every record of the schema will be read, and must fit. If not, only what fits no record is refused. */
static inline bool compile_is_strict(const struct compiler *compiler)
{
    return !compiler->request->skip && !compiler->request->is_subset;
}

/* For when the form's facts show values that the step does not take: a UsageError if a record is sure to fail, else
 * TFRD_OK, with a warning if one is likely to. */
int compile_misfit(struct compiler *compiler, const char *format, ...) PRINTF_LIKE(2, 3);

/* Zeros that last as long as the column, or NULL with the error set. */
void *compile_allocate(struct compiler *compiler, size_t size);

/* Adds an operation whose input is the present form, with zeroed settings; or NULL with the error set. */
struct op *compile_add_op(struct compiler *compiler,
                          int (*run)(const struct op *, struct value *, struct row_context *), size_t settings_size);

/* The last operation if it has this `run`, for a step to fuse with; else NULL. */
struct op *compile_last_op(struct compiler *compiler,
                           int (*run)(const struct op *, struct value *, struct row_context *));

/* Whether argument `at` was given, and not as None. */
bool compile_has(const struct compiler *compiler, size_t at);

/* Read argument `at`, and leave `value` as it is if that was left out. */
int compile_integer(struct compiler *compiler, size_t at, int64_t low, int64_t high, int64_t *value);
int compile_number(struct compiler *compiler, size_t at, double *value);
int compile_dtype(struct compiler *compiler, size_t at, tfrd_dtype *value);

/* Reads argument `at` as an element of the form's type; zero or an empty string if it was left out. A string has
 * FRAME_SLACK after it. */
int compile_element(struct compiler *compiler, size_t at, union element *value);

/* Says that the operations added so far put `element` into these records, so that later steps are tried on it. */
int compile_add_constant(struct compiler *compiler, const union element *element, enum reach reach);

int compile_need_numbers(struct compiler *compiler);
int compile_need_strings(struct compiler *compiler);
int compile_add_axis(struct compiler *compiler, struct form_axis axis);
