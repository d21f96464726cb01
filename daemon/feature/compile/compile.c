#include "feature/compile/compile.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/likeness.h"
#include "feature/convert.h"

#define MAX_ROW_BYTES (INT64_C(1) << 40)
#define TYPICAL_AXIS 256 /* caps the guess at an axis that varies */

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

void *compile_allocate(struct compiler *compiler, size_t size)
{
    struct column *column = compiler->column;
    void **owned = realloc(column->owned, (column->owned_count + 1) * sizeof *owned);
    void *data = owned ? calloc(1, size + 1) : NULL;
    if (owned)
        column->owned = owned;
    column->owned_bytes += size;
    if (data)
        column->owned[column->owned_count++] = data;
    else
        (void)error_memory(compiler->error);
    return data;
}

struct op *compile_add_op(struct compiler *compiler,
                          int (*run)(const struct op *, struct value *, struct row_context *), size_t settings_size)
{
    struct column *column = compiler->column;
    struct bytes step = compiler->step->text;
    struct op op = {run, compile_allocate(compiler, settings_size), compile_allocate(compiler, step.size),
                    *compiler->form};
    struct op *ops = op.settings && op.text ? realloc(column->ops, (column->op_count + 1) * sizeof op) : NULL;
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
    return column->op_count > column->pad_from && column->ops[column->op_count - 1].run == run
               ? &column->ops[column->op_count - 1]
               : NULL;
}

int compile_integer(struct compiler *compiler, size_t at, int64_t low, int64_t high, int64_t *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (!argument)
        return TFRD_OK;
    if (argument->kind != ARGUMENT_NUMBER || !argument->is_integer || argument->integer < low ||
        argument->integer > high)
        return compile_fail(compiler, "argument %zu must be a whole number from %" PRId64 " to %" PRId64, at + 1, low,
                            high);
    *value = argument->integer;
    return TFRD_OK;
}

int compile_number(struct compiler *compiler, size_t at, double *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (argument && (argument->kind != ARGUMENT_NUMBER || !isfinite(argument->number)))
        return compile_fail(compiler, "argument %zu must be a finite number", at + 1);
    if (argument)
        *value = argument->number;
    return TFRD_OK;
}

int compile_dtype(struct compiler *compiler, size_t at, tfrd_dtype *value)
{
    const struct argument *argument = compiler->arguments[at];
    if (argument->text.size && dtype_parse((const char *)argument->text.data, argument->text.size, value))
        return TFRD_OK;
    return compile_fail(compiler,
                        "argument %zu must be a type\n  the types are bool, int8, uint8, int16, uint16, "
                        "int32, uint32, int64, uint64, float16, float32 and float64",
                        at + 1);
}

int compile_element(struct compiler *compiler, size_t at, union element *value)
{
    const struct argument *argument = compiler->arguments[at];
    tfrd_dtype dtype = compiler->form->dtype;
    *value = (union element){{0}};
    if (!argument)
        return TFRD_OK;
    if (dtype == TFRD_BYTES) {
        if (argument->kind != ARGUMENT_STRING)
            return compile_fail(compiler, "the values are byte strings, so the filling must be one too, such as \"\"");
        uint8_t *copy = compile_allocate(compiler, argument->text.size);
        if (!copy)
            return TFRD_ERROR_LIMIT;
        value->string = (struct bytes){memcpy(copy, argument->text.data, argument->text.size), argument->text.size};
        return TFRD_OK;
    }
    bool fits = argument->kind == ARGUMENT_NUMBER &&
                (argument->is_integer ? convert(value, dtype, &argument->integer, TFRD_INT64, 1)
                                      : (dtype_is_float(dtype) || argument->number == trunc(argument->number)) &&
                                            convert(value, dtype, &argument->number, TFRD_FLOAT64, 1));
    return fits ? TFRD_OK
                : compile_fail(compiler,
                               "the values are %s, which cannot hold this filling\n"
                               "  give one that fits, or put a cast before this step",
                               dtype_name(dtype));
}

int compile_need_numbers(struct compiler *compiler)
{
    if (compiler->form->dtype != TFRD_BYTES)
        return TFRD_OK;
    return compile_fail(compiler,
                        "%.*s needs numbers, but gets byte strings\n  put raw(dtype), tensor or image before it",
                        (int)compiler->step->name.size, compiler->step->name.data);
}

int compile_add_axis(struct compiler *compiler, struct form_axis axis)
{
    struct form *form = compiler->form;
    if (form->axes == TFRD_MAX_AXES)
        return compile_fail(compiler, "the result would have more than %d axes", TFRD_MAX_AXES);
    form->axis[form->axes++] = axis;
    return TFRD_OK;
}

static const struct step_rule *find_rule(struct compiler *compiler)
{
    static const struct step_rule *const tables[] = {list_steps, bytes_steps, shape_steps, number_steps, image_steps};
    struct bytes name = compiler->step->name;
    const char *nearest = NULL;
    char all[512] = "";
    for (size_t t = 0; t < ARRAY_SIZE(tables); t++) {
        for (const struct step_rule *rule = tables[t]; rule->name; rule++) {
            if (word_is(name, rule->name))
                return rule;
            if (!nearest && likeness(name, bytes_of(rule->name)))
                nearest = rule->usage;
            snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", all[0] ? ", " : "", rule->name);
        }
    }
    compile_write_error(compiler, "there is no step \"%.*s\"\n  %s%s", (int)name.size, name.data,
                        nearest ? "did you mean " : "the steps are ", nearest ? nearest : all);
    return NULL;
}

static int find_name(const char *const *names, size_t capacity, struct bytes word)
{
    for (size_t i = 0; i < capacity && names[i]; i++) {
        if (word_is(word, names[i]))
            return (int)i;
    }
    return -1;
}

static int bind_arguments(struct compiler *compiler, const struct step_rule *rule)
{
    const struct step *step = compiler->step;
    memset(compiler->arguments, 0, sizeof compiler->arguments);
    compiler->word = -1;
    bool ok = true;
    for (size_t i = 0, next = 0; ok && i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        int word =
            argument->kind == ARGUMENT_WORD ? find_name(rule->words, ARRAY_SIZE(rule->words), argument->text) : -1;
        if (word >= 0 && compiler->word < 0) {
            compiler->word = word;
            continue;
        }
        int at =
            argument->keyword.size ? find_name(rule->parameters, STEP_MAX_PARAMETERS, argument->keyword) : (int)next++;
        ok = at >= 0 && at < STEP_MAX_PARAMETERS && rule->parameters[at] && !compiler->arguments[at] &&
             !(rule->words[0] && argument->kind == ARGUMENT_WORD && at > 0);
        if (ok)
            compiler->arguments[at] = argument;
    }
    for (unsigned at = 0; at < rule->required; at++)
        ok &= compiler->arguments[at] != NULL;
    return ok ? TFRD_OK : compile_fail(compiler, "these arguments do not fit %s\n  write %s", rule->name, rule->usage);
}

static int compile_step(struct compiler *compiler)
{
    const struct step_rule *rule = find_rule(compiler);
    if (!rule)
        return TFRD_ERROR_USAGE;
    if (compiler->column->pads_to_longest && !rule->follows_pad_longest)
        return compile_fail(compiler, "%s cannot follow pad(longest)\n  put it before", rule->name);
    int code = bind_arguments(compiler, rule);
    if (code || (code = rule->compile(compiler)))
        return code;
    /* With empty axes counted as 1, so that no product of sizes overflows later. */
    struct form least = *compiler->form;
    for (unsigned a = 0; a < least.axes; a++)
        least.axis[a].size.min = MAX(least.axis[a].size.min, 1);
    if (form_count(&least).min > MAX_ROW_BYTES)
        return compile_fail(compiler, "the result is too large: more than 2^40 values a record");
    return TFRD_OK;
}

static int refuse_variation(struct compiler *compiler, unsigned a)
{
    const struct form *form = compiler->form;
    struct range size = form->axis[a].size;
    if (form->is_image && a + 3 >= form->axes)
        return compile_fail(compiler, "the images are of unlike sizes\n"
                                      "  add resize(h, w), center_crop(h, w) or random_resized_crop(h, w)");
    if (a > 0)
        return compile_fail(compiler, "the size of axis %u varies from %" PRId64 " to %" PRId64 "\n  add ragged%s", a,
                            size.min, size.max,
                            form->has_steps && size.min == 0 ? ", or default(v) after the key" : "");
    return compile_fail(compiler,
                        "the number of %s varies from %" PRId64 " to %" PRId64 " between records\n"
                        "  add ragged, pad(%" PRId64 "), pad(longest), or truncate(n) | pad(n)%s",
                        form->has_steps ? "steps" : "values", form->is_optional ? 0 : size.min, size.max, size.max,
                        form->is_optional ? "; default(v) fills only the records that have none" : "");
}

static int refuse_absence(struct compiler *compiler)
{
    const struct schema_key *key = compiler->key;
    uint64_t records = compiler->request->schema->records,
             missing = records - (key->is_list ? key->records : key->filled);
    const char *filling = compiler->column->kind == EXAMPLE_BYTES   ? "\"\""
                          : compiler->column->kind == EXAMPLE_FLOAT ? "0.0"
                                                                    : "0";
    return compile_fail(compiler,
                        "the key is absent, null or empty in %" PRIu64 " of %" PRIu64 " records\n"
                        "  add default(%s) to fill those in, or pad(n), or ragged",
                        missing, records, filling);
}

/* Decides which axes become levels of offsets, and which the shape. */
static int describe_output(struct compiler *compiler)
{
    struct column *column = compiler->column;
    const struct form *form = compiler->form;
    struct output *output = &column->output;
    output->dtype = form->dtype;
    column->row_bytes = form->dtype == TFRD_BYTES ? 64 : dtype_size(form->dtype);
    for (unsigned a = 0; a < form->axes; a++) {
        struct range size = form->axis[a].size;
        bool is_padded = a == 0 && column->pads_to_longest, varies = !range_is_fixed(size) && !is_padded;
        if (varies && (!form->allows_ragged || column->pads_to_longest))
            return refuse_variation(compiler, a);
        if (varies || (form->axis[a].is_ragged && !column->pads_to_longest))
            output->levels = a + 1;
        double bytes = (double)column->row_bytes * (double)MIN(size.max, MAX(size.min, TYPICAL_AXIS));
        column->row_bytes = (uint64_t)MIN(bytes, 16.0 * MAX_ROW_BYTES);
    }
    if (form->is_optional)
        return refuse_absence(compiler);
    if (form->dtype == TFRD_BYTES && (output->levels = form->axes + 1) > TFRD_MAX_AXES)
        return compile_fail(compiler, "the result would have more than %d axes", TFRD_MAX_AXES);
    for (unsigned a = output->levels; a < form->axes; a++)
        output->shape[output->axes++] = a == 0 && column->pads_to_longest ? -1 : form->axis[a].size.min;
    return TFRD_OK;
}

static const struct form *form_before(const struct column *column, size_t op)
{
    return op < column->op_count ? &column->ops[op].input : &column->form;
}

static void choose_array_path(struct column *column)
{
    bool is_raw = column->op_count && column->ops[0].is_plain_raw && column->stored.axes == 0;
    if (column->source != SOURCE_KEY || column->is_list || output_is_variable(&column->output) ||
        !(is_raw || column->kind == EXAMPLE_FLOAT))
        return;
    size_t from = is_raw;
    struct range count = form_count(form_before(column, from));
    while (from < column->op_count && column->ops[from].is_view)
        from++;
    for (size_t i = from; i < column->op_count; i++) {
        if (!column->ops[i].is_flat && !column->ops[i].is_view)
            return;
    }
    const struct form *viewed = form_before(column, from);
    if (!range_is_fixed(count) || form_count(viewed).min != count.min)
        return;
    column->array_count = (uint64_t)count.min;
    column->array_dtype = viewed->dtype;
    column->array_from = from;
}

static void choose_paths(struct column *column)
{
    size_t last = column->op_count;
    while (last && column->ops[last - 1].is_view)
        last--;
    if (last)
        column->ops[last - 1].is_final = true;

    column->is_scalar = column->source != SOURCE_RECORD && column->stored.axes == 0 && !column->stored.is_optional &&
                        column->stored.dtype != TFRD_BYTES && !column->is_list && !output_is_variable(&column->output);
    for (size_t i = 0; i < column->op_count; i++)
        column->is_scalar &= column->ops[i].is_flat;
    choose_array_path(column);
    column->cost_ns += column->is_scalar ? 5 : 40 + column->row_bytes / 12;
}

int column_compile(struct column *column, const struct schema_key **key, const char *name, const char *text,
                   const struct compile_request *request, tfrd_error *error)
{
    *column = (struct column){0};
    struct expression *expression = malloc(sizeof *expression);
    if (!expression)
        return error_memory(error);
    struct compiler compiler = {request, expression, NULL, column, &column->form, error};
    int code = expression_parse(expression, text, error);
    if (!code && !(column->output.name = compile_allocate(&compiler, strlen(name))))
        code = TFRD_ERROR_LIMIT;
    if (!code) {
        memcpy(column->output.name, name, strlen(name));
        code = compile_source(&compiler);
    }
    for (size_t i = 0; !code && i < expression->step_count; i++) {
        compiler.step = &expression->steps[i];
        code = compile_step(&compiler);
    }
    if (!code)
        code = describe_output(&compiler);
    if (code)
        error_prepend(error, "feature \"%s\": ", name);
    else
        choose_paths(column);
    *key = compiler.key;
    expression_deinit(expression);
    free(expression);
    return code;
}
