/* The steps that add items to the first axis: pad, append and prepend. An item is filled with one constant; in a list
 * of lists of unlike lengths it is an empty list. */
#include <inttypes.h>

#include "feature/step/list.h"

enum { PAD_SIZE, PAD_VALUE, PAD_MULTIPLE, PAD_SIDE };

struct addition {
    int64_t size; /* for pad: of the result */
    bool is_left;
    union element element;
};

/* Adds `added` empty lists beside the `items` that axis `a` splits. */
static int add_empty_lists(struct value *value, unsigned a, uint64_t items, uint64_t added, bool is_left,
                           struct row_context *row)
{
    int64_t *splits = row_take(row, items + added + 1, sizeof *splits);
    if (!splits)
        return TFRD_ERROR_LIMIT;
    const int64_t *old = value->splits[a];
    memcpy(is_left ? splits + added : splits, old, (items + 1) * sizeof *splits);
    for (uint64_t i = 0; i < added; i++) {
        if (is_left)
            splits[i] = 0;
        else
            splits[items + 1 + i] = old[items];
    }
    value->splits[a] = splits;
    return TFRD_OK;
}

static int add_items(const struct op *op, uint64_t added, struct value *value, struct row_context *row)
{
    const struct addition *addition = op->settings;
    uint64_t items = (uint64_t)value->shape[0];
    value->shape[0] += (int64_t)added;
    for (unsigned a = 1; a < value->axes; a++) {
        if (value->splits[a])
            return add_empty_lists(value, a, items, added, addition->is_left, row);
        items *= (uint64_t)value->shape[a];
        if (__builtin_mul_overflow(added, (uint64_t)value->shape[a], &added) || added > INT64_MAX)
            added = INT64_MAX; /* for which there is no room */
    }
    size_t size = element_size(value->dtype);
    uint8_t *data = row_place(row, op->is_final, items + added, value->dtype);
    if (!data)
        return TFRD_ERROR_LIMIT;
    memcpy(addition->is_left ? data + added * size : data, value->data, items * size);
    elements_fill(addition->is_left ? data : data + items * size, &addition->element, value->dtype, added);
    value->data = data;
    return TFRD_OK;
}

static int run_pad(const struct op *op, struct value *value, struct row_context *row)
{
    int64_t size = ((const struct addition *)op->settings)->size;
    if (value->shape[0] > size)
        return row_fail(row,
                        "the record has %" PRId64 " values, and pad never cuts\n  put truncate(%" PRId64 ") before it",
                        value->shape[0], size);
    return add_items(op, (uint64_t)(size - value->shape[0]), value, row);
}

static int run_add_one(const struct op *op, struct value *value, struct row_context *row)
{
    return add_items(op, 1, value, row);
}

/* Which records are shorter than `size`. */
static enum reach reach_below(const struct form_axis *axis, int64_t size)
{
    if (axis->size.min >= size)
        return REACH_NONE;
    if (axis->size.max < size)
        return REACH_ALL;
    return form_axis_is_exact(axis) ? REACH_SOME : REACH_PERHAPS;
}

static int compile_pad_longest(struct compiler *compiler, const struct addition *addition)
{
    struct column *column = compiler->column;
    const struct form *form = compiler->form;
    for (unsigned a = 1; a < form->axes; a++) {
        if (!range_is_fixed(form->axis[a].size) || form->dtype == TFRD_BYTES)
            return compile_fail(compiler,
                                "pad(longest) needs items of one size, but axis %u varies or holds strings\n"
                                "  use ragged, or pad(n) | ragged",
                                a);
    }
    int64_t multiple = 1;
    int code = compile_integer(compiler, PAD_MULTIPLE, 1, 1 << 24, &multiple);
    if (code)
        return code;
    column->padding = (struct column_padding){
        .is_wanted = true, .is_left = addition->is_left, .multiple = (uint64_t)multiple, .most = UINT64_MAX};

    struct range size = form->axis[0].size;
    bool is_never_used =
        range_is_fixed(size) ? size.min % multiple == 0 : compiler->request->batch_size == 1 && multiple == 1;
    enum reach reach = is_never_used ? REACH_NONE : REACH_ALL;
    compiler->fusable_from = column->op_count;
    compiler->longest_pad = (struct constant){addition->element, form->dtype, reach, column->op_count, compiler->step};
    return compile_add_constant(compiler, &addition->element, reach);
}

static int check_pad_size(struct compiler *compiler, int64_t size)
{
    const struct form_axis *axis = &compiler->form->axis[0];
    if (compile_has(compiler, PAD_MULTIPLE))
        return compile_fail(compiler,
                            "pad(%" PRId64 ") has one size, and takes no multiple\n"
                            "  leave it out, or write pad(longest, multiple=m)",
                            size);
    bool is_longest_read = compile_is_strict(compiler) && form_axis_is_exact(axis);
    if ((is_longest_read ? axis->size.max : axis->size.min) <= size)
        return TFRD_OK;
    if (!form_axis_is_exact(axis))
        return compile_fail(compiler,
                            "pad(%" PRId64 ") never cuts, but every record has %" PRId64 " values or more\n"
                            "  put truncate(%" PRId64 ") before it",
                            size, axis->size.min, size);
    return compile_fail(compiler,
                        "pad(%" PRId64 ") never cuts, but the longest record has %" PRId64 " values\n"
                        "  write pad(%" PRId64 "), or put truncate(%" PRId64 ") before it",
                        size, axis->size.max, axis->size.max, size);
}

static int compile_pad_to_size(struct compiler *compiler, struct addition addition)
{
    struct form *form = compiler->form;
    int code = compile_integer(compiler, PAD_SIZE, 0, INT32_MAX, &addition.size);
    if (!code)
        code = check_pad_size(compiler, addition.size);
    if (code)
        return code;
    struct op *op = compile_add_op(compiler, run_pad, sizeof addition);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(struct addition *)op->settings = addition;

    enum reach reach = reach_below(&form->axis[0], addition.size);
    form->axis[0] = axis_of(addition.size, addition.size);
    for (unsigned a = 1; reach != REACH_NONE && a < form->axes; a++) {
        if (form->axis[a].has_splits)
            form->axis[a].size.min = 0;
    }
    return compile_add_constant(compiler, &addition.element, form_has_splits(form) ? REACH_NONE : reach);
}

static int compile_pad(struct compiler *compiler)
{
    const struct argument *side = compiler->arguments[PAD_SIDE];
    struct addition addition = {.is_left = side && bytes_are(side->text, "left")};
    if (side && !addition.is_left && !bytes_are(side->text, "right"))
        return compile_fail(compiler, "a list has a left and a right side\n  write side=left or side=right");
    int code = list_see_as_list(compiler, 1);
    if (!code)
        code = compile_element(compiler, PAD_VALUE, &addition.element);
    if (code)
        return code;
    if (bytes_are(compiler->arguments[PAD_SIZE]->text, "longest"))
        return compile_pad_longest(compiler, &addition);
    return compile_pad_to_size(compiler, addition);
}

static int compile_add_one(struct compiler *compiler, bool is_left)
{
    struct form *form = compiler->form;
    struct addition addition = {.is_left = is_left};
    int code = list_see_as_list(compiler, 1);
    if (!code)
        code = compile_element(compiler, 0, &addition.element);
    if (code)
        return code;
    if (form_has_splits(form))
        return compile_fail(compiler, "the items are lists of unlike lengths, so a new one has no length\n"
                                      "  put reshape(-1) before it, to make them one list");
    struct op *op = compile_add_op(compiler, run_add_one, sizeof addition);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = is_left ? OP_PREPEND : OP_APPEND;
    *(struct addition *)op->settings = addition;
    struct range *size = &form->axis[0].size;
    size->min += 1;
    size->max += size->max < INT64_MAX;
    return compile_add_constant(compiler, &addition.element, REACH_ALL);
}

static int compile_append(struct compiler *compiler)
{
    return compile_add_one(compiler, false);
}

static int compile_prepend(struct compiler *compiler)
{
    return compile_add_one(compiler, true);
}

const struct step_rule pad_steps[] = {
    {"pad",
     "pad(n, v=0, side=right) or pad(longest, v=0, multiple=1, side=right)",
     compile_pad,
     1,
     {[PAD_SIZE] = "n", [PAD_VALUE] = "v", [PAD_MULTIPLE] = "multiple", [PAD_SIDE] = "side"},
     .effect = STEP_ADDS},
    {"append", "append(v)", compile_append, 1, {"v"}, .effect = STEP_ADDS},
    {"prepend", "prepend(v)", compile_prepend, 1, {"v"}, .effect = STEP_ADDS},
    {0},
};
