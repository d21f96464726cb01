#include "pack/number.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <strings.h>

static inline bool is_digit(uint8_t c)
{
    return (uint8_t)(c - '0') < 10;
}

/* Reads a run of digits, and returns how many of them did not fit. */
static inline int64_t take_digits(const uint8_t **at, const uint8_t *end, uint64_t *digits)
{
    const uint8_t *next = *at;
    uint64_t value = *digits;
    int64_t dropped = 0;
    for (; next < end && is_digit(*next); next++) {
        if (value < UINT64_C(1000000000000000000))
            value = value * 10 + (*next - '0');
        else
            dropped++;
    }
    *at = next;
    *digits = value;
    return dropped;
}

/* One to three digits, then groups of three behind `separator`. Moves past them, and returns how many groups. */
static size_t take_groups(const uint8_t **at, const uint8_t *end, uint8_t separator)
{
    const uint8_t *start = *at;
    while (*at < end && is_digit(**at))
        ++*at;
    size_t groups = 0;
    for (bool ok = *at > start && *at - start <= 3 && *start != '0'; ok && end - *at >= 4 && **at == separator;
         groups++, *at += 4) {
        if (!is_digit((*at)[1]) || !is_digit((*at)[2]) || !is_digit((*at)[3]))
            return 0;
    }
    return groups;
}

static bool is_grouped(const uint8_t *at, const uint8_t *end, uint8_t separator)
{
    if (!take_groups(&at, end, separator))
        return false;
    if (at < end && *at == (separator == ',' ? '.' : ',') && at + 1 < end)
        at++;
    else if (at < end)
        return false;
    while (at < end && is_digit(*at))
        at++;
    return at == end;
}

static enum number_form form_of_other(const uint8_t *at, const uint8_t *end)
{
    size_t size = (size_t)(end - at);
    if ((size == 3 || size == 8) && strncasecmp((const char *)at, "infinity", size) == 0)
        return FORM_FLOAT;
    return is_grouped(at, end, ',') || is_grouped(at, end, '.') ? FORM_GROUPED : FORM_TEXT;
}

static const uint8_t *take_exponent(const uint8_t *at, const uint8_t *end, int64_t *exponent)
{
    const uint8_t *digits = at + 1 + (end - at > 1 && (at[1] == '-' || at[1] == '+')), *after = digits;
    uint64_t value = 0;
    take_digits(&after, end, &value);
    value = value > 100000 ? 100000 : value;
    *exponent += digits[-1] == '-' ? -(int64_t)value : (int64_t)value;
    return after > digits ? after : at;
}

struct number number_parse(struct bytes text)
{
    struct number number = {FORM_TEXT, .text = text};
    const uint8_t *at = text.data, *end = at + text.size;
    if (text.size == 0 || text.size >= NUMBER_MAX_TEXT)
        return number;
    number.is_negative = *at == '-';
    const uint8_t *start = at += number.is_negative || *at == '+';
    number.exponent = take_digits(&at, end, &number.digits);
    ptrdiff_t whole = at - start, fraction = 0;
    if (at == end && whole) {
        bool fits = !number.exponent && number.digits <= (uint64_t)INT64_MAX + number.is_negative;
        number.form = fits && (*start != '0' || whole == 1) ? FORM_INTEGER : FORM_DIGITS;
        return number;
    }
    uint8_t mark = at < end && (*at == '.' || *at == ',') ? *at++ : 0;
    if (mark) {
        const uint8_t *after_mark = at;
        int64_t dropped = take_digits(&at, end, &number.digits);
        fraction = at - after_mark;
        number.exponent -= fraction - dropped;
    }
    bool may_be_group = fraction == 3 && at == end && whole >= 1 && whole <= 3 && *start != '0';
    if (at < end && (*at | 0x20) == 'e')
        at = take_exponent(at, end, &number.exponent);
    if (at < end || whole + fraction == 0 || (mark == ',' && !fraction))
        return (struct number){form_of_other(start, end), number.is_negative, UINT64_MAX, 1000, text};
    number.form = !mark          ? FORM_FLOAT
                  : mark == '.'  ? (may_be_group ? FORM_POINT_3 : FORM_POINT)
                  : may_be_group ? FORM_COMMA_3
                                 : FORM_COMMA;
    return number;
}

struct number number_parse_with_mark(struct bytes text, char mark, uint8_t *spare)
{
    uint8_t separator = mark == ',' ? '.' : ',';
    const uint8_t *start = text.data + (text.data[0] == '-' || text.data[0] == '+');
    if (!memchr(text.data, separator, text.size))
        return number_parse(text);
    if (!is_grouped(start, text.data + text.size, separator))
        return (struct number){FORM_TEXT, .text = text};
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != separator) /* `text` may itself lie in `spare` */
            spare[size++] = text.data[i];
    }
    return number_parse((struct bytes){spare, size});
}

double number_double(const struct number *number)
{
    char text[NUMBER_MAX_TEXT];
    for (size_t i = 0; i < number->text.size; i++)
        text[i] = (char)(number->text.data[i] == ',' ? '.' : number->text.data[i]);
    text[number->text.size] = '\0';
    return strtod(text, NULL);
}

/* A quick double is off by a few of its last bits, which matters only next to a float's rounding boundary. */
float number_float(const struct number *number)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10,
                                    1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21,
                                    1e22, 1e23, 1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30};
    if (number->exponent < -30 || number->exponent > 18)
        return (float)number_double(number);
    double digits = (double)number->digits;
    double value = number->exponent < 0 ? digits / powers[-number->exponent] : digits * powers[number->exponent];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if ((bits & 0x1fffffff) - (0x10000000 - 64) <= 128)
        return (float)number_double(number);
    return (float)(number->is_negative ? -value : value);
}

bool number_integer(const struct number *number, __int128 *value)
{
    *value = number->digits;
    if (number->form == FORM_DIGITS && number->exponent == 1) {
        *value = *value * 10 + (number->text.data[number->text.size - 1] - '0');
    } else if (number->exponent) {
        double real = fabs(number_double(number));
        if (real != floor(real) || real > 0x1p53)
            return false;
        *value = (__int128)real;
    }
    *value = number->is_negative ? -*value : *value;
    return true;
}
