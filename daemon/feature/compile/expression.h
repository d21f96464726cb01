/* The syntax of a feature expression: a source, then steps with arguments. What they mean is the compiler's business.
 * Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/bytes.h"

#define EXPRESSION_MAX_STEPS 32
#define EXPRESSION_MAX_ARGUMENTS 10

enum source_kind { SOURCE_KEY, SOURCE_INDEX, SOURCE_VALID, SOURCE_RECORD };

struct argument {
    enum { ARGUMENT_NUMBER, ARGUMENT_WORD, ARGUMENT_STRING, ARGUMENT_LIST } kind;
    struct bytes keyword; /* what stood before "=", or empty */
    struct bytes text;    /* a word, or a string without its quotes and escapes */
    double number;
    bool is_integer; /* written as one */
    int64_t integer;
    const double *list;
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
    struct bytes key;
    bool wants_list; /* KEY[] */
    struct step steps[EXPRESSION_MAX_STEPS];
    size_t step_count;
    uint8_t *strings; /* what `text` and `list` of the arguments, and `key`, point into */
    double *numbers;
};

/* The caller deinitialises it, also on failure. */
int expression_parse(struct expression *expression, const char *text, tfrd_error *error);
void expression_deinit(struct expression *expression);

/* Puts the expression, and a caret under `at`, after the first line of a filled error. */
void expression_point(const char *text, const void *at, tfrd_error *error);

/* Appends a key as an expression spells it, in quotes if it needs them. */
bool expression_append_key(struct buffer *text, struct bytes key);

static inline bool word_is(struct bytes word, const char *text)
{
    return word.size == strlen(text) && (word.size == 0 || memcmp(word.data, text, word.size) == 0);
}
