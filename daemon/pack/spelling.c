#include "pack/spelling.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "base/text.h"

#define MINUS_SIGN "\u2212"
#define MAX_AMOUNT 64 /* bytes */
#define MAX_UNIT 8

static const char *const minus_signs[] = {"-", MINUS_SIGN, "\u2013", NULL};
static const char *const currencies[] = {
    "US$", "HK$", "NZ$", "CA$", "AU$", "A$",  "C$",  "R$",  "S$",  "$",   "€",   "£",   "¥",   "￥",  "₹",
    "₩",   "₽", "₺",   "₪",   "₫",   "₦",   "₱",   "₴",   "฿",   "zł",  "Kč",  "kr.", "kr",  "Rs.", "Rs",
    "USD", "EUR", "GBP", "JPY", "CHF", "CNY", "INR", "CAD", "AUD", "BRL", "SEK", "NOK", "DKK", "PLN", NULL,
};
static const char *const group_separators[] = {" ", "'", "_", "\u2019", "\u00a0", "\u2009", "\u202f", NULL};
static const char *const qualifiers[] = {"<=", ">=", "<", ">", "~", "≤", "≥", "≈", "±", NULL};

/* How Python prints numbers and arrays, and what it adds after an array's values. */
static const char *const calls[] = {"np.float64(", "np.float32(", "np.int64(", "np.int32(",
                                    "tensor(",     "array(",      "Decimal(",  NULL};
static const char *const keywords[] = {"dtype=", "device=", NULL};

static const struct number no_number = {.form = FORM_TEXT};

static bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

static bool is_one_of(uint8_t c, const char *set)
{
    return c && strchr(set, c);
}

static struct bytes after(struct bytes text, size_t size)
{
    return (struct bytes){text.data + size, text.size - size};
}

static size_t span(struct bytes text, const char *set)
{
    size_t size = 0;
    while (size < text.size && is_one_of(text.data[size], set))
        size++;
    return size;
}

static size_t count_digits(struct bytes text)
{
    return span(text, "0123456789");
}

/* The size of the first of `words` with which the text starts, or 0. */
static size_t prefix_size(struct bytes text, const char *const *words)
{
    for (; text.size && *words; words++) {
        if (text.data[0] == (uint8_t)words[0][0] && text_starts_with(text, *words))
            return strlen(*words);
    }
    return 0;
}

static bool take_prefix(struct bytes *text, const char *const *words)
{
    size_t size = prefix_size(*text, words);
    *text = text_trimmed(after(*text, size));
    return size > 0;
}

static bool take_suffix(struct bytes *text, const char *const *words)
{
    for (; text->size && !is_digit(text->data[text->size - 1]) && *words; words++) {
        if (text_ends_with(*text, *words)) {
            *text = text_trimmed((struct bytes){text->data, text->size - strlen(*words)});
            return true;
        }
    }
    return false;
}

static bool take_around(struct bytes *text, const char *before, const char *behind)
{
    size_t size = strlen(before) + strlen(behind);
    if (text->size <= size || !text_starts_with(*text, before) || !text_ends_with(*text, behind))
        return false;
    *text = text_trimmed((struct bytes){text->data + strlen(before), text->size - size});
    return true;
}

struct number spelling_parse_plain(struct bytes cell, char decimal, uint8_t *spare)
{
    struct number number = number_parse(cell);
    if (number.form == FORM_TEXT && cell.size < NUMBER_MAX_TEXT && text_starts_with(cell, MINUS_SIGN)) {
        struct bytes rest = after(cell, strlen(MINUS_SIGN));
        memmove(spare + 1, rest.data, rest.size);
        spare[0] = '-';
        number = number_parse((struct bytes){spare, rest.size + 1});
    }
    unsigned other_mark = decimal == ',' ? FORMS_POINT : FORMS_COMMA;
    if (decimal && number.form & (FORM_GROUPED | other_mark))
        return number_parse_with_mark(number.text, decimal, spare);
    return number;
}

/* What spreadsheets add to keep a cell as text, and what Python prints round a number. */
static void take_wrappers(struct bytes *text)
{
    for (const char *const *call = calls; *call; call++)
        take_around(text, *call, ")");
    if (!take_around(text, "=\"", "\"") && !take_around(text, "'", "'"))
        take_around(text, "'", "");
}

struct amount {
    struct bytes body; /* the digits and their marks */
    bool is_negative, is_bracketed, is_percentage, has_currency;
};

static struct amount take_amount_apart(struct bytes text)
{
    static const char *const percent[] = {"%", NULL};
    static const char *const plus[] = {"+", NULL};
    struct amount amount = {0};
    take_wrappers(&text);
    /* Signs, brackets and the currency come in any order: -$1, $-1, ($1), $(1), (1) €. */
    for (int round = 0; round < 2; round++) {
        if (!amount.is_negative) {
            amount.is_bracketed = take_around(&text, "(", ")");
            amount.is_negative =
                amount.is_bracketed || take_prefix(&text, minus_signs) || take_suffix(&text, minus_signs);
        }
        if (!amount.is_negative)
            take_prefix(&text, plus);
        if (!amount.has_currency && !amount.is_percentage) {
            amount.has_currency = take_prefix(&text, currencies) || take_suffix(&text, currencies);
            amount.is_percentage = !amount.has_currency && take_suffix(&text, percent);
        }
    }
    amount.body = text;
    return amount;
}

/* The size of the separator of thousands with which `rest` starts, or 0. India's 12,34,567 has groups of two. */
static size_t separator_size(struct bytes rest, bool has_short_groups)
{
    if (text_starts_with(rest, ",")) {
        size_t digits = count_digits(after(rest, 1));
        bool is_short_group = digits == 2 && text_starts_with(after(rest, 3), ",");
        return is_short_group || (digits == 3 && has_short_groups);
    }
    size_t size = prefix_size(rest, group_separators);
    return size && count_digits(after(rest, size)) == 3 ? size : 0;
}

/* Copies the digits without the separators that cannot be decimal marks, and returns the last of those, or 0. */
static uint8_t copy_without_groups(struct bytes body, uint8_t *out, size_t *size)
{
    size_t lead = count_digits(body);
    bool may_group = lead >= 1 && lead <= 3;
    uint8_t separator = 0;
    while (body.size) {
        size_t skipped = may_group ? separator_size(body, separator == ',') : 0;
        uint8_t c = body.data[0];
        body = after(body, MAX(skipped, 1));
        if (skipped) {
            separator = c;
            continue;
        }
        may_group &= is_digit(c);
        bool is_fortran_exponent = (c == 'D' || c == 'd') && body.size && is_one_of(body.data[0], "+-");
        out[(*size)++] = is_fortran_exponent ? 'e' : c;
    }
    return separator;
}

static bool copy_hexadecimal(struct bytes body, uint8_t *out, size_t *size)
{
    if (!text_starts_with(body, "0x") && !text_starts_with(body, "0X"))
        return false;
    body = after(body, 2);
    if (body.size == 0 || body.size > 16 || span(body, "0123456789abcdefABCDEF") < body.size)
        return false;
    char digits[17] = "";
    memcpy(digits, body.data, body.size);
    *size += (size_t)snprintf((char *)out + *size, MAX_AMOUNT, "%llu", strtoull(digits, NULL, 16));
    return true;
}

static struct number divide_by_hundred(struct number number, uint8_t *spare)
{
    if (number.form & FORMS_NO_VALUE)
        return number;
    memcpy(spare + number.text.size, "e-2", strlen("e-2") + 1);
    struct number share = number_parse((struct bytes){spare, number.text.size + strlen("e-2")});
    if (share.form != FORM_TEXT && number.form & (FORMS_POINT | FORMS_COMMA))
        share.form = number.form; /* any doubt about its mark stays */
    return share;
}

struct number spelling_parse_amount(struct bytes cell, char decimal, uint8_t *spare, bool *may_be_list)
{
    *may_be_list = false;
    if (cell.size > MAX_AMOUNT)
        return no_number;
    struct amount amount = take_amount_apart(cell);
    if (!amount.body.size || !is_one_of(amount.body.data[0], "0123456789.,"))
        return no_number;

    size_t size = 0;
    uint8_t separator = 0;
    if (amount.is_negative)
        spare[size++] = '-';
    if (!copy_hexadecimal(amount.body, spare, &size))
        separator = copy_without_groups(amount.body, spare, &size);
    struct number number = spelling_parse_plain((struct bytes){spare, size}, decimal, spare);
    if (number.form == FORM_COMMA_3 && separator)
        number.form = FORM_COMMA; /* the thousands have another separator */

    if (!decimal && !amount.has_currency && !amount.is_percentage) {
        bool is_spaced = is_one_of(separator, " ,") && number.form & (FORM_INTEGER | FORM_DIGITS);
        *may_be_list = is_spaced || (amount.is_bracketed && number.form == FORM_COMMA && !separator);
    }
    return amount.is_percentage ? divide_by_hundred(number, spare) : number;
}

struct number spelling_parse_boolean(struct bytes cell)
{
    if (text_is_listed_in_any_case(cell, "true,yes,on,t,y"))
        return number_parse(bytes_of("1"));
    if (text_is_listed_in_any_case(cell, "false,no,off,f,n"))
        return number_parse(bytes_of("0"));
    return no_number;
}

bool spelling_is_nan(struct bytes cell)
{
    return cell.size <= 4 && text_is_listed(cell, "nan,NaN,NAN,-nan");
}

bool spelling_next_item(struct bytes *list, char decimal, struct bytes *item)
{
    static const char padding[] = " \t\r\n[](){}";
    const char *separators = decimal == ',' ? ";|" : ",;|";
    do {
        *list = after(*list, span(*list, padding));
    } while (take_prefix(list, calls));
    if (!list->size || (prefix_size(*list, keywords) && !memchr(list->data, '[', list->size)))
        return false;
    *item = (struct bytes){list->data, 0};
    while (item->size < list->size && !is_one_of(list->data[item->size], padding) &&
           !is_one_of(list->data[item->size], separators))
        item->size++;
    *list = after(*list, item->size);
    *list = after(*list, span(*list, padding));
    if (list->size && is_one_of(list->data[0], separators))
        *list = after(*list, 1);
    return true;
}

bool spelling_is_list(struct bytes cell, char decimal)
{
    struct bytes inside = after(cell, prefix_size(cell, calls));
    bool has_brackets = text_starts_with(inside, "[") || text_starts_with(inside, "{");
    size_t count = 0;
    struct bytes rest = cell;
    for (struct bytes item; spelling_next_item(&rest, decimal, &item); count++) {
        if (number_parse(item).form == FORM_TEXT && !spelling_is_nan(item))
            return false;
    }
    if (has_brackets || count < 2)
        return has_brackets;
    uint8_t spare[NUMBER_MAX_TEXT];
    bool may_be_list;
    return spelling_parse_plain(cell, 0, spare).form == FORM_TEXT &&
           spelling_parse_amount(cell, 0, spare, &may_be_list).form == FORM_TEXT;
}

/* Three runs of digits with the same one of - / . between them, or two with a colon. */
static bool is_date(struct bytes cell)
{
    size_t first = count_digits(cell);
    if (first == 0 || first > 4 || first == cell.size || !is_one_of(cell.data[first], "-/.:"))
        return false;
    uint8_t separator = cell.data[first];
    struct bytes rest = after(cell, first + 1);
    size_t second = count_digits(rest);
    if (second == 0 || second > 2)
        return false;
    return separator == ':' || (second + 1 < rest.size && rest.data[second] == separator);
}

/* Full-width, Arabic, Persian or Devanagari. */
static bool starts_with_other_digit(struct bytes cell)
{
    static const char *const zeros[] = {"\uff10", "\u0660", "\u06f0", "\u0966"};
    for (size_t i = 0; i < ARRAY_SIZE(zeros); i++) {
        size_t last = strlen(zeros[i]) - 1;
        if (cell.size > last && memcmp(cell.data, zeros[i], last) == 0 &&
            (uint8_t)(cell.data[last] - (uint8_t)zeros[i][last]) < 10)
            return true;
    }
    return false;
}

static bool is_measure(struct bytes cell)
{
    if (starts_with_other_digit(cell))
        return true;
    take_prefix(&cell, qualifiers);
    take_prefix(&cell, minus_signs);
    take_prefix(&cell, currencies);
    size_t size = span(cell, "0123456789.,");
    if (number_parse((struct bytes){cell.data, size}).form == FORM_TEXT)
        return false;
    struct bytes unit = text_trimmed(after(cell, size));
    if (memmem(unit.data, MIN(unit.size, MAX_UNIT), "10^", 3)) /* as in 1.5 x 10^3 */
        return true;
    if (text_starts_with(unit, "/") || text_starts_with(unit, "±"))
        return unit.size <= MAX_UNIT;
    for (size_t i = 0; i + 1 < unit.size; i++) {
        if (is_digit(unit.data[i]) || unit.data[i] == ' ')
            return false;
    }
    return unit.size <= MAX_UNIT;
}

enum spelling spelling_of(struct bytes cell)
{
    uint8_t spare[NUMBER_MAX_TEXT];
    bool may_be_list;
    if (spelling_parse_plain(cell, 0, spare).form != FORM_TEXT)
        return SPELLING_NUMBER;
    if (spelling_parse_amount(cell, 0, spare, &may_be_list).form != FORM_TEXT)
        return SPELLING_AMOUNT;
    if (text_is_listed_in_any_case(cell, "true,false"))
        return SPELLING_BOOLEAN;
    if (is_date(cell))
        return SPELLING_DATE;
    if (spelling_is_list(cell, 0))
        return SPELLING_LIST;
    return is_measure(cell) ? SPELLING_MEASURE : SPELLING_WORD;
}
