/* The step `pack`. On one record it only gives the piece that a row takes; pack/plan.h joins the pieces. */
#include <inttypes.h>

#include "feature/run/piece.h"
#include "feature/step/list.h"

#define MAX_ROW_LENGTH (1 << 28)

/* The settings are the size of one item of the first axis. */
static int run_cut(const struct op *op, struct value *value, struct row_context *row)
{
    const struct fill_cut *cut = row->cut;
    if (!cut)
        return TFRD_OK;
    if (value->shape[0] != cut->length)
        return row_fail(row, "the record has %" PRId64 " values, and had %" PRIu32 " when its rows were planned",
                        value->shape[0], cut->length);
    value->data += cut->start * *(const uint64_t *)op->settings;
    value->shape[0] = cut->count;
    return TFRD_OK;
}

/* A draw decides a length only by picking among items that differ in size, which a later step then joins. */
static bool may_draw_its_length(const struct column *column)
{
    bool has_unlike_items = false;
    for (size_t i = 0; i < column->op_count; i++) {
        const struct form *form = &column->ops[i].input;
        has_unlike_items |= form_has_splits(form) || (form->dtype == TFRD_BYTES && form->axes > 0);
    }
    return column->draws && has_unlike_items && !column->form.is_image && !range_is_fixed(column->form.axis[0].size);
}

static int check_form(struct compiler *compiler, uint64_t *item_bytes)
{
    const struct form *form = compiler->form;
    *item_bytes = dtype_size(form->dtype);
    for (unsigned a = 1; a < form->axes; a++) {
        if (!range_is_fixed(form->axis[a].size) || form->axis[a].has_splits)
            return compile_fail(compiler,
                                "pack joins along the first axis, and the size of axis %u varies\n"
                                "  put reshape(-1) before it, or make the items alike",
                                a);
        *item_bytes *= (uint64_t)form->axis[a].size.min;
    }
    if (may_draw_its_length(compiler->column))
        return compile_fail(compiler,
                            "the length may depend on a random step, and rows are planned once for all epochs\n"
                            "  join the values before that step, or leave it out");
    return TFRD_OK;
}

static int compile_pack(struct compiler *compiler)
{
    struct column *column = compiler->column;
    const struct expression *expression = compiler->expression;
    if (compiler->step != &expression->steps[expression->step_count - 1])
        return compile_fail(compiler, "pack must be the last step\n  put the others before it");
    int64_t length = 0;
    uint64_t item_bytes;
    int code = compile_integer(compiler, 0, 1, MAX_ROW_LENGTH, &length);
    if (!code)
        code = compile_need_numbers(compiler);
    if (!code)
        code = compile_element(compiler, 1, &column->pack_padding);
    if (!code)
        code = list_see_as_list(compiler, 1);
    if (!code)
        code = check_form(compiler, &item_bytes);
    if (code)
        return code;
    piece_plan(column);
    struct op *op = compile_add_op(compiler, run_cut, sizeof item_bytes);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(uint64_t *)op->settings = item_bytes;
    column->pack_length = (uint32_t)length;
    struct form *form = compiler->form;
    form->allows_ragged = true;
    form->axis[0].size.min = 0;
    for (unsigned a = 0; a < form->axes; a++)
        form->axis[a].is_ragged = a == 0;
    return TFRD_OK;
}

const struct step_rule pack_steps[] = {
    {"pack", "pack(n, v=0)", compile_pack, 1, {"n", "v"}, .effect = STEP_DROPS},
    {0},
};
