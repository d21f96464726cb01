/* The step bitcast, which takes the same bits for another type. An Example can hold a uint64 only as an int64. */
#include "feature/compile/compile.h"

static int run_bitcast(const struct op *op, struct value *value, struct row_context *row)
{
    tfrd_dtype dtype = *(const tfrd_dtype *)op->settings;
    uint64_t count = value_count(value);
    uint8_t *out = row_place(row, op->is_final, count, dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    if (count)
        memcpy(out, value->data, count * dtype_size(dtype));
    value->dtype = dtype;
    value->data = out;
    return TFRD_OK;
}

static int compile_bitcast(struct compiler *compiler)
{
    struct form *form = compiler->form;
    tfrd_dtype to;
    int code = compile_need_numbers(compiler);
    if (!code)
        code = compile_dtype(compiler, 0, &to);
    if (code)
        return code;
    if (to == TFRD_BOOL || dtype_size(to) != dtype_size(form->dtype))
        return compile_fail(compiler,
                            "the bits of %s cannot be taken for %s\n  name a number of the same size, or use cast",
                            dtype_name(form->dtype), dtype_name(to));
    struct op *op = compile_add_op(compiler, run_bitcast, sizeof to);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = OP_FLAT;
    *(tfrd_dtype *)op->settings = to;
    form->dtype = to;
    return TFRD_OK;
}

const struct step_rule bitcast_steps[] = {
    {"bitcast", "bitcast(dtype)", compile_bitcast, 1, {"dtype"}, .effect = STEP_MAPS},
    {0},
};
