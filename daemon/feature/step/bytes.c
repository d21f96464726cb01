/* The steps that read numbers out of byte strings: raw and tensor. Each string becomes an array under new axes. */
#include <inttypes.h>

#include "feature/compile/compile.h"
#include "feature/convert.h"
#include "record/tensor.h"

struct unpacking {
    bool is_tensor, is_big_endian;
    struct form result;
};

/* A raw string is treated as a tensor of one axis. */
static int open_string(const struct unpacking *unpacking, unsigned axes, struct bytes string, struct tensor *tensor,
                       struct row_context *row)
{
    tfrd_dtype dtype = unpacking->result.dtype;
    if (unpacking->is_tensor) {
        if (!tensor_parse(tensor, string) || tensor->dtype != (int)dtype || tensor->axes != axes)
            return row_fail(row, "the string is not a serialised %s tensor of %u axes", dtype_name(dtype), axes);
        return TFRD_OK;
    }
    int shift = __builtin_ctzl(dtype_size(dtype));
    if (string.size & (dtype_size(dtype) - 1))
        return row_fail(row, "%zu bytes are not a whole number of %s values", string.size, dtype_name(dtype));
    tensor->dtype = (int)dtype;
    tensor->axes = 1;
    tensor->count = string.size >> shift;
    tensor->shape[0] = (int64_t)tensor->count;
    tensor->content = string;
    return TFRD_OK;
}

static int copy_values(const struct unpacking *unpacking, const struct tensor *tensor, uint8_t *out,
                       struct row_context *row)
{
    tfrd_dtype dtype = (tfrd_dtype)tensor->dtype;
    if (tensor->count == 0)
        return TFRD_OK;
    if (dtype == TFRD_BYTES) {
        struct wire rest = wire_of(tensor->message);
        struct bytes string = {tensor->message.data, 0};
        for (uint64_t i = 0; i < tensor->count; i++) {
            struct bytes next;
            if (tensor_next_string(&rest, &next))
                string = next;
            memcpy(out + i * sizeof string, &string, sizeof string);
        }
    } else if (tensor->content.size == 0) {
        return tensor_read_list(tensor, out) ? TFRD_OK : row_fail(row, "the tensor's values do not fit its shape");
    } else if (dtype == TFRD_BOOL) {
        convert(out, dtype, tensor->content.data, TFRD_UINT8, tensor->count);
    } else if (unpacking->is_big_endian) {
        convert_swap_bytes(out, tensor->content.data, dtype_size(dtype), tensor->count);
    } else {
        memcpy(out, tensor->content.data, tensor->content.size);
    }
    return TFRD_OK;
}

/* Adds new axis `j` of the tensors, as splits if its size may differ between them. */
static int add_tensor_axis(struct value *value, const struct form_axis *axis, const struct tensor *tensors,
                           uint64_t count, unsigned j, struct row_context *row)
{
    int64_t size = count ? tensors[0].shape[j] : axis->size.min;
    if (!axis->has_splits) {
        for (uint64_t i = 1; i < count; i++) {
            if (tensors[i].shape[j] != size)
                return row_fail(row, "the strings of the record are of unlike sizes");
        }
        value_add_axis(value, size, NULL);
        return TFRD_OK;
    }
    int64_t *splits = row_take(row, value_count(value) + 1, sizeof *splits), *next = splits;
    if (!splits)
        return TFRD_ERROR_LIMIT;
    *next = 0;
    for (uint64_t i = 0; i < count; i++) {
        int64_t parents = 1;
        for (unsigned k = 0; k < j; k++)
            parents *= tensors[i].shape[k];
        for (; parents > 0; parents--, next++)
            next[1] = next[0] + tensors[i].shape[j];
    }
    value_add_axis(value, size, splits);
    return TFRD_OK;
}

static int run_unpack(const struct op *op, struct value *value, struct row_context *row)
{
    const struct unpacking *unpacking = op->settings;
    const struct bytes *strings = (const struct bytes *)value->data;
    unsigned lead = value->axes, axes = unpacking->result.axes - lead;
    uint64_t count = value_count(value);
    struct tensor one = {0}, *tensors = count == 1 ? &one : row_take(row, count, sizeof one);
    int code = tensors ? TFRD_OK : TFRD_ERROR_LIMIT;
    for (uint64_t i = 0; !code && i < count; i++)
        code = open_string(unpacking, axes, strings[i], &tensors[i], row);
    for (unsigned j = 0; !code && j < axes; j++)
        code = add_tensor_axis(value, &unpacking->result.axis[lead + j], tensors, count, j, row);
    if (code)
        return code;

    value->dtype = unpacking->result.dtype;
    if (count == 1 && one.content.size && !unpacking->is_big_endian && value->dtype != TFRD_BOOL) {
        value->data = one.content.data;
        return TFRD_OK;
    }
    uint8_t *out = row_place(row, op->is_final, value_count(value), value->dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    value->data = out;
    for (uint64_t i = 0; !code && i < count; out += tensors[i++].count * element_size(value->dtype))
        code = copy_values(unpacking, &tensors[i], out, row);
    return code;
}

static int add_unpack_op(struct compiler *compiler, struct unpacking unpacking, tfrd_dtype dtype,
                         const struct range *shape, unsigned axes)
{
    struct form *form = compiler->form;
    struct op *op = compile_add_op(compiler, run_unpack, sizeof unpacking);
    int code = op ? TFRD_OK : TFRD_ERROR_LIMIT;
    bool is_many = form->axes > 0;
    for (unsigned j = 0; !code && j < axes; j++) {
        struct form_axis axis = {.size = shape[j],
                                 .has_splits = is_many && !range_is_fixed(shape[j]),
                                 .is_loose = form->facts.certainty != FACTS_EXACT};
        code = compile_add_axis(compiler, axis);
    }
    if (code)
        return code;
    form->dtype = dtype;
    form->has_steps = false;
    bool is_as_stored = !unpacking.is_tensor && !unpacking.is_big_endian && dtype != TFRD_BOOL;
    op->kind = is_as_stored ? OP_RAW : OP_GENERAL;
    unpacking.result = *form;
    *(struct unpacking *)op->settings = unpacking;
    return TFRD_OK;
}

static const char *advice_for_raw(const struct schema_content *content)
{
    if (content->images.count)
        return "image: they look like JPEG or PNG files";
    if (content->tensors)
        return "tensor: they look like serialised tensors";
    return "a smaller type, such as raw(uint8)";
}

/* `content` has seen some string. */
static int check_raw(struct compiler *compiler, const struct schema_content *content, tfrd_dtype dtype)
{
    size_t size = dtype_size(dtype);
    bool must_all_fit = compile_is_strict(compiler) && compiler->form->facts.certainty == FACTS_EXACT;
    if (content->size_divisor % size && (must_all_fit || range_is_fixed(content->size)))
        return compile_fail(compiler,
                            "%s takes %zu bytes a value, but the strings hold %" PRId64 " to %" PRId64
                            " bytes, not always a multiple of that\n  try %s",
                            dtype_name(dtype), size, content->size.min, content->size.max, advice_for_raw(content));
    if (size > 1 && content->images.count + content->tensors == content->strings)
        compile_warn(compiler, "raw(%s) takes the strings' headers for numbers too\n  try %s", dtype_name(dtype),
                     advice_for_raw(content));
    return TFRD_OK;
}

static int compile_raw(struct compiler *compiler)
{
    const struct form *form = compiler->form;
    tfrd_dtype dtype;
    if (compile_need_strings(compiler) || compile_dtype(compiler, 0, &dtype))
        return compiler->error->code;
    const struct schema_content *content = form->facts.content;
    int64_t size = (int64_t)dtype_size(dtype);
    struct range shape = {0, INT32_MAX};
    if (content && range_is_known(content->size)) {
        int code = check_raw(compiler, content, dtype);
        if (code)
            return code;
        shape = (struct range){content->size.min / size, content->size.max / size};
        if (form->axes == 0 && form->facts.certainty == FACTS_EXACT && content->size_divisor % (uint64_t)size == 0)
            compiler->facts.multiple = content->size_divisor / (uint64_t)size;
        if (form->axes == 0 && range_is_fixed(content->size))
            compiler->facts.raw_size = (uint64_t)content->size.min;
    }
    compiler->facts.content = form->axes == 0 ? content : NULL; /* for reshape's advice */
    return add_unpack_op(compiler, (struct unpacking){.is_big_endian = compiler->word == 0}, dtype, &shape, 1);
}

static int compile_tensor(struct compiler *compiler)
{
    int code = compile_need_strings(compiler);
    if (code)
        return code;
    const struct schema_content *content = compiler->form->facts.content;
    if (!content)
        return compile_fail(compiler, "tensor needs strings as the scan saw them, to know their type and shape\n"
                                      "  put it right after one key, or parse the bytes yourself");
    bool must_all_fit = compile_is_strict(compiler) && compiler->form->facts.certainty == FACTS_EXACT;
    if (!content->tensors || !range_is_known(content->tensor_axes) ||
        (content->tensors < content->strings && must_all_fit))
        return compile_fail(
            compiler, "%" PRIu64 " of %" PRIu64 " strings were not written by tf.io.serialize_tensor\n  %s",
            content->strings - content->tensors, content->strings,
            compiler->constant_count ? "put it before the steps that add strings"
                                     : "`tfrd inspect` says what they hold; raw(dtype) reads plain numbers");
    if (!range_is_fixed(content->tensor_dtype) || !range_is_fixed(content->tensor_axes))
        return compile_fail(compiler, "the tensors differ in type or in number of axes\n"
                                      "  leave the step out, and parse the bytes yourself");
    if (content->tensor_dtype.min < 0)
        return compile_fail(compiler, "the tensors are of a type that tfrd lacks, such as complex64\n"
                                      "  leave the step out, and parse the bytes yourself");
    for (int64_t j = 0; j < content->tensor_axes.min; j++) {
        if (!range_is_known(content->tensor_shape[j]))
            return compile_fail(compiler, "the tensors' shape is not known");
    }
    return add_unpack_op(compiler, (struct unpacking){.is_tensor = true}, (tfrd_dtype)content->tensor_dtype.min,
                         content->tensor_shape, (unsigned)content->tensor_axes.min);
}

const struct step_rule bytes_steps[] = {
    {"raw", "raw(dtype) or raw(dtype, big)", compile_raw, 1, {"dtype"}, {"big", "little"}},
    {"tensor", "tensor", compile_tensor},
    {0},
};
