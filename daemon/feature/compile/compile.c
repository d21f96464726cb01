#include "feature/compile/compile.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "feature/convert.h"
#include "record/frame.h"

#define MAX_WARNING_BYTES (8 * KiB) /* of a plan; no warning is added after so many */
#define STEP_SHOWN 100              /* bytes of a step's text, in a record's error */

void compile_write_error(struct compiler *compiler, const char *format, ...)
{
    char message[sizeof compiler->error->message];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    const char *text = compiler->expression->text;
    error_write(compiler->error, TFRD_ERROR_USAGE, "%s", message);
    expression_point(text, compiler->step ? (const char *)compiler->step->text.data : text + strspn(text, " "),
                     compiler->error);
}

void compile_warn(struct compiler *compiler, const char *format, ...)
{
    struct buffer *warnings = compiler->request->warnings;
    if (!warnings || warnings->size > MAX_WARNING_BYTES)
        return;
    char message[1024];
    size_t start = (size_t)snprintf(message, sizeof message, "feature \"%.200s\": ", compiler->column->output.name);
    va_list values;
    va_start(values, format);
    vsnprintf(message + start, sizeof message - start, format, values);
    va_end(values);
    for (const char *line = message; *line;) {
        size_t size = strcspn(line, "\n");
        const char *next = line + size + strspn(line + size, "\n ");
        buffer_printf(warnings, "%.*s%s", (int)size, line, *next ? "; " : "\n");
        line = next;
    }
}

int compile_misfit(struct compiler *compiler, const char *format, ...)
{
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    enum certainty certainty = compiler->form->facts.certainty;
    if (certainty == FACTS_EXACT && compile_is_strict(compiler))
        return compile_fail(compiler, "%s", message);
    if (certainty == FACTS_LIKELY)
        compile_warn(compiler, "%s", message);
    return TFRD_OK;
}

void *compile_allocate(struct compiler *compiler, size_t size)
{
    struct column *column = compiler->column;
    void **owned = reallocarray(column->owned, column->owned_count + 1, sizeof *owned);
    if (owned)
        column->owned = owned;
    void *data = owned ? calloc(1, size + 1) : NULL;
    if (!data) {
        (void)error_memory(compiler->error);
        return NULL;
    }
    column->owned[column->owned_count++] = data;
    column->owned_bytes += size;
    return data;
}

struct op *compile_add_op(struct compiler *compiler,
                          int (*run)(const struct op *, struct value *, struct row_context *), size_t settings_size)
{
    struct column *column = compiler->column;
    struct bytes step = compiler->step->text.size > STEP_SHOWN ? compiler->step->name : compiler->step->text;
    struct op op = {.run = run, .input = *compiler->form};
    op.settings = compile_allocate(compiler, settings_size);
    op.text = compile_allocate(compiler, step.size);
    struct op *ops = op.settings && op.text ? reallocarray(column->ops, column->op_count + 1, sizeof op) : NULL;
    if (!ops) {
        (void)error_memory(compiler->error);
        return NULL;
    }
    memcpy(op.text, step.data, step.size);
    column->ops = ops;
    ops[column->op_count] = op;
    return &ops[column->op_count++];
}

struct op *compile_last_op(struct compiler *compiler,
                           int (*run)(const struct op *, struct value *, struct row_context *))
{
    struct column *column = compiler->column;
    if (column->op_count == compiler->fusable_from)
        return NULL;
    struct op *last = &column->ops[column->op_count - 1];
    return last->run == run ? last : NULL;
}

bool compile_has(const struct compiler *compiler, size_t at)
{
    const struct argument *argument = compiler->arguments[at];
    if (!argument)
        return false;
    return argument->kind != ARGUMENT_WORD || !(bytes_are(argument->text, "None") || bytes_are(argument->text, "none"));
}

int compile_integer(struct compiler *compiler, size_t at, int64_t low, int64_t high, int64_t *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (!argument)
        return TFRD_OK;
    if (argument->kind != ARGUMENT_NUMBER || !argument->is_integer || argument->integer < low ||
        argument->integer > high)
        return compile_fail(compiler, "the argument %s must be a whole number from %" PRId64 " to %" PRId64,
                            compiler->parameters[at], low, high);
    *value = argument->integer;
    return TFRD_OK;
}

int compile_number(struct compiler *compiler, size_t at, double *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (argument && (argument->kind != ARGUMENT_NUMBER || !isfinite(argument->number)))
        return compile_fail(compiler, "the argument %s must be a finite number", compiler->parameters[at]);
    if (argument)
        *value = argument->number;
    return TFRD_OK;
}

int compile_dtype(struct compiler *compiler, size_t at, tfrd_dtype *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (bytes_are(argument->text, dtype_name(TFRD_BFLOAT16))) {
        *value = TFRD_BFLOAT16;
        return TFRD_OK;
    }
    if (argument->text.size && dtype_parse((const char *)argument->text.data, argument->text.size, value))
        return TFRD_OK;
    return compile_fail(compiler,
                        "the argument %s must be a type\n  the types are bool, int8, uint8, int16, uint16, "
                        "int32, uint32, int64, uint64, float16, bfloat16, float32 and float64",
                        compiler->parameters[at]);
}

static bool convert_argument(const struct argument *argument, tfrd_dtype dtype, union element *value)
{
    if (argument->kind != ARGUMENT_NUMBER)
        return false;
    if (argument->is_integer)
        return convert(value, dtype, &argument->integer, TFRD_INT64, 1);
    bool is_whole = argument->number == trunc(argument->number);
    return (is_whole || dtype_is_float(dtype)) && convert(value, dtype, &argument->number, TFRD_FLOAT64, 1);
}

int compile_element(struct compiler *compiler, size_t at, union element *value)
{
    const struct argument *argument = compiler->arguments[at];
    tfrd_dtype dtype = compiler->form->dtype;
    *value = (union element){{0}};
    if (dtype == TFRD_BYTES) {
        if (argument && argument->kind != ARGUMENT_STRING)
            return compile_fail(compiler, "the values are byte strings, so the filling must be one too, such as \"\"");
        struct bytes text = argument ? argument->text : bytes_of("");
        uint8_t *copy = compile_allocate(compiler, text.size + FRAME_SLACK);
        if (!copy)
            return TFRD_ERROR_LIMIT;
        value->string = (struct bytes){memcpy(copy, text.data, text.size), text.size};
        return TFRD_OK;
    }
    if (!argument || convert_argument(argument, dtype, value))
        return TFRD_OK;
    return compile_fail(compiler, "the values are %s, which cannot hold this filling\n  give %s", dtype_name(dtype),
                        argument->kind == ARGUMENT_NUMBER ? "one that fits, or put a cast before this step"
                                                          : "a number");
}

int compile_add_constant(struct compiler *compiler, const union element *element, enum reach reach)
{
    if (reach == REACH_NONE)
        return TFRD_OK;
    assert(compiler->constant_count < ARRAY_SIZE(compiler->constants)); /* a step adds one at most */
    tfrd_dtype dtype = compiler->form->dtype;
    compiler->constants[compiler->constant_count++] =
        (struct constant){*element, dtype, reach, compiler->column->op_count, compiler->step};
    if (dtype != TFRD_BYTES || !compiler->facts.content)
        return TFRD_OK;
    struct schema_content *content = compile_allocate(compiler, sizeof *content);
    if (!content)
        return TFRD_ERROR_LIMIT;
    *content = *compiler->facts.content;
    schema_content_add(content, element->string);
    compiler->facts.content = content;
    if (reach == REACH_PERHAPS)
        compiler->facts.certainty = FACTS_LOOSE;
    return TFRD_OK;
}

int compile_need_numbers(struct compiler *compiler)
{
    if (compiler->form->dtype != TFRD_BYTES)
        return TFRD_OK;
    const struct schema_content *content = compiler->form->facts.content;
    bool is_text = content && content->text && content->text == content->strings;
    return compile_fail(compiler, "%.*s needs numbers, but gets byte strings\n  put %s before it",
                        (int)compiler->step->name.size, compiler->step->name.data,
                        is_text ? "lookup([...]) or hash(n), or for the bytes of the text raw(dtype),"
                                : "raw(dtype), tensor or image");
}

int compile_need_strings(struct compiler *compiler)
{
    if (compiler->form->dtype == TFRD_BYTES)
        return TFRD_OK;
    return compile_fail(compiler,
                        "%.*s needs byte strings, but gets %s numbers\n  leave it out; cast(dtype) changes a type",
                        (int)compiler->step->name.size, compiler->step->name.data, dtype_name(compiler->form->dtype));
}

int compile_add_axis(struct compiler *compiler, struct form_axis axis)
{
    struct form *form = compiler->form;
    if (form->axes == TFRD_MAX_AXES)
        return compile_fail(compiler, "the result would have more than %d axes", TFRD_MAX_AXES);
    form->axis[form->axes++] = axis;
    return TFRD_OK;
}
