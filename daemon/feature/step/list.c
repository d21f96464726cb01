/* The steps that work along a value's first axis: default, ragged, truncate, length and pad. */
#include <inttypes.h>

#include "feature/compile/compile.h"

struct filling {
    int64_t size;
    union element element;
};

static int run_as_list(const struct op *op, struct value *value, struct row_context *row)
{
    (void)row;
    const struct form *result = op->settings;
    if (value->is_absent)
        value_make_empty(value, result);
    else if (value->axes < result->axes)
        value_add_axis(value, 1, NULL);
    return TFRD_OK;
}

/* Makes a single value a list of one, and an absent one an empty list, so that there are `axes` axes at least. */
static int see_as_list(struct compiler *compiler, unsigned axes)
{
    struct form *form = compiler->form;
    if (form->axes >= axes && !form->is_optional)
        return TFRD_OK;
    struct op *op = compile_add_op(compiler, run_as_list, sizeof *form);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->sees_absent = op->is_view = true;
    if (form->axes < axes)
        form->axis[form->axes++] = axis_of(1, 1);
    if (form->is_optional)
        form->axis[0].size.min = 0;
    form->is_optional = false;
    *(struct form *)op->settings = *form;
    return TFRD_OK;
}

static int run_default(const struct op *op, struct value *value, struct row_context *row)
{
    if (!value->is_absent && value_count(value))
        return TFRD_OK;
    *value = (struct value){.dtype = op->input.dtype};
    for (unsigned a = 0; a < op->input.axes; a++)
        value_add_axis(value, MAX(op->input.axis[a].size.min, 1), NULL);
    uint8_t *data = row_place(row, op->is_final, value_count(value), value->dtype);
    if (!data)
        return TFRD_ERROR_LIMIT;
    elements_fill(data, op->settings, value->dtype, value_count(value));
    value->data = data;
    return TFRD_OK;
}

static int compile_default(struct compiler *compiler)
{
    struct form *form = compiler->form;
    if (compiler->step == compiler->expression->steps && compiler->key)
        return compile_stored_default(compiler);
    if (form_has_splits(form))
        return compile_fail(compiler, "default cannot fill lists of lists here\n  put it right after the key");
    struct op *op = compile_add_op(compiler, run_default, sizeof(union element));
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->sees_absent = true;
    form->is_optional = false;
    form->content = NULL;
    form->multiple = 0;
    for (unsigned a = 0; a < form->axes; a++)
        form->axis[a].size = (struct range){MAX(form->axis[a].size.min, 1), MAX(form->axis[a].size.max, 1)};
    return compile_element(compiler, 0, op->settings);
}

static int compile_ragged(struct compiler *compiler)
{
    struct form *form = compiler->form;
    unsigned levels = form->has_steps ? 2 : 1;
    int code = see_as_list(compiler, levels);
    for (unsigned a = 0; a < levels; a++)
        form->axis[a].is_ragged = true;
    form->allows_ragged = true;
    return code;
}

static int run_truncate(const struct op *op, struct value *value, struct row_context *row)
{
    (void)row;
    value->shape[0] = MIN(value->shape[0], *(const int64_t *)op->settings);
    return TFRD_OK;
}

/* What the schema said of the elements no longer holds when some are dropped or added. */
static void forget_elements(struct form *form)
{
    form->content = NULL;
    form->multiple = form->raw_size = 0;
}

static int compile_truncate(struct compiler *compiler)
{
    struct form *form = compiler->form;
    int64_t limit;
    int code = compile_integer(compiler, 0, 0, INT32_MAX, &limit);
    if (code || (code = see_as_list(compiler, 1)))
        return code;
    struct op *op = compile_add_op(compiler, run_truncate, sizeof limit);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(int64_t *)op->settings = limit;
    if (form->axis[0].size.max > limit)
        form->ints = RANGE_UNKNOWN;
    form->multiple = form->raw_size = 0;
    form->axis[0].size = (struct range){MIN(form->axis[0].size.min, limit), MIN(form->axis[0].size.max, limit)};
    return TFRD_OK;
}

static int run_length(const struct op *op, struct value *value, struct row_context *row)
{
    uint8_t *data = row_place(row, op->is_final, 1, TFRD_INT64);
    if (!data)
        return TFRD_ERROR_LIMIT;
    store64(data, (uint64_t)value->shape[0]);
    *value = (struct value){.dtype = TFRD_INT64, .data = data};
    return TFRD_OK;
}

static int compile_length(struct compiler *compiler)
{
    int code = see_as_list(compiler, 1);
    if (code || !compile_add_op(compiler, run_length, 0))
        return TFRD_ERROR_LIMIT;
    *compiler->form = (struct form){.dtype = TFRD_INT64, .ints = RANGE_UNKNOWN};
    return TFRD_OK;
}

/* Adds `added` empty lists after the `items` that axis `a` splits. */
static int pad_splits(struct value *value, unsigned a, uint64_t items, uint64_t added, struct row_context *row)
{
    int64_t *splits = row_take(row, items + added + 1, sizeof *splits);
    if (!splits)
        return TFRD_ERROR_LIMIT;
    memcpy(splits, value->splits[a], (items + 1) * sizeof *splits);
    for (uint64_t i = 1; i <= added; i++)
        splits[items + i] = splits[items];
    value->splits[a] = splits;
    return TFRD_OK;
}

static int run_pad(const struct op *op, struct value *value, struct row_context *row)
{
    const struct filling *filling = op->settings;
    if (value->shape[0] > filling->size)
        return row_fail(row,
                        "the record has %" PRId64 " values, and pad never cuts\n  put truncate(%" PRId64 ") before it",
                        value->shape[0], filling->size);
    uint64_t items = (uint64_t)value->shape[0], added = (uint64_t)filling->size - items;
    value->shape[0] = filling->size;
    for (unsigned a = 1; a < value->axes; a++) {
        if (value->splits[a])
            return pad_splits(value, a, items, added, row);
        items *= (uint64_t)value->shape[a];
        if (__builtin_mul_overflow(added, (uint64_t)value->shape[a], &added) || added > INT64_MAX)
            added = INT64_MAX; /* for which there is no room */
    }
    size_t size = element_size(value->dtype);
    uint8_t *data = row_place(row, op->is_final, items + added, value->dtype);
    if (!data)
        return TFRD_ERROR_LIMIT;
    memcpy(data, value->data, items * size);
    elements_fill(data + items * size, &filling->element, value->dtype, added);
    value->data = data;
    return TFRD_OK;
}

static int compile_pad_longest(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct form *form = compiler->form;
    for (unsigned a = 1; a < form->axes; a++) {
        if (!range_is_fixed(form->axis[a].size) || form->dtype == TFRD_BYTES)
            return compile_fail(compiler,
                                "pad(longest) needs items of one size, but axis %u varies or holds strings\n"
                                "  use ragged, or pad(n) | ragged",
                                a);
    }
    column->pads_to_longest = true;
    column->pad_from = column->op_count;
    column->pad_form = *form;
    forget_elements(form);
    return compile_element(compiler, 1, &column->pad_value);
}

static int compile_pad(struct compiler *compiler)
{
    struct form *form = compiler->form;
    int code = see_as_list(compiler, 1);
    if (code || word_is(compiler->arguments[0]->text, "longest"))
        return code ? code : compile_pad_longest(compiler);

    struct filling filling;
    if ((code = compile_integer(compiler, 0, 0, INT32_MAX, &filling.size)) ||
        (code = compile_element(compiler, 1, &filling.element)))
        return code;
    struct range size = form->axis[0].size;
    if ((compiler->request->skip ? size.min : size.max) > filling.size)
        return compile_fail(compiler,
                            "pad(%" PRId64 ") never cuts, but the longest record has %" PRId64 " values\n"
                            "  write pad(%" PRId64 "), or put truncate(%" PRId64 ") before it",
                            filling.size, size.max, size.max, filling.size);
    struct op *op = compile_add_op(compiler, run_pad, sizeof filling);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(struct filling *)op->settings = filling;
    forget_elements(form);
    form->axis[0] = axis_of(filling.size, filling.size);
    for (unsigned a = 1; a < form->axes; a++) {
        if (form->axis[a].has_splits)
            form->axis[a].size.min = 0;
    }
    return TFRD_OK;
}

const struct step_rule list_steps[] = {
    {"default", "default(v)", compile_default, 1, {"v"}},
    {"ragged", "ragged", compile_ragged},
    {"truncate", "truncate(n)", compile_truncate, 1, {"n"}, .follows_pad_longest = true},
    {"length", "length", compile_length},
    {"pad", "pad(n, v=0) or pad(longest, v=0)", compile_pad, 1, {"n", "v"}},
    {0},
};
