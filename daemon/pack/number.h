/* Plain numbers as tables spell them, and whether a type holds them. Independent of the locale; safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "proto/dtype.h"

#define NUMBER_MAX_TEXT 400

/* What a cell looks like. One bit each, so that a column can gather those of its cells. */
enum number_form {
    FORM_INTEGER = 1,  /* that fits int64 */
    FORM_FLOAT = 2,    /* with no decimal mark: 1e5, inf */
    FORM_POINT = 4,    /* 1.5 */
    FORM_COMMA = 8,    /* 1,5 */
    FORM_COMMA_3 = 16, /* 1,500: which may be a thousand and a half */
    FORM_POINT_3 = 32, /* 1.500: and so may this */
    FORM_GROUPED = 64, /* 1,234,567 or 1.234,5 */
    FORM_DIGITS = 128, /* 007, or too long for int64: a number only if told */
    FORM_TEXT = 256,

    FORMS_POINT = FORM_POINT | FORM_POINT_3,
    FORMS_COMMA = FORM_COMMA | FORM_COMMA_3,
    FORMS_NO_VALUE = FORM_GROUPED | FORM_TEXT,
};

struct number {
    enum number_form form;
    bool is_negative;
    bool is_special; /* infinity or nan */
    bool is_cut;     /* `digits` lacks one that is not 0 */
    uint64_t digits; /* the first 19, which times 10^exponent is the value unless it is cut */
    int64_t exponent;
    struct bytes text;
};

#define NUMBER_NAN ((struct number){.form = FORM_FLOAT, .is_special = true, .text = bytes_of("nan")})

/* The text has no spaces round it. "nan" is text here, since it mostly stands for a missing value. */
struct number number_parse(struct bytes text);

/* For FORM_GROUPED and the ambiguous forms: parses again, with the other mark taken as a separator of thousands.
 * `spare` has room for NUMBER_MAX_TEXT bytes, and may hold `text`. */
struct number number_parse_with_mark(struct bytes text, char mark, uint8_t *spare);

/* The rest need a form that has a value. */

/* Rounded as Python's float() does, and then to float32 as NumPy does. */
double number_double(const struct number *number);
float number_float(const struct number *number);

/* Fails unless it is whole, and fits 64 bits with its sign apart. */
bool number_integer(const struct number *number, __int128 *value);

/* Whether its float32, printed to as many places, is the same number: so for 0.1, but not for 16777217. */
bool number_fits_float(const struct number *number);

/* The same for a number whose text is gone. */
bool double_fits_float(double value);

/* Writes it as `dtype`. Fails if it has no value, or does not fit. */
bool number_store(void *out, const struct number *number, tfrd_dtype dtype);
