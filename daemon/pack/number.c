#include "pack/number.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "base/text.h"
#include "feature/convert.h"

#define MAX_EXPONENT 100000

static inline bool is_digit(uint8_t c)
{
    return (uint8_t)(c - '0') < 10;
}

/* Adds a run of digits to the number, and returns how many of them did not fit. */
static inline int64_t take_digits(const uint8_t **at, const uint8_t *end, struct number *number)
{
    const uint8_t *next = *at;
    uint64_t digits = number->digits;
    int64_t dropped = 0;
    for (; next < end && is_digit(*next); next++) {
        if (digits < UINT64_C(1000000000000000000)) {
            digits = digits * 10 + (*next - '0');
        } else {
            dropped++;
            number->is_cut |= *next != '0';
        }
    }
    *at = next;
    number->digits = digits;
    return dropped;
}

static const uint8_t *after_digits(const uint8_t *at, const uint8_t *end)
{
    while (at < end && is_digit(*at))
        at++;
    return at;
}

/* One to three digits, then groups of three behind `separator`, then perhaps the other mark and a fraction. */
static bool is_grouped(const uint8_t *start, const uint8_t *end, uint8_t separator)
{
    const uint8_t *at = after_digits(start, end);
    if (at == start || at - start > 3 || *start == '0' || at == end || *at != separator)
        return false;
    for (; at < end && *at == separator; at += 4) {
        if (after_digits(at + 1, end) - at != 4)
            return false;
    }
    uint8_t mark = separator == ',' ? '.' : ',';
    return at == end || (*at == mark && at + 1 < end && after_digits(at + 1, end) == end);
}

/* `start` is after the sign. */
static struct number parse_other(struct number number, const uint8_t *start, const uint8_t *end)
{
    number.form = FORM_TEXT;
    if (start < end && !is_digit(*start)) {
        number.is_special = text_is_listed_in_any_case((struct bytes){start, (size_t)(end - start)}, "inf,infinity");
        if (number.is_special)
            number.form = FORM_FLOAT;
    } else if (is_grouped(start, end, ',') || is_grouped(start, end, '.')) {
        number.form = FORM_GROUPED;
    }
    return number;
}

/* `at` is the e. Returns `at` itself if no digits follow. */
static const uint8_t *take_exponent(const uint8_t *at, const uint8_t *end, int64_t *exponent)
{
    const uint8_t *digits = at + 1;
    bool is_negative = digits < end && *digits == '-';
    if (digits < end && (*digits == '-' || *digits == '+'))
        digits++;
    const uint8_t *after = digits;
    struct number value = {0};
    take_digits(&after, end, &value);
    int64_t size = (int64_t)MIN(value.digits, MAX_EXPONENT);
    *exponent += is_negative ? -size : size;
    return after > digits ? after : at;
}

static enum number_form form_of_mark(uint8_t mark, bool may_be_group)
{
    if (mark == '.')
        return may_be_group ? FORM_POINT_3 : FORM_POINT;
    if (mark == ',')
        return may_be_group ? FORM_COMMA_3 : FORM_COMMA;
    return FORM_FLOAT;
}

struct number number_parse(struct bytes text)
{
    struct number number = {.form = FORM_TEXT, .text = text};
    if (text.size == 0 || text.size >= NUMBER_MAX_TEXT)
        return number;
    const uint8_t *at = text.data;
    const uint8_t *end = at + text.size;
    number.is_negative = *at == '-';
    if (*at == '-' || *at == '+')
        at++;

    const uint8_t *start = at;
    number.exponent = take_digits(&at, end, &number);
    ptrdiff_t whole = at - start;
    if (at == end && whole) {
        bool fits = !number.exponent && number.digits <= (uint64_t)INT64_MAX + number.is_negative;
        bool is_padded = *start == '0' && whole > 1;
        number.form = fits && !is_padded ? FORM_INTEGER : FORM_DIGITS;
        return number;
    }

    uint8_t mark = 0;
    ptrdiff_t fraction = 0;
    if (at < end && (*at == '.' || *at == ',')) {
        mark = *at++;
        const uint8_t *after_mark = at;
        int64_t dropped = take_digits(&at, end, &number);
        fraction = at - after_mark;
        number.exponent -= fraction - dropped;
    }
    bool may_be_group = fraction == 3 && at == end && whole >= 1 && whole <= 3 && *start != '0';
    if (at < end && (*at == 'e' || *at == 'E'))
        at = take_exponent(at, end, &number.exponent);
    if (at < end || whole + fraction == 0 || (mark == ',' && !fraction))
        return parse_other(number, start, end);
    number.form = form_of_mark(mark, may_be_group);
    return number;
}

struct number number_parse_with_mark(struct bytes text, char mark, uint8_t *spare)
{
    assert(text.size > 0 && text.size < NUMBER_MAX_TEXT);
    uint8_t separator = mark == ',' ? '.' : ',';
    if (!memchr(text.data, separator, text.size))
        return number_parse(text);
    bool has_sign = text.data[0] == '-' || text.data[0] == '+';
    if (!is_grouped(text.data + has_sign, text.data + text.size, separator))
        return (struct number){.form = FORM_TEXT, .text = text};
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != separator)
            spare[size++] = text.data[i];
    }
    return number_parse((struct bytes){spare, size});
}

double number_double(const struct number *number)
{
    assert(number->text.size < NUMBER_MAX_TEXT);
    char text[NUMBER_MAX_TEXT];
    for (size_t i = 0; i < number->text.size; i++)
        text[i] = (char)(number->text.data[i] == ',' ? '.' : number->text.data[i]);
    text[number->text.size] = '\0';
    return strtod(text, NULL);
}

static const double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10,
                                       1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21,
                                       1e22, 1e23, 1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30};

static bool has_quick_double(const struct number *number)
{
    return !number->is_special && number->exponent >= -30 && number->exponent <= 18;
}

/* Off by a few of its last bits. */
static double quick_double(const struct number *number)
{
    double value = number->is_negative ? -(double)number->digits : (double)number->digits;
    if (number->exponent < 0)
        return value / powers_of_ten[-number->exponent];
    return value * powers_of_ten[number->exponent];
}

float number_float(const struct number *number)
{
    if (!has_quick_double(number))
        return (float)number_double(number);
    /* The quick double's error matters only next to a float's rounding boundary: half of the 29 bits that go. */
    double value = quick_double(number);
    uint64_t dropped = load64(&value) & 0x1fffffff;
    bool is_near_boundary = dropped >= 0x10000000 - 64 && dropped <= 0x10000000 + 64;
    return (float)(is_near_boundary ? number_double(number) : value);
}

/* 1.50 as 1.5, and 120.0 as 120. */
static struct number without_trailing_zeros(struct number number)
{
    if (number.digits == 0)
        number.exponent = 0;
    while (number.exponent < 0 && number.digits % 10 == 0) {
        number.digits /= 10;
        number.exponent++;
    }
    return number;
}

bool number_integer(const struct number *number, __int128 *value)
{
    struct number whole = without_trailing_zeros(*number);
    bool has_twenty_digits = number->form == FORM_DIGITS && number->exponent == 1;
    if (whole.is_special || (whole.is_cut && !has_twenty_digits) || whole.exponent < 0 || whole.exponent > 19)
        return false;
    *value = whole.digits;
    for (int64_t i = 0; i < whole.exponent; i++)
        *value *= 10;
    if (has_twenty_digits)
        *value += number->text.data[number->text.size - 1] - '0';
    if (*value > UINT64_MAX)
        return false;
    if (whole.is_negative)
        *value = -*value;
    return true;
}

bool number_fits_float(const struct number *number)
{
    if (number->is_special || (number->digits < 1000000 && number->exponent <= 0 && number->exponent >= -30))
        return true;
    struct number shortest = without_trailing_zeros(*number);
    float stored = number_float(number);
    if (shortest.exponent == 0)
        return (uint64_t)fabsf(stored) == shortest.digits;
    if (!isfinite(stored) || stored == 0)
        return false;
    double value = has_quick_double(&shortest) ? quick_double(&shortest) : number_double(number);
    double half_place = 0.5 * pow(10, (double)shortest.exponent);
    return fabs(stored - value) <= half_place + fabs(value) * 1e-15;
}

bool double_fits_float(double value)
{
    if (isnan(value) || (float)value == value)
        return true;
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    struct number number = number_parse(bytes_of(text));
    return number_fits_float(&number);
}

bool number_store(void *out, const struct number *number, tfrd_dtype dtype)
{
    if (number->form & FORMS_NO_VALUE)
        return false;
    if (dtype == TFRD_FLOAT32) {
        float value = number_float(number);
        memcpy(out, &value, sizeof value);
        return isfinite(value) || number->is_special;
    }
    if (dtype_is_float(dtype)) {
        double value = number_double(number);
        double stored;
        convert(out, dtype, &value, TFRD_FLOAT64, 1);
        convert(&stored, TFRD_FLOAT64, out, dtype, 1);
        return isfinite(stored) || number->is_special;
    }
    __int128 value;
    if (!number_integer(number, &value) || !convert_fits(value, dtype))
        return false;
    memcpy(out, &value, dtype_size(dtype));
    return true;
}
