#include "feature/compile/build.h"

#include <stdlib.h>

#include "feature/compile/constant.h"
#include "feature/compile/output.h"
#include "feature/compile/source.h"
#include "feature/step/table.h"

#define MAX_ROW_VALUES (INT64_C(1) << 40)
#define UNKNOWN_VALUE_BYTES MiB /* what a value counts as in the guess at working memory, if only reading can tell */

static int find_name(const char *const *names, size_t capacity, struct bytes word)
{
    for (size_t i = 0; i < capacity && names[i]; i++) {
        if (bytes_are(word, names[i]))
            return (int)i;
    }
    return -1;
}

static bool bind_word(struct compiler *compiler, const struct step_rule *rule, const struct argument *argument)
{
    int word = argument->kind == ARGUMENT_WORD ? find_name(rule->words, STEP_MAX_WORDS, argument->text) : -1;
    if (word < 0 || (compiler->words && !rule->takes_many_words))
        return false;
    if (compiler->word < 0)
        compiler->word = word;
    compiler->words |= 1u << word;
    return true;
}

static bool bind_arguments(struct compiler *compiler, const struct step_rule *rule)
{
    const struct step *step = compiler->step;
    memset(compiler->arguments, 0, sizeof compiler->arguments);
    compiler->parameters = rule->parameters;
    compiler->word = -1;
    compiler->words = 0;
    int next = 0;
    for (size_t i = 0; i < step->argument_count; i++) {
        const struct argument *argument = &step->arguments[i];
        if (bind_word(compiler, rule, argument))
            continue;
        int at = argument->keyword.size ? find_name(rule->parameters, STEP_MAX_PARAMETERS, argument->keyword) : next++;
        if (at < 0 || at >= STEP_MAX_PARAMETERS || !rule->parameters[at] || compiler->arguments[at])
            return false;
        bool is_misspelt_word = rule->words[0] && argument->kind == ARGUMENT_WORD && at > 0;
        if (is_misspelt_word)
            return false;
        compiler->arguments[at] = argument;
    }
    for (unsigned at = 0; at < rule->required; at++) {
        if (!compiler->arguments[at])
            return false;
    }
    return true;
}

/* With empty axes counted as 1, so that no product of sizes overflows later. */
static bool is_too_large(struct form form)
{
    for (unsigned a = 0; a < form.axes; a++)
        form.axis[a].size.min = MAX(form.axis[a].size.min, 1);
    return form_count(&form).min > MAX_ROW_VALUES;
}

static int compile_step(struct compiler *compiler)
{
    struct column *column = compiler->column;
    const struct step_rule *rule = step_table_find(compiler);
    if (!rule)
        return TFRD_ERROR_USAGE;
    if (column->padding.is_wanted && rule->effect != STEP_MAPS && !rule->follows_pad_longest)
        return compile_fail(compiler, "%s cannot follow pad(longest)\n  put it before", rule->name);
    if (!bind_arguments(compiler, rule))
        return compile_fail(compiler, "these arguments do not fit %s\n  write %s", rule->name, rule->usage);

    size_t first_op = column->op_count;
    compiler->facts = form_facts_after(compiler->form, rule->effect);
    int code = rule->compile(compiler);
    if (code)
        return code;
    compiler->form->facts = compiler->facts;
    for (size_t i = first_op; i < column->op_count; i++)
        column->ops[i].effect = rule->effect;
    if (is_too_large(*compiler->form))
        return compile_fail(compiler, "the result is too large: more than 2^40 values a record");
    return constants_follow_step(compiler, rule->effect);
}

/* Each operation but a view may put its result in scratch, and so may the source. */
static uint64_t guess_working_bytes(const struct column *column)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i <= column->op_count; i++) {
        if (i > 0 && op_is_view(&column->ops[i - 1]))
            continue;
        const struct form *form = column_form_before(column, i);
        int64_t count = form_count(form).max;
        bytes += count < INT32_MAX ? (uint64_t)count * element_size(form->dtype) : UNKNOWN_VALUE_BYTES;
    }
    return bytes;
}

static int compile_expression(struct compiler *compiler, const char *name)
{
    struct column *column = compiler->column;
    column->output.name = compile_allocate(compiler, strlen(name));
    if (!column->output.name)
        return TFRD_ERROR_LIMIT;
    memcpy(column->output.name, name, strlen(name));

    int code = compile_source(compiler);
    for (size_t i = 0; !code && i < compiler->expression->step_count; i++) {
        compiler->step = &compiler->expression->steps[i];
        code = compile_step(compiler);
    }
    if (!code)
        code = output_describe(compiler);
    if (!code && column->padding.is_wanted)
        code = constants_make_padding(compiler);
    if (code)
        return code;
    output_choose_path(column);
    column->working_bytes += guess_working_bytes(column);
    return TFRD_OK;
}

int column_compile(struct column *column, const char *name, const char *text, const struct compile_request *request,
                   tfrd_error *error)
{
    *column = (struct column){0};
    struct expression *expression = malloc(sizeof *expression);
    if (!expression)
        return error_memory(error);
    struct compiler compiler = {
        .request = request, .expression = expression, .column = column, .form = &column->form, .error = error};
    int code = expression_parse_for(expression, text, request->schema, error);
    if (!code)
        code = compile_expression(&compiler, name);
    if (code)
        error_prepend(error, "feature \"%s\": ", name);
    expression_deinit(expression);
    free(expression);
    return code;
}
