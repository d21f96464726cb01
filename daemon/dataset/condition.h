/* One condition of `where`: an expression, a comparison between spaces, and a constant or a list of them.
 * Pure; safe on any thread. */
#pragma once

#include "feature/compile/expression.h"

enum comparison {
    COMPARE_EQUAL,
    COMPARE_UNEQUAL,
    COMPARE_LESS,
    COMPARE_AT_MOST,
    COMPARE_GREATER,
    COMPARE_AT_LEAST,
    COMPARE_IN,
    COMPARE_NOT_IN,
};

/* A long double holds every 64-bit integer and every double exactly. */
struct comparand {
    bool is_string;
    long double number;
    struct bytes string;
};

struct condition {
    const char *text;        /* borrowed */
    char *expression;        /* what stands before the comparison */
    const char *constant_at; /* in `text` */
    enum comparison comparison;
    struct comparand *constants; /* ascending, once bound */
    size_t constant_count;
    struct expression *parsed; /* holds the constants' strings */
};

/* The caller deinitialises it, also on failure. */
int condition_parse(struct condition *condition, const char *text, tfrd_error *error);
void condition_deinit(struct condition *condition);

/* Fits the constants to the type that the expression gives. */
int condition_bind(struct condition *condition, tfrd_dtype dtype, tfrd_error *error);

bool condition_holds_for_string(const struct condition *condition, struct bytes string);

/* Writes 1 or 0 for each of `count` numbers of the bound type. */
void condition_test_numbers(const struct condition *condition, const void *values, tfrd_dtype dtype, size_t count,
                            uint32_t *holds);
