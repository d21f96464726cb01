/* reshape: the same elements under other axes. A size is a number, -1 for what is left, or a key of the same record. */
#include <inttypes.h>
#include <stdio.h>

#include "feature/compile/source.h"
#include "feature/run/stored.h"

#define MAX_VALUES (UINT64_C(1) << 40)

struct size {
    enum { SIZE_NUMBER, SIZE_FREE, SIZE_KEY } kind;
    int64_t number;
    size_t key;         /* in the column */
    struct range range; /* of the number or the key */
};

struct reshaping {
    unsigned axes;
    struct size sizes[TFRD_MAX_AXES];
    bool has_free, has_keys;
    uint64_t known; /* the product of the numbers */
};

static int read_size(size_t number, int64_t *size, struct row_context *row)
{
    const struct column_key *key = &row->column->keys[number];
    const char *name = (const char *)row->locator->keys[key->place].name;
    struct value stored;
    int code = stored_read(key, false, &stored, row);
    if (code)
        return code;
    if (stored.is_absent)
        return row_fail(row, "the record has no \"%.200s\"", name);
    *size = (int64_t)load64(stored.data);
    if (*size < 0 || *size > INT32_MAX)
        return row_fail(row, "\"%.200s\" is %" PRId64 ", which is no size", name, *size);
    return TFRD_OK;
}

static int refuse_shape(const int64_t *shape, unsigned axes, uint64_t count, struct row_context *row)
{
    (void)row_fail(row, "the record has %" PRIu64 " values, which do not fit the shape ", count);
    for (unsigned a = 0; a < axes; a++)
        error_append(row->error, "%s%" PRId64, a ? " x " : "", shape[a]);
    return TFRD_ERROR_DATA;
}

static int run_reshape(const struct op *op, struct value *value, struct row_context *row)
{
    const struct reshaping *reshaping = op->settings;
    uint64_t count = value_count(value);
    uint64_t product = reshaping->known; /* of the sizes that are not 0 */
    bool is_empty = false;
    int64_t shape[TFRD_MAX_AXES];
    for (unsigned a = 0; a < reshaping->axes; a++) {
        shape[a] = reshaping->sizes[a].number;
        if (reshaping->sizes[a].kind != SIZE_KEY)
            continue;
        int code = read_size(reshaping->sizes[a].key, &shape[a], row);
        if (code)
            return code;
        is_empty |= shape[a] == 0;
        if (__builtin_mul_overflow(product, (uint64_t)MAX(shape[a], 1), &product))
            product = UINT64_MAX;
    }
    /* The lists of an empty array still take room, and its values put no bound on their number. */
    bool fits = reshaping->has_free ? count % product == 0 : count == product;
    if (is_empty)
        fits = count == 0 && !reshaping->has_free;
    if (!fits || (count == 0 && reshaping->has_keys && product > row->limits->record_bytes / sizeof(int64_t)))
        return refuse_shape(shape, reshaping->axes, count, row);
    value->axes = 0;
    for (unsigned a = 0; a < reshaping->axes; a++)
        value_add_axis(value, shape[a] < 0 ? (int64_t)(count / product) : shape[a], NULL);
    return TFRD_OK;
}

/* Names the types of which the stored bytes would make `wanted` values. */
static void advise(const struct form *form, uint64_t wanted, bool has_free, char *advice, size_t size)
{
    static const char *const types[9] = {[1] = "raw(uint8) or raw(int8)",
                                         [2] = "raw(uint16), raw(int16) or raw(float16)",
                                         [4] = "raw(float32) or raw(int32)",
                                         [8] = "raw(float64) or raw(int64)"};
    uint64_t each = form->facts.raw_size % wanted == 0 ? form->facts.raw_size / wanted : 0;
    const struct schema_content *content = form->dtype == TFRD_BYTES ? NULL : form->facts.content;
    if (form->dtype == TFRD_BYTES && form->axes == 0)
        snprintf(advice, size, "the record holds one string: put raw(dtype), tensor or image before it");
    else if (content && content->images.count)
        snprintf(advice, size, "the strings are JPEG or PNG files: use image in place of raw");
    else if (content && content->tensors)
        snprintf(advice, size, "the strings are serialised tensors: use tensor in place of raw");
    else if (!has_free && each < ARRAY_SIZE(types) && types[each])
        snprintf(advice, size,
                 "every record holds %" PRIu64 " bytes, which is %" PRIu64 " values of %" PRIu64 " bytes: try %s",
                 form->facts.raw_size, wanted, each, types[each]);
    else if (has_free)
        snprintf(advice, size, "change the other sizes, or put truncate(n) or pad(n) before it");
    else if (range_is_fixed(form_count(form)))
        snprintf(advice, size, "change the shape; one of its sizes may be -1");
    else
        snprintf(advice, size, "put pad(n) before it, or give one size as -1 and add ragged");
}

/* The least and the greatest product of the sizes other than -1. */
static struct range product_of(const struct reshaping *reshaping)
{
    struct form sizes = {0};
    for (unsigned a = 0; a < reshaping->axes; a++) {
        if (reshaping->sizes[a].kind != SIZE_FREE)
            sizes.axis[sizes.axes++].size = reshaping->sizes[a].range;
    }
    return form_count(&sizes);
}

static bool may_fit(const struct compiler *compiler, const struct reshaping *reshaping, struct range product)
{
    const struct form *form = compiler->form;
    struct range count = form_count(form);
    bool must_all_fit = compile_is_strict(compiler) && form_count_is_exact(form) && !reshaping->has_keys;
    if (!reshaping->has_free && must_all_fit)
        return count.min == product.min && count.max == product.min;
    if (!reshaping->has_free)
        return count.min <= product.max && product.min <= count.max;
    if (!range_is_fixed(product) || product.min == 0)
        return true;
    if (!must_all_fit)
        return count.max / product.min * product.min >= count.min;
    return count.min % product.min == 0 && count.max % product.min == 0 &&
           form->facts.multiple % (uint64_t)product.min == 0;
}

static void describe_range(char *text, size_t size, struct range range)
{
    snprintf(text, size, range_is_fixed(range) ? "%" PRId64 : "%" PRId64 " to %" PRId64, range.min, range.max);
}

static int check_count(struct compiler *compiler, const struct reshaping *reshaping)
{
    struct range product = product_of(reshaping);
    if (may_fit(compiler, reshaping, product))
        return TFRD_OK;
    char advice[200] = "check the keys' values with `tfrd inspect`, and the type that raw is given";
    char needed[64], found[64];
    if (range_is_fixed(product) && product.min > 0)
        advise(compiler->form, (uint64_t)product.min, reshaping->has_free, advice, sizeof advice);
    describe_range(needed, sizeof needed, product);
    describe_range(found, sizeof found, form_count(compiler->form));
    const struct step *step = compiler->step;
    struct bytes before = step == compiler->expression->steps ? compiler->expression->key : step[-1].text;
    return compile_fail(compiler, "%.*s needs %s%s values, but %.*s gives %s\n  %s", (int)step->text.size,
                        step->text.data, reshaping->has_free ? "a multiple of " : "", needed,
                        (int)MIN(before.size, 256), before.data, found, advice);
}

static int read_key_size(struct compiler *compiler, struct bytes name, struct size *size)
{
    size->kind = SIZE_KEY;
    int code = compile_integer_key(compiler, name, &size->key, &size->range);
    if (code)
        return code;
    struct range range = size->range;
    bool do_all_fit = range.min >= 0 && range.max <= INT32_MAX;
    bool does_none_fit = range.max < 0 || range.min > INT32_MAX;
    if (does_none_fit || (!do_all_fit && compile_is_strict(compiler) && !compiler->form->is_optional))
        return compile_fail(compiler,
                            "\"%.*s\" runs from %" PRId64 " to %" PRId64 ", but a size is from 0 to %d\n"
                            "  name another key, or let on_error=\"skip\" turn such records into filler rows",
                            (int)MIN(name.size, 256), name.data, range.min, range.max, INT32_MAX);
    size->range = (struct range){MAX(range.min, 0), MIN(range.max, INT32_MAX)};
    return TFRD_OK;
}

static int add_size(struct compiler *compiler, struct reshaping *reshaping)
{
    unsigned a = reshaping->axes++;
    const struct argument *argument = compiler->arguments[a];
    struct size *size = &reshaping->sizes[a];
    if (argument->kind == ARGUMENT_WORD || argument->kind == ARGUMENT_STRING) {
        reshaping->has_keys = true;
        return read_key_size(compiler, argument->text, size);
    }
    int code = compile_integer(compiler, a, -1, INT32_MAX, &size->number);
    if (code)
        return code;
    if (size->number == 0 || (size->number < 0 && reshaping->has_free))
        return compile_fail(compiler, "the sizes must be positive, but for one that may be -1");
    if (size->number < 0) {
        size->kind = SIZE_FREE;
        reshaping->has_free = true;
        return TFRD_OK;
    }
    size->range = (struct range){size->number, size->number};
    if (__builtin_mul_overflow(reshaping->known, size->number, &reshaping->known) || reshaping->known >= MAX_VALUES)
        return compile_fail(compiler, "the result is too large: more than 2^40 values a record");
    return TFRD_OK;
}

static struct form_axis free_axis(const struct form *form, const struct reshaping *reshaping)
{
    struct range count = form_count(form), product = product_of(reshaping);
    struct form_axis axis = axis_of(count.min / MAX(product.max, 1), count.max / MAX(product.min, 1));
    axis.is_loose = !form_count_is_exact(form) || !range_is_fixed(product);
    return axis;
}

static int compile_reshape(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct reshaping reshaping = {.known = 1};
    int code = TFRD_OK;
    if (!compiler->arguments[0] && form_count(form).max != 1)
        return compile_fail(compiler, "reshape() makes one value of a list of one\n  for more, write reshape(d, ...)");
    while (!code && reshaping.axes < STEP_MAX_PARAMETERS && compiler->arguments[reshaping.axes])
        code = add_size(compiler, &reshaping);
    if (!code)
        code = check_count(compiler, &reshaping);
    if (code)
        return code;
    struct op *op = compile_add_op(compiler, run_reshape, sizeof reshaping);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_VIEW;
    *(struct reshaping *)op->settings = reshaping;

    form->axes = reshaping.axes;
    for (unsigned a = 0; a < form->axes; a++) {
        const struct size *size = &reshaping.sizes[a];
        form->axis[a] = size->kind == SIZE_FREE ? free_axis(&op->input, &reshaping) : (struct form_axis){size->range};
    }
    form->axis[0].is_ragged = op->input.axes && op->input.axis[0].is_ragged;
    form_forget_axes(form);
    return TFRD_OK;
}

const struct step_rule reshape_steps[] = {
    {"reshape", "reshape(d, ...)", compile_reshape, 0, {"", "", "", "", "", "", "", ""}, .effect = STEP_KEEPS},
    {0},
};
