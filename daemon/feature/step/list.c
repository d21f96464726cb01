/* The steps that make a value a list, or fill it in: default, ragged and length. */
#include "feature/step/list.h"

#include "feature/compile/source.h"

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

int list_see_as_list(struct compiler *compiler, unsigned axes)
{
    struct form *form = compiler->form;
    if (form->axes >= axes && !form->is_optional)
        return TFRD_OK;
    struct op *op = compile_add_op(compiler, run_as_list, sizeof *form);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_AS_LIST;
    op->sees_absent = true;
    if (form->axes < axes)
        form->axis[form->axes++] = axis_of(1, 1);
    if (form->is_optional)
        form->axis[0].size.min = 0;
    form->is_optional = false;
    *(struct form *)op->settings = *form;
    return TFRD_OK;
}

void list_warn_of_string(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    struct bytes name = compiler->step->name;
    if (form->dtype == TFRD_BYTES && form->axes == 0 && !form->is_optional)
        compile_warn(compiler,
                     "%.*s works on a list, and every record has just one string\n"
                     "  for the string's bytes, put raw(uint8) before it",
                     (int)name.size, name.data);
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

static enum reach reach_of_default(const struct form *form)
{
    if (form->is_optional)
        return REACH_SOME;
    if (form_count(form).min > 0)
        return REACH_NONE;
    return form_count_is_exact(form) ? REACH_SOME : REACH_PERHAPS;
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
    enum reach reach = reach_of_default(form);
    form->is_optional = false;
    for (unsigned a = 0; a < form->axes; a++) {
        struct form_axis *axis = &form->axis[a];
        axis->size = (struct range){MAX(axis->size.min, 1), MAX(axis->size.max, 1)};
    }
    int code = compile_element(compiler, 0, op->settings);
    return code ? code : compile_add_constant(compiler, op->settings, reach);
}

static int compile_ragged(struct compiler *compiler)
{
    struct form *form = compiler->form;
    unsigned levels = form->has_steps ? 2 : 1;
    int code = list_see_as_list(compiler, levels);
    for (unsigned a = 0; a < levels; a++)
        form->axis[a].is_ragged = true;
    form->allows_ragged = true;
    return code;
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
    struct form *form = compiler->form;
    list_warn_of_string(compiler);
    if (list_see_as_list(compiler, 1) || !compile_add_op(compiler, run_length, 0))
        return TFRD_ERROR_LIMIT;
    compiler->facts.ints = form->axis[0].size;
    compiler->facts.certainty = form_axis_is_exact(&form->axis[0]) ? FACTS_EXACT : FACTS_LOOSE;
    *form = (struct form){.dtype = TFRD_INT64};
    return TFRD_OK;
}

const struct step_rule list_steps[] = {
    {"default", "default(v)", compile_default, 1, {"v"}, .effect = STEP_ADDS},
    {"ragged", "ragged", compile_ragged, .effect = STEP_KEEPS},
    {"length", "length", compile_length, .effect = STEP_REPLACES},
    {0},
};
