/* The start of an expression: finds its key in the schema, and works out the form of what is stored. */
#include <inttypes.h>

#include "base/likeness.h"
#include "feature/compile/compile.h"

#define KEYS_SHOWN 12

static struct bytes name_of(const struct schema_key *key)
{
    return (struct bytes){(const uint8_t *)key->name, key->name_size};
}

/* Lists the keys most like the wanted one, or else the first few. */
static int refuse_key(struct compiler *compiler)
{
    const struct schema *schema = compiler->request->schema;
    struct bytes wanted = compiler->expression->key;
    unsigned best = 0;
    for (size_t i = 0; i < schema->key_count; i++) {
        unsigned score = likeness(wanted, name_of(&schema->keys[i]));
        best = MAX(best, score);
    }
    struct buffer list = {0};
    buffer_printf(&list, best ? "did you mean" : "the keys are");
    for (size_t i = 0, shown = 0; i < schema->key_count && shown <= KEYS_SHOWN && list.size < 2048; i++) {
        const struct schema_key *key = &schema->keys[i];
        if (best && likeness(wanted, name_of(key)) < MAX(best - 1, 1))
            continue;
        buffer_printf(&list, shown ? ", " : " ");
        if (shown++ == KEYS_SHOWN)
            buffer_printf(&list, "...");
        else if (expression_append_key(&list, name_of(key)) && key->is_list)
            buffer_printf(&list, "[]");
    }
    compile_write_error(compiler, "no record has the %s \"%.*s\"\n  %s%s `tfrd inspect` describes every key%s",
                        compiler->expression->wants_list ? "feature list" : "key", (int)MIN(wanted.size, 256),
                        wanted.data, list.data ? (char *)list.data : "", best ? "?" : ";",
                        wanted.size && wanted.data[0] == '@' ? "\n  the built-in sources are @index, @valid and @record"
                                                             : "");
    buffer_deinit(&list);
    return TFRD_ERROR_USAGE;
}

/* The first argument of the first step of this name, or NULL. */
static const struct argument *first_argument(const struct expression *expression, const char *step)
{
    for (size_t i = 0; i < expression->step_count; i++) {
        if (word_is(expression->steps[i].name, step) && expression->steps[i].argument_count)
            return &expression->steps[i].arguments[0];
    }
    return NULL;
}

/* A key that never has a value takes its type from its default, else from its empty lists. */
static unsigned guess_kind(const struct compiler *compiler)
{
    const struct argument *filling = first_argument(compiler->expression, "default");
    unsigned declared = compiler->key->declared & -compiler->key->declared;
    if (filling && filling->kind == ARGUMENT_STRING)
        return SCHEMA_BYTES;
    if (filling)
        return filling->is_integer && declared != SCHEMA_FLOAT ? SCHEMA_INT64 : SCHEMA_FLOAT;
    return declared ? declared : SCHEMA_INT64;
}

static int choose_kind(struct compiler *compiler)
{
    const struct argument *cast = first_argument(compiler->expression, "cast");
    unsigned kinds = compiler->key->kinds ? compiler->key->kinds : guess_kind(compiler);
    if (kinds == (SCHEMA_FLOAT | SCHEMA_INT64) && cast && word_is(cast->text, "float32"))
        kinds = SCHEMA_FLOAT;
    if (kinds == (SCHEMA_FLOAT | SCHEMA_INT64))
        return compile_fail(compiler, "the key holds int64 in some records and float in others\n"
                                      "  add cast(float32) to read both");
    if (kinds & (kinds - 1))
        return compile_fail(compiler, "the key holds bytes in some records and numbers in others\n"
                                      "  leave it out, or read the shards of each kind apart");
    compiler->column->kind = kinds == SCHEMA_BYTES   ? EXAMPLE_BYTES
                             : kinds == SCHEMA_FLOAT ? EXAMPLE_FLOAT
                                                     : EXAMPLE_INT64;
    compiler->form->dtype = kinds == SCHEMA_BYTES ? TFRD_BYTES : kinds == SCHEMA_FLOAT ? TFRD_FLOAT32 : TFRD_INT64;
    return TFRD_OK;
}

/* One value a Feature makes no axis. With a default, no Feature is empty. */
static void describe_stored(struct compiler *compiler)
{
    const struct schema *schema = compiler->request->schema;
    const struct schema_key *key = compiler->key;
    struct column *column = compiler->column;
    struct form *form = compiler->form;
    uint64_t examples = schema->records - schema->unparsed;
    struct range count = range_is_known(key->count) ? key->count : (struct range){1, 1};
    bool has_gaps = key->is_list ? key->empty > 0 : key->filled < examples;
    if (has_gaps && column->has_default && !range_is_fixed(count))
        count.min = 1;
    if (has_gaps && !column->has_default && key->is_list)
        count.min = 0;

    form->axes = 0;
    form->has_steps = key->is_list;
    form->is_optional = !column->has_default && (key->is_list ? key->records < examples : has_gaps);
    if (key->is_list) {
        struct range steps = range_is_known(key->steps) ? key->steps : (struct range){0, 0};
        if (column->has_default && key->records < examples && !range_is_fixed(steps))
            steps.min = 0;
        form->axis[form->axes++] = axis_of(steps.min, steps.max);
    }
    if (count.min != 1 || count.max != 1)
        form->axis[form->axes++] = (struct form_axis){count, .has_splits = key->is_list && !range_is_fixed(count)};
    column->stored = *form;
}

int compile_stored_default(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct form *form = compiler->form;
    const struct schema_key *key = compiler->key;
    bool is_used = form->is_optional || key->empty;
    int code = compile_element(compiler, 0, &column->fallback);
    if (code)
        return code;
    column->has_default = true;
    if (is_used && form->dtype == TFRD_INT64 && range_is_known(form->ints))
        form->ints = (struct range){MIN(form->ints.min, column->fallback.integer),
                                    MAX(form->ints.max, column->fallback.integer)};
    if (is_used && form->dtype == TFRD_BYTES) {
        struct schema_content *content = compile_allocate(compiler, sizeof *content);
        if (!content)
            return TFRD_ERROR_LIMIT;
        *content = key->content;
        schema_content_add(content, column->fallback.string);
        form->content = content;
    }
    describe_stored(compiler);
    return TFRD_OK;
}

static int compile_key(struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    const struct schema *schema = compiler->request->schema;
    if (schema->key_count == 0)
        return compile_fail(compiler, "the records are not Examples, or have no features\n"
                                      "  read their bytes with the expression @record");
    compiler->key = expression->wants_list ? NULL : schema_find(schema, expression->key, false);
    if (!compiler->key && !(compiler->key = schema_find(schema, expression->key, true)))
        return refuse_key(compiler);
    int code = choose_kind(compiler);
    if (code)
        return code;
    compiler->column->is_list = compiler->key->is_list;
    compiler->form->content = &compiler->key->content;
    if (compiler->form->dtype == TFRD_INT64)
        compiler->form->ints = compiler->key->ints;
    if (compiler->form->dtype == TFRD_INT64 && compiler->key->values > schema->records)
        compiler->column->cost_ns += compiler->key->values / MAX(schema->records, 1);
    describe_stored(compiler);
    return TFRD_OK;
}

int compile_source(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct form *form = compiler->form;
    form->ints = RANGE_UNKNOWN;
    column->source = compiler->expression->source;
    if (column->source == SOURCE_KEY)
        return compile_key(compiler);

    form->dtype = column->source == SOURCE_INDEX ? TFRD_INT64 : column->source == SOURCE_VALID ? TFRD_BOOL : TFRD_BYTES;
    if (column->source == SOURCE_RECORD) {
        struct schema_content *content = compile_allocate(compiler, sizeof *content);
        if (!content)
            return TFRD_ERROR_LIMIT;
        *content = compiler->request->schema->content;
        form->content = content;
    }
    column->stored = *form;
    return TFRD_OK;
}
