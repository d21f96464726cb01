/* The syntax of a feature expression: a source, then steps with arguments. What they mean is the compiler's business.
 * Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "record/schema.h"

#define EXPRESSION_MAX_STEPS 32
#define EXPRESSION_MAX_ARGUMENTS 10

enum source_kind { SOURCE_KEY, SOURCE_INDEX, SOURCE_VALID, SOURCE_RECORD, SOURCE_PART, SOURCE_STACK };

/* One member of a list. */
struct list_item {
    enum { ITEM_REAL, ITEM_INTEGER, ITEM_STRING } kind;
    int64_t integer;   /* exact */
    struct bytes text; /* a string, without its quotes and escapes */
    const char *at;    /* in the expression */
};

/* One argument of stack. */
struct key_name {
    struct bytes name;
    bool is_quoted;  /* and so no pattern */
    bool wants_list; /* KEY[] */
};

struct argument {
    enum { ARGUMENT_NUMBER, ARGUMENT_WORD, ARGUMENT_STRING, ARGUMENT_LIST } kind;
    struct bytes keyword; /* what stood before "=", or empty */
    struct bytes text;    /* a word, or a string without its quotes and escapes */
    double number;
    bool is_integer; /* written as one */
    int64_t integer;
    const double *list; /* each item as a number; NaN for a string */
    const struct list_item *items;
    size_t list_size;
};

struct step {
    struct bytes name;
    struct bytes text; /* all of it, inside the expression's */
    struct argument arguments[EXPRESSION_MAX_ARGUMENTS];
    size_t argument_count;
};

struct expression {
    const char *text; /* borrowed */
    enum source_kind source;
    struct bytes key; /* for any other source than a key, its spelling */
    bool wants_list;  /* KEY[] */
    struct key_name *stacked;
    size_t stacked_count;
    struct step steps[EXPRESSION_MAX_STEPS];
    size_t step_count;

    /* What the above point into */
    uint8_t *strings;
    double *numbers;
    struct list_item *items;
};

/* The caller deinitialises it, also on failure. A key of `schema` that is spelled like @part or like a stack is taken
 * for that key; the shorter form is for callers who care only for the steps. */
int expression_parse_for(struct expression *expression, const char *text, const struct schema *schema,
                         tfrd_error *error);
int expression_parse(struct expression *expression, const char *text, tfrd_error *error);

/* Reads a number, a string with JSON's escapes, a word, or a list, which is all of `text` from `at` on. Errors point
 * into `text`. `holder` owns what the constant points into; the caller deinitialises it, also on failure. */
int expression_parse_constant(struct expression *holder, const char *text, const char *at, struct argument *constant,
                              tfrd_error *error);

void expression_deinit(struct expression *expression);

/* Puts the expression, and a caret under `at`, after the first line of a filled error. */
void expression_point(const char *text, const void *at, tfrd_error *error);

/* Appends a key as an expression spells it, in quotes if it needs them. */
bool expression_append_key(struct buffer *text, struct bytes key);
