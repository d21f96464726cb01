/* The steps that reorder a value's axes: transpose and chw. */
#include "feature/compile/compile.h"
#include "feature/image/planes.h"

struct transposing {
    unsigned from[TFRD_MAX_AXES];
};

static inline void gather_of_size(uint8_t *out, const uint8_t *in, int64_t count, int64_t stride, int64_t size)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(out + i * size, in + i * stride, (size_t)size);
}

/* With a constant size, each copy is one move. */
static void gather(uint8_t *out, const uint8_t *in, int64_t count, int64_t stride, int64_t size)
{
    if (size == 1)
        gather_of_size(out, in, count, stride, 1);
    else if (size == 2)
        gather_of_size(out, in, count, stride, 2);
    else if (size == 4)
        gather_of_size(out, in, count, stride, 4);
    else
        gather_of_size(out, in, count, stride, size);
}

/* Writes the result in order, a row of its last axis at a time. `strides` are in bytes of the input. */
static void transpose(uint8_t *out, const uint8_t *in, const struct value *result, const int64_t *strides)
{
    int last = (int)result->axes - 1;
    int64_t at[TFRD_MAX_AXES] = {0}, size = (int64_t)element_size(result->dtype);
    for (int a = 0; a >= 0; out += result->shape[last] * size) {
        gather(out, in, result->shape[last], strides[last], size);
        for (a = last - 1; a >= 0 && at[a] + 1 == result->shape[a]; a--) {
            in -= at[a] * strides[a];
            at[a] = 0;
        }
        if (a >= 0) {
            at[a]++;
            in += strides[a];
        }
    }
}

static int run_transpose(const struct op *op, struct value *value, struct row_context *row)
{
    const unsigned *from = ((const struct transposing *)op->settings)->from;
    struct value before = *value;
    uint64_t count = value_count(value), size = element_size(value->dtype);
    uint8_t *out = row_place(row, op->is_final, count, value->dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    value->data = out;
    int64_t strides[TFRD_MAX_AXES] = {0};
    for (unsigned a = 0; a < value->axes; a++) {
        value->shape[a] = before.shape[from[a]];
        strides[a] = (int64_t)size;
        for (unsigned after = from[a] + 1; after < value->axes; after++)
            strides[a] *= before.shape[after];
    }
    if (value->axes == 3 && from[0] == 2 && from[1] == 0 && value->shape[0] == 3 && size == sizeof(float))
        row->kernels->split3((float *)out, (const loose_float *)before.data, count / 3);
    else if (count)
        transpose(out, before.data, value, strides);
    return TFRD_OK;
}

/* The order of chw, for a value of at least three axes. */
static struct transposing channels_first(unsigned axes)
{
    unsigned height = axes - 3;
    struct transposing transposing;
    for (unsigned a = 0; a < TFRD_MAX_AXES; a++)
        transposing.from[a] = a <= height ? a : a - 1;
    transposing.from[height] = height + 2;
    return transposing;
}

static bool puts_channels_first(const struct transposing *transposing, unsigned axes)
{
    if (axes < 3)
        return false;
    struct transposing wanted = channels_first(axes);
    return memcmp(transposing->from, wanted.from, axes * sizeof *wanted.from) == 0;
}

static int add_transpose(struct compiler *compiler, struct transposing transposing)
{
    struct form *form = compiler->form;
    struct form before = *form;
    if (form_has_splits(form))
        return compile_fail(compiler, "lists of unlike lengths cannot be transposed\n  leave the step out");
    if (!puts_channels_first(&transposing, form->axes) || !planes_fuse(compiler)) {
        struct op *op = compile_add_op(compiler, run_transpose, sizeof transposing);
        if (!op)
            return TFRD_ERROR_LIMIT;
        *(struct transposing *)op->settings = transposing;
        compiler->column->cost_ns += (uint64_t)MIN(form_count(form).min, INT32_MAX) / 2;
    }
    for (unsigned a = 0; a < form->axes; a++)
        form->axis[a] = before.axis[transposing.from[a]];
    form_forget_axes(form);
    form->is_planar = before.is_image;
    return TFRD_OK;
}

static int compile_transpose(struct compiler *compiler)
{
    unsigned axes = compiler->form->axes, seen = 0;
    struct transposing transposing = {{0}};
    for (unsigned a = 0; a < STEP_MAX_PARAMETERS && compiler->arguments[a]; a++) {
        int64_t from = 0;
        int code = compile_integer(compiler, a, 0, TFRD_MAX_AXES - 1, &from);
        if (code)
            return code;
        transposing.from[a] = (unsigned)from;
        seen |= 1u << from;
    }
    if (compiler->step->argument_count != axes || seen != (1u << axes) - 1)
        return compile_fail(compiler,
                            "a record's value has %u axes here, and transpose must name each once, from 0\n"
                            "  the batch's own axis does not count",
                            axes);
    return add_transpose(compiler, transposing);
}

static int compile_chw(struct compiler *compiler)
{
    struct form *form = compiler->form;
    if (form->axes < 3 || form->is_planar)
        return compile_fail(compiler,
                            "chw needs [height, width, channels], but gets %s\n"
                            "  put image or reshape(h, w, c) before it",
                            form->is_planar ? "an image that is transposed already" : "fewer axes");
    int code = add_transpose(compiler, channels_first(form->axes));
    form->is_planar = true;
    return code;
}

const struct step_rule transpose_steps[] = {
    {"transpose", "transpose(axis, ...)", compile_transpose, 1, {"", "", "", "", "", "", "", ""}, .effect = STEP_KEEPS},
    {"chw", "chw", compile_chw, .effect = STEP_KEEPS},
    {0},
};
