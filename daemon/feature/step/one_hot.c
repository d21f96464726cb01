/* one_hot: each integer becomes a row of float32 with a single 1. */
#include <inttypes.h>

#include "feature/step/number.h"

#define MAX_FLAT_CLASSES 4096 /* with more, a chunk's rows of zeros would leave the cache before their 1 is written */

static int run_one_hot(const struct op *op, struct value *value, struct row_context *row)
{
    int64_t classes = *(const int64_t *)op->settings;
    uint64_t count = value_count(value), total;
    if (__builtin_mul_overflow(count, classes, &total))
        total = UINT64_MAX;
    float *out = (float *)row_place(row, op->is_final, total, TFRD_FLOAT32);
    if (!out)
        return TFRD_ERROR_LIMIT;
    memset(out, 0, total * sizeof *out);
    for (uint64_t i = 0; i < count; i++) {
        int64_t label = (int64_t)load64(value->data + i * sizeof label);
        if (label < 0 || label >= classes)
            return row_fail(row, "the label %" PRId64 " is outside 0..%" PRId64, label, classes - 1);
        out[i * (uint64_t)classes + (uint64_t)label] = 1;
    }
    value->dtype = TFRD_FLOAT32;
    value->data = (const uint8_t *)out;
    value_add_axis(value, classes, NULL);
    return TFRD_OK;
}

static int check_labels(struct compiler *compiler, int64_t classes)
{
    struct range ints = compiler->form->facts.ints;
    if (!range_is_known(ints) || (ints.min >= 0 && ints.max < classes))
        return TFRD_OK;
    const char *advice = "give more classes, or shift the labels with add(n)";
    if (ints.min == 1 && ints.max == classes)
        advice = "put add(-1) before it";
    else if (ints.min < 0)
        advice = "shift the labels with add(n), or give each a class with lookup([...])";
    return compile_misfit(compiler, "the labels run from %" PRId64 " to %" PRId64 ", outside 0..%" PRId64 "\n  %s",
                          ints.min, ints.max, classes - 1, advice);
}

static int compile_one_hot(struct compiler *compiler)
{
    struct form *form = compiler->form;
    int64_t classes;
    if (compile_need_numbers(compiler) || compile_integer(compiler, 0, 1, INT32_MAX, &classes))
        return compiler->error->code;
    if (dtype_is_float(form->dtype))
        return compile_fail(compiler, "one_hot needs integers, but gets %s\n  put cast(int64) before it",
                            dtype_name(form->dtype));
    if (check_labels(compiler, classes) || number_add_cast(compiler, TFRD_INT64))
        return compiler->error->code;
    struct op *op = compile_add_op(compiler, run_one_hot, sizeof classes);
    if (!op)
        return TFRD_ERROR_LIMIT;
    op->kind = classes <= MAX_FLAT_CLASSES ? OP_FLAT : OP_GENERAL;
    *(int64_t *)op->settings = classes;
    form->dtype = TFRD_FLOAT32;
    form->has_steps = false;
    form->is_image = false;
    compiler->facts.multiple = 0;
    return compile_add_axis(compiler, axis_of(classes, classes));
}

const struct step_rule one_hot_steps[] = {
    {"one_hot", "one_hot(n)", compile_one_hot, 1, {"n"}, .effect = STEP_MAPS},
    {0},
};
