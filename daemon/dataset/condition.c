#include "dataset/condition.h"

#include <math.h>
#include <stdlib.h>

#include "base/macro.h"
#include "feature/convert.h"

#define SPACES " \t\r\n"
#define AT_ONCE 256

static const char *const spellings[] = {
    [COMPARE_EQUAL] = "==",  [COMPARE_UNEQUAL] = "!=",  [COMPARE_LESS] = "<", [COMPARE_AT_MOST] = "<=",
    [COMPARE_GREATER] = ">", [COMPARE_AT_LEAST] = ">=", [COMPARE_IN] = "in",  [COMPARE_NOT_IN] = "not in"};

static int fail(const struct condition *condition, const char *at, const char *message, tfrd_error *error)
{
    error_write(error, TFRD_ERROR_USAGE, "%s", message);
    expression_point(condition->text, at, error);
    return TFRD_ERROR_USAGE;
}

/* The next character after `at` that is not part of a quoted string. */
static const char *skip_character(const char *at)
{
    if (*at != '"')
        return at + 1;
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return *at ? at + 1 : at;
}

/* Where the constant starts, if a comparison and a space stand at `at`; else NULL. */
static const char *match_comparison(const char *at, enum comparison *comparison)
{
    bool is_negated = strncmp(at, "not", 3) == 0 && strspn(at + 3, SPACES) > 0;
    if (is_negated)
        at += 3 + strspn(at + 3, SPACES);
    size_t size = strcspn(at, SPACES);
    for (enum comparison c = is_negated ? COMPARE_IN : COMPARE_EQUAL; c <= COMPARE_IN; c++) {
        if (bytes_are((struct bytes){(const uint8_t *)at, size}, spellings[c])) {
            *comparison = is_negated ? COMPARE_NOT_IN : c;
            return at + size + strspn(at + size, SPACES);
        }
    }
    return NULL;
}

static int refuse_missing_comparison(const struct condition *condition, tfrd_error *error)
{
    const char *at = condition->text;
    for (int depth = 0; *at && (depth > 0 || !strchr("=!<>", *at)); at = skip_character(at))
        depth += (*at == '(') - (*at == ')');
    return fail(condition, at,
                "expected one of == != < <= > >= in, not in, with a space on each side\n"
                "  write it like label == 3, tokens | length <= 512, or lang in [\"en\", \"de\"]",
                error);
}

static int cut_at_comparison(struct condition *condition, tfrd_error *error)
{
    const char *text = condition->text;
    for (const char *at = text + strspn(text, SPACES); *at; at = skip_character(at)) {
        if (!strchr(SPACES, *at))
            continue;
        condition->constant_at = match_comparison(at + 1, &condition->comparison);
        if (condition->constant_at) {
            condition->expression = strndup(text, (size_t)(at - text));
            return condition->expression ? TFRD_OK : error_memory(error);
        }
    }
    return refuse_missing_comparison(condition, error);
}

static int refuse_constant(const struct condition *condition, const struct argument *argument, tfrd_error *error)
{
    bool wants_list = condition->comparison == COMPARE_IN || condition->comparison == COMPARE_NOT_IN;
    const char *at = condition->constant_at;
    if (wants_list && argument->kind != ARGUMENT_LIST)
        return fail(condition, at, "expected a list in square brackets, such as [3, 5]", error);
    if (!wants_list && argument->kind == ARGUMENT_LIST)
        return fail(condition, at, "only in and not in take a list", error);
    if (argument->kind == ARGUMENT_WORD)
        return fail(condition, at,
                    "expected a constant\n  a string goes in double quotes, and true and false are 1 and 0", error);
    return TFRD_OK;
}

/* The parser's integers are signed, so a larger one is read again from its digits. */
static long double exact_number(bool is_integer, int64_t integer, double number, const char *at)
{
    size_t digits = strspn(at, "0123456789");
    if (is_integer)
        return integer;
    return digits > 0 && strchr(",]" SPACES, at[digits]) ? strtold(at, NULL) : number;
}

static int parse_constants(struct condition *condition, tfrd_error *error)
{
    const char *at = condition->constant_at;
    struct argument argument;
    condition->parsed = calloc(1, sizeof *condition->parsed);
    if (!condition->parsed)
        return error_memory(error);
    int code = expression_parse_constant(condition->parsed, condition->text, at, &argument, error);
    if (code && (strstr(at, " and ") || strstr(at, " or ") || strchr(at, '&')))
        error_append(error, "\n  for several conditions that must all hold, give a list of them");
    if (!code)
        code = refuse_constant(condition, &argument, error);
    if (code)
        return code;
    condition->constant_count = argument.kind == ARGUMENT_LIST ? argument.list_size : 1;
    condition->constants = calloc(condition->constant_count + 1, sizeof *condition->constants);
    if (!condition->constants)
        return error_memory(error);
    if (argument.kind != ARGUMENT_LIST) {
        long double number = exact_number(argument.is_integer, argument.integer, argument.number, at);
        condition->constants[0] = (struct comparand){argument.kind == ARGUMENT_STRING, number, argument.text};
        return TFRD_OK;
    }
    for (size_t i = 0; i < argument.list_size; i++) {
        const struct list_item *item = &argument.items[i];
        long double number = exact_number(item->kind == ITEM_INTEGER, item->integer, argument.list[i], item->at);
        condition->constants[i] = (struct comparand){item->kind == ITEM_STRING, number, item->text};
    }
    return TFRD_OK;
}

int condition_parse(struct condition *condition, const char *text, tfrd_error *error)
{
    *condition = (struct condition){.text = text};
    int code = cut_at_comparison(condition, error);
    return code ? code : parse_constants(condition, error);
}

void condition_deinit(struct condition *condition)
{
    if (condition->parsed)
        expression_deinit(condition->parsed);
    free(condition->parsed);
    free(condition->constants);
    free(condition->expression);
}

static int compare_strings(struct bytes a, struct bytes b)
{
    size_t common = MIN(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_constants(const void *left, const void *right)
{
    const struct comparand *a = left, *b = right;
    if (a->is_string)
        return compare_strings(a->string, b->string);
    return (a->number > b->number) - (a->number < b->number);
}

static long double round_to(tfrd_dtype dtype, long double number)
{
    double wide = (double)number, narrow;
    convert(&narrow, dtype, &wide, TFRD_FLOAT64, 1);
    convert(&wide, TFRD_FLOAT64, &narrow, dtype, 1);
    return wide;
}

int condition_bind(struct condition *condition, tfrd_dtype dtype, tfrd_error *error)
{
    for (size_t i = 0; i < condition->constant_count; i++) {
        struct comparand *constant = &condition->constants[i];
        if (dtype == TFRD_BYTES && !constant->is_string)
            return fail(condition, condition->constant_at,
                        "the expression gives a string, and the constant is a number\n  put it in double quotes",
                        error);
        if (dtype != TFRD_BYTES && constant->is_string)
            return fail(condition, condition->constant_at,
                        "the expression gives a number, and the constant is a string\n  leave out the quotes", error);
        if (!constant->is_string && isnan(constant->number))
            return fail(condition, condition->constant_at,
                        "nothing is equal to nan, or below or above it\n  x >= -inf leaves out the records with nan",
                        error);
        if (dtype_is_float(dtype))
            constant->number = round_to(dtype, constant->number);
    }
    qsort(condition->constants, condition->constant_count, sizeof *condition->constants, compare_constants);
    return TFRD_OK;
}

static inline bool holds_for(const struct condition *condition, const struct comparand *value)
{
    enum comparison comparison = condition->comparison;
    if (comparison == COMPARE_IN || comparison == COMPARE_NOT_IN) {
        bool is_in = bsearch(value, condition->constants, condition->constant_count, sizeof *value, compare_constants);
        return is_in == (comparison == COMPARE_IN);
    }
    static const bool outcomes[][3] = {
        [COMPARE_EQUAL] = {false, true, false},   [COMPARE_UNEQUAL] = {true, false, true},
        [COMPARE_LESS] = {true, false, false},    [COMPARE_AT_MOST] = {true, true, false},
        [COMPARE_GREATER] = {false, false, true}, [COMPARE_AT_LEAST] = {false, true, true}};
    int order = compare_constants(value, condition->constants);
    return outcomes[comparison][1 + (order > 0) - (order < 0)];
}

bool condition_holds_for_string(const struct condition *condition, struct bytes string)
{
    return holds_for(condition, &(struct comparand){.is_string = true, .string = string});
}

static inline bool holds_for_number(const struct condition *condition, long double number)
{
    if (unlikely(isnan(number)))
        return condition->comparison == COMPARE_UNEQUAL || condition->comparison == COMPARE_NOT_IN;
    return holds_for(condition, &(struct comparand){.number = number});
}

void condition_test_numbers(const struct condition *condition, const void *values, tfrd_dtype dtype, size_t count,
                            uint32_t *holds)
{
    union {
        double reals[AT_ONCE];
        int64_t integers[AT_ONCE];
        uint64_t naturals[AT_ONCE];
    } wide;
    tfrd_dtype wide_dtype = dtype == TFRD_UINT64 ? TFRD_UINT64 : TFRD_INT64;
    if (dtype_is_float(dtype))
        wide_dtype = TFRD_FLOAT64;
    for (size_t first = 0; first < count; first += AT_ONCE) {
        size_t part = MIN(count - first, AT_ONCE);
        convert(&wide, wide_dtype, (const uint8_t *)values + first * dtype_size(dtype), dtype, part);
        for (size_t i = 0; wide_dtype == TFRD_FLOAT64 && i < part; i++)
            holds[first + i] = holds_for_number(condition, wide.reals[i]);
        for (size_t i = 0; wide_dtype == TFRD_INT64 && i < part; i++)
            holds[first + i] = holds_for_number(condition, wide.integers[i]);
        for (size_t i = 0; wide_dtype == TFRD_UINT64 && i < part; i++)
            holds[first + i] = holds_for_number(condition, wide.naturals[i]);
    }
}
