/* Turns an expression into a column, following its form from step to step, so that whatever the schema shows to be
 * wrong fails here and not at some record. The steps themselves live in the step_*.c files. Safe on any thread. */
#pragma once

#include "feature/column.h"

#define STEP_MAX_PARAMETERS 8

struct compile_request {
    const struct schema *schema;
    const struct limits *limits;
    bool skip; /* some records may fail, so only what fails them all is refused */
};

/* `key` gets the schema's key that the column reads, or NULL. The caller deinitialises the column, also on failure. */
int column_compile(struct column *column, const struct schema_key **key, const char *name, const char *text,
                   const struct compile_request *request, tfrd_error *error);

/* The rest is for the steps. */

struct compiler {
    const struct compile_request *request;
    const struct expression *expression;
    const struct schema_key *key;
    struct column *column;
    struct form *form;
    tfrd_error *error;

    /* The step in hand: its arguments by parameter, NULL where left out; and which of its words it has, or -1. */
    const struct step *step;
    const struct argument *arguments[STEP_MAX_PARAMETERS];
    int word;
};

struct step_rule {
    const char *name;
    const char *usage;
    int (*compile)(struct compiler *compiler);
    unsigned required;
    const char *parameters[STEP_MAX_PARAMETERS];
    const char *words[4];     /* that may stand anywhere among the arguments */
    bool follows_pad_longest; /* it treats each item of the first axis by itself */
};

/* Each ends with a rule that has no name. */
extern const struct step_rule bytes_steps[], list_steps[], shape_steps[], number_steps[], image_steps[];

/* A UsageError that points at the step in hand. */
#define compile_fail(compiler, ...) (compile_write_error(compiler, __VA_ARGS__), TFRD_ERROR_USAGE)
void compile_write_error(struct compiler *compiler, const char *format, ...) PRINTF_LIKE(2, 3);

/* Zeros that last as long as the column, or NULL with the error set. */
void *compile_allocate(struct compiler *compiler, size_t size);

/* Adds an operation whose input is the present form, with zeroed settings; or NULL with the error set. */
struct op *compile_add_op(struct compiler *compiler,
                          int (*run)(const struct op *, struct value *, struct row_context *), size_t settings_size);

/* The last operation if it has this `run`, for a step to fuse with; else NULL. */
struct op *compile_last_op(struct compiler *compiler,
                           int (*run)(const struct op *, struct value *, struct row_context *));

/* Read argument `at`, and leave `value` as it is if that was left out. */
int compile_integer(struct compiler *compiler, size_t at, int64_t low, int64_t high, int64_t *value);
int compile_number(struct compiler *compiler, size_t at, double *value);
int compile_dtype(struct compiler *compiler, size_t at, tfrd_dtype *value);
int compile_element(struct compiler *compiler, size_t at, union element *value); /* of the form's type */

int compile_need_numbers(struct compiler *compiler);
int compile_add_axis(struct compiler *compiler, struct form_axis axis);

/* Sets the column's source and first form. */
int compile_source(struct compiler *compiler);

/* Folds a `default` that directly follows the key into the reading of it. */
int compile_stored_default(struct compiler *compiler);
