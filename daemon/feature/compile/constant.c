#include "feature/compile/constant.h"

#include <math.h>

#include "feature/convert.h"

#define SCRATCH_BYTES (256 * MiB)
#define MAX_PADDING_BYTES (64 * MiB)

/* A place to run operations with no record. */
struct probe {
    struct scratch scratch;
    struct row_context row;
    tfrd_error error;
};

/* Takes `count` copies of a constant through the operations that map. The caller deinitialises the scratch. */
static int run_probe(struct probe *probe, const struct compiler *compiler, const struct constant *constant,
                     uint64_t count, struct value *value)
{
    const struct column *column = compiler->column;
    probe->scratch = (struct scratch){0};
    probe->row = (struct row_context){.kernels = kernels_best(),
                                      .limits = compiler->request->limits,
                                      .scratch = &probe->scratch,
                                      .error = &probe->error};
    if (!scratch_prepare(&probe->scratch, SCRATCH_BYTES, SCRATCH_BYTES))
        return error_memory(&probe->error);
    uint8_t *data = row_take(&probe->row, count, element_size(constant->dtype));
    if (!data)
        return TFRD_ERROR_LIMIT;
    elements_fill(data, &constant->element, constant->dtype, count);
    *value = (struct value){.dtype = constant->dtype, .data = data, .axes = 1, .shape = {(int64_t)count}};
    for (size_t i = constant->first_op; i < column->op_count; i++) {
        const struct op *op = &column->ops[i];
        int code = op->effect == STEP_MAPS ? op->run(op, value, &probe->row) : TFRD_OK;
        if (code)
            return code;
    }
    return TFRD_OK;
}

static bool is_finite(const void *element, tfrd_dtype dtype)
{
    double number = 0;
    if (dtype_is_float(dtype))
        convert(&number, TFRD_FLOAT64, element, dtype, 1);
    return isfinite(number);
}

/* Sets the constant's reach to none once it has been warned of. */
static int try_constant(struct compiler *compiler, struct constant *constant)
{
    struct probe probe;
    struct value value;
    int code = run_probe(&probe, compiler, constant, 1, &value);
    bool has_overflowed =
        !code && is_finite(&constant->element, constant->dtype) && !is_finite(value.data, value.dtype);
    scratch_deinit(&probe.scratch);

    struct bytes put = constant->step->text;
    struct bytes name = compiler->step->name;
    if (has_overflowed) {
        compile_warn(compiler, "%.*s turns the value of %.*s into NaN or infinity\n  give another value",
                     (int)name.size, name.data, (int)put.size, put.data);
        constant->reach = REACH_NONE;
    }
    if (code != TFRD_ERROR_DATA)
        return TFRD_OK;

    tfrd_error misfit;
    error_write(&misfit, TFRD_ERROR_USAGE,
                "%.*s puts in a value that %.*s does not take: %.*s\n  give another value, or put %.*s after %.*s",
                (int)put.size, put.data, (int)name.size, name.data, (int)strcspn(probe.error.message, "\n"),
                probe.error.message, (int)constant->step->name.size, constant->step->name.data, (int)name.size,
                name.data);
    if (constant->reach == REACH_ALL || (constant->reach == REACH_SOME && compile_is_strict(compiler)))
        return compile_fail(compiler, "%s", misfit.message);
    compile_warn(compiler, "%s", misfit.message);
    constant->reach = REACH_NONE;
    return TFRD_OK;
}

int constants_follow_step(struct compiler *compiler, enum step_effect effect)
{
    if (effect == STEP_REPLACES)
        compiler->constant_count = 0;
    for (size_t i = 0; i < compiler->constant_count; i++) {
        struct constant *constant = &compiler->constants[i];
        if (effect == STEP_DROPS)
            constant->reach = MIN(constant->reach, REACH_PERHAPS);
        int code = effect == STEP_MAPS && constant->reach != REACH_NONE ? try_constant(compiler, constant) : TFRD_OK;
        if (code)
            return code;
    }
    return TFRD_OK;
}

/* Of the elements in one item of the first axis. */
static uint64_t item_count(const struct form *form)
{
    struct form item = *form;
    item.axis[0] = axis_of(1, 1);
    return (uint64_t)form_count(&item).min;
}

int constants_make_padding(struct compiler *compiler)
{
    struct column *column = compiler->column;
    const struct constant *constant = &compiler->longest_pad;
    if (column->form.dtype == TFRD_BYTES) {
        column->padding.item = constant->element.string;
        return TFRD_OK;
    }
    uint64_t size = item_count(&column->form) * dtype_size(column->form.dtype);
    if (size > MAX_PADDING_BYTES)
        return compile_fail(compiler, "pad(longest) would pad with items of more than 64 MiB\n  use ragged");
    uint8_t *item = compile_allocate(compiler, size);
    if (!item)
        return TFRD_ERROR_LIMIT;
    column->padding.item = (struct bytes){item, size};

    struct probe probe;
    struct value value;
    int code =
        run_probe(&probe, compiler, constant, item_count(column_form_before(column, constant->first_op)), &value);
    if (!code)
        memcpy(item, value.data, size);
    scratch_deinit(&probe.scratch);
    /* If no record is ever padded, only filler rows are, and those are zeros. */
    if (code == TFRD_ERROR_DATA && constant->reach == REACH_NONE)
        return TFRD_OK;
    if (code == TFRD_ERROR_DATA)
        return compile_fail(compiler, "the value of pad(longest) does not fit the steps after it: %.*s\n  give another",
                            (int)strcspn(probe.error.message, "\n"), probe.error.message);
    if (code)
        *compiler->error = probe.error;
    return code;
}
