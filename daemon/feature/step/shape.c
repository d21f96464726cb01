/* The steps that rearrange a record's value: reshape, transpose and chw. */
#include <inttypes.h>
#include <stdio.h>

#include "feature/compile/compile.h"

struct reshaping {
    unsigned axes;
    int64_t shape[TFRD_MAX_AXES];
    int free_axis;  /* the one given as -1, or -1 */
    uint64_t known; /* the product of the others */
};

struct transposing {
    unsigned from[TFRD_MAX_AXES];
};

static int run_reshape(const struct op *op, struct value *value, struct row_context *row)
{
    const struct reshaping *reshaping = op->settings;
    uint64_t count = value_count(value);
    if (reshaping->free_axis < 0 ? count != reshaping->known : count % reshaping->known != 0)
        return row_fail(row, "the record has %" PRIu64 " values, which do not fit the shape", count);
    value->axes = 0;
    for (unsigned a = 0; a < reshaping->axes; a++)
        value_add_axis(value, reshaping->shape[a] < 0 ? (int64_t)(count / reshaping->known) : reshaping->shape[a],
                       NULL);
    return TFRD_OK;
}

/* Names the types of which the stored bytes would make `wanted` values. */
static void advise(const struct form *form, uint64_t wanted, char *advice, size_t size)
{
    static const char *const types[9] = {[1] = "raw(uint8) or raw(int8)",
                                         [2] = "raw(uint16), raw(int16) or raw(float16)",
                                         [4] = "raw(float32) or raw(int32)",
                                         [8] = "raw(float64) or raw(int64)"};
    uint64_t each = form->raw_size % wanted == 0 ? form->raw_size / wanted : 0;
    if (form->content && form->content->jpeg + form->content->png)
        snprintf(advice, size, "the strings are JPEG or PNG files: use image in place of raw");
    else if (form->content && form->content->tensors)
        snprintf(advice, size, "the strings are serialised tensors: use tensor in place of raw");
    else if (each < ARRAY_SIZE(types) && types[each])
        snprintf(advice, size,
                 "every record holds %" PRIu64 " bytes, which is %" PRIu64 " values of %" PRIu64 " bytes: try %s",
                 form->raw_size, wanted, each, types[each]);
    else if (range_is_fixed(form_count(form)))
        snprintf(advice, size, "change the shape; one of its sizes may be -1");
    else
        snprintf(advice, size, "put pad(n) before it, or give one size as -1 and add ragged");
}

static int check_count(struct compiler *compiler, const struct reshaping *reshaping)
{
    const struct form *form = compiler->form;
    struct range count = form_count(form);
    int64_t known = (int64_t)reshaping->known;
    bool skip = compiler->request->skip, fits;
    if (reshaping->free_axis < 0)
        fits = skip ? count.min <= known && known <= count.max : count.min == known && count.max == known;
    else if (range_is_fixed(count))
        fits = count.min % known == 0;
    else
        fits = skip || form->multiple % reshaping->known == 0;
    if (fits)
        return TFRD_OK;

    char advice[200], found[64];
    advise(form, reshaping->known, advice, sizeof advice);
    snprintf(found, sizeof found, range_is_fixed(count) ? "%" PRId64 : "%" PRId64 " to %" PRId64, count.min, count.max);
    const struct step *step = compiler->step;
    struct bytes before = step == compiler->expression->steps ? compiler->expression->key : step[-1].text;
    return compile_fail(compiler, "%.*s needs %s%" PRId64 " values, but %.*s gives %s\n  %s", (int)step->text.size,
                        step->text.data, reshaping->free_axis < 0 ? "" : "a multiple of ", known, (int)before.size,
                        before.data, found, advice);
}

/* The axes no longer mean what they did. */
static void forget_axes(struct form *form)
{
    form->has_steps = form->is_image = form->is_planar = false;
    form->raw_size = 0;
}

static int compile_reshape(struct compiler *compiler)
{
    struct form *form = compiler->form;
    struct reshaping reshaping = {.free_axis = -1, .known = 1};
    for (unsigned a = 0; a < STEP_MAX_PARAMETERS && compiler->arguments[a]; a++) {
        int64_t *size = &reshaping.shape[reshaping.axes++];
        int code = compile_integer(compiler, a, -1, INT32_MAX, size);
        if (code)
            return code;
        if (*size == 0 || (*size < 0 && reshaping.free_axis >= 0))
            return compile_fail(compiler, "the sizes must be positive, but for one that may be -1");
        if (*size < 0)
            reshaping.free_axis = (int)a;
        else if (__builtin_mul_overflow(reshaping.known, *size, &reshaping.known) || reshaping.known >> 40)
            return compile_fail(compiler, "the result is too large: more than 2^40 values a record");
    }
    int code = check_count(compiler, &reshaping);
    struct op *op = code ? NULL : compile_add_op(compiler, run_reshape, sizeof reshaping);
    if (!op)
        return compiler->error->code;
    op->is_view = true;
    *(struct reshaping *)op->settings = reshaping;

    struct range count = form_count(form);
    bool was_ragged = form->axes && form->axis[0].is_ragged;
    form->axes = reshaping.axes;
    for (unsigned a = 0; a < form->axes; a++)
        form->axis[a] = reshaping.shape[a] < 0
                            ? axis_of(count.min / (int64_t)reshaping.known, count.max / (int64_t)reshaping.known)
                            : axis_of(reshaping.shape[a], reshaping.shape[a]);
    form->axis[0].is_ragged = was_ragged;
    forget_axes(form);
    return TFRD_OK;
}

#define GATHER(size)                                                                                                   \
    for (int64_t i = 0; i < count; i++)                                                                                \
    memcpy(out + i * (size), in + i * stride, size)

static void gather(uint8_t *out, const uint8_t *in, int64_t count, int64_t stride, int64_t size)
{
    if (size == 1)
        GATHER(1);
    else if (size == 2)
        GATHER(2);
    else if (size == 4)
        GATHER(4);
    else
        GATHER((size_t)size);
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
    if (!(value->data = out))
        return TFRD_ERROR_LIMIT;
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

static int add_transpose(struct compiler *compiler, struct transposing transposing)
{
    struct form *form = compiler->form;
    if (form_has_splits(form))
        return compile_fail(compiler, "lists of unlike lengths cannot be transposed");
    struct op *op = compile_add_op(compiler, run_transpose, sizeof transposing);
    if (!op)
        return TFRD_ERROR_LIMIT;
    *(struct transposing *)op->settings = transposing;
    for (unsigned a = 0; a < form->axes; a++)
        form->axis[a] = op->input.axis[transposing.from[a]];
    forget_axes(form);
    form->is_planar = op->input.is_image;
    compiler->column->cost_ns += (uint64_t)MIN(form_count(form).min, INT32_MAX) / 2;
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
    struct transposing transposing;
    for (unsigned a = 0, height = form->axes - 3; a < TFRD_MAX_AXES; a++)
        transposing.from[a] = a < height ? a : a == height ? height + 2 : a - 1;
    int code = add_transpose(compiler, transposing);
    form->is_planar = true;
    return code;
}

const struct step_rule shape_steps[] = {
    {"reshape", "reshape(d, ...)", compile_reshape, 1, {"", "", "", "", "", "", "", ""}},
    {"transpose", "transpose(axis, ...)", compile_transpose, 1, {"", "", "", "", "", "", "", ""}},
    {"chw", "chw", compile_chw},
    {0},
};
