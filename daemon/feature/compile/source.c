#include "feature/compile/source.h"

#include <inttypes.h>
#include <stdio.h>

#include "feature/compile/keys.h"

#define BOTH_NUMBERS (SCHEMA_FLOAT | SCHEMA_INT64)

/* The first argument of the first step of this name, or NULL. */
static const struct argument *first_argument(const struct expression *expression, const char *step)
{
    for (size_t i = 0; i < expression->step_count; i++) {
        if (bytes_are(expression->steps[i].name, step) && expression->steps[i].argument_count)
            return &expression->steps[i].arguments[0];
    }
    return NULL;
}

/* A key that never has a value takes its type from its default, else from its empty lists. */
static unsigned guess_kind(const struct compiler *compiler)
{
    const struct argument *fallback = first_argument(compiler->expression, "default");
    unsigned declared = compiler->key->declared & -compiler->key->declared;
    if (fallback && fallback->kind == ARGUMENT_STRING)
        return SCHEMA_BYTES;
    if (fallback)
        return fallback->is_integer && declared != SCHEMA_FLOAT ? SCHEMA_INT64 : SCHEMA_FLOAT;
    return declared ? declared : SCHEMA_INT64;
}

static const char *kinds_name(unsigned kinds)
{
    switch (kinds) {
    case SCHEMA_BYTES:
        return "bytes";
    case SCHEMA_FLOAT:
        return "float";
    case SCHEMA_INT64:
        return "int64";
    default:
        return kinds == BOTH_NUMBERS ? "int64 and float" : "bytes and numbers";
    }
}

/* `kinds` are those of all the source's keys together, and more than one. */
static int refuse_kinds(struct compiler *compiler, unsigned kinds)
{
    const struct column *column = compiler->column;
    const struct schema_key *first = NULL;
    for (size_t k = 0; k < column->source_keys; k++) {
        const struct schema_key *key = keys_stored(compiler, &column->keys[k]);
        bool is_the_cause =
            first && (kinds == BOTH_NUMBERS ? key->kinds != first->kinds : (key->kinds ^ first->kinds) & SCHEMA_BYTES);
        if (key->kinds && is_the_cause)
            return compile_fail(compiler, "stack needs keys of one type, but \"%s\" holds %s and \"%s\" holds %s\n  %s",
                                first->name, kinds_name(first->kinds), key->name, kinds_name(key->kinds),
                                kinds == BOTH_NUMBERS ? "add cast(float32) to read both" : "make a stack of each type");
        if (key->kinds && !first)
            first = key;
    }
    if (kinds == BOTH_NUMBERS)
        return compile_fail(compiler, "the key holds int64 in some records and float in others\n"
                                      "  add cast(float32) to read both");
    return compile_fail(compiler, "the key holds bytes in some records and numbers in others\n"
                                  "  leave it out, or read the shards of each kind apart");
}

static void set_kind(struct column_key *key, unsigned kind)
{
    if (kind == SCHEMA_BYTES) {
        key->kind = EXAMPLE_BYTES;
        key->form.dtype = TFRD_BYTES;
    } else if (kind == SCHEMA_FLOAT) {
        key->kind = EXAMPLE_FLOAT;
        key->form.dtype = TFRD_FLOAT32;
    } else {
        key->kind = EXAMPLE_INT64;
        key->form.dtype = TFRD_INT64;
    }
}

/* Whether int64 and floats may both be read as float32, because the steps make float32 of either. A stack has to say
 * so. */
static bool wants_float32(const struct expression *expression)
{
    const struct argument *cast = first_argument(expression, "cast");
    if (cast && bytes_are(cast->text, "float32"))
        return true;
    for (size_t i = 0; !cast && expression->source == SOURCE_KEY && i < expression->step_count; i++) {
        struct bytes name = expression->steps[i].name;
        if (bytes_are(name, "scale") || bytes_are(name, "normalize") || bytes_are(name, "log1p"))
            return true;
    }
    return false;
}

static int choose_kind(struct compiler *compiler)
{
    struct column *column = compiler->column;
    unsigned kinds = 0;
    for (size_t k = 0; k < column->source_keys; k++)
        kinds |= keys_stored(compiler, &column->keys[k])->kinds;
    if (!kinds)
        kinds = guess_kind(compiler);
    if (kinds == BOTH_NUMBERS && wants_float32(compiler->expression))
        kinds = SCHEMA_FLOAT;
    if (kinds & (kinds - 1))
        return refuse_kinds(compiler, kinds);
    for (size_t k = 0; k < column->source_keys; k++)
        set_kind(&column->keys[k], kinds);
    return TFRD_OK;
}

static uint64_t example_count(const struct schema *schema)
{
    return schema->records - schema->unparsed;
}

/* Whether some Feature of the key has no values. */
static bool has_gaps(const struct schema *schema, const struct schema_key *stored)
{
    return stored->is_list ? stored->empty > 0 : stored->filled < example_count(schema);
}

/* One value a Feature makes no axis. With a default, no Feature is empty. A key with no values has `usual` of them. */
static void describe_key(const struct compiler *compiler, struct column_key *key, struct range usual)
{
    const struct schema *schema = compiler->request->schema;
    const struct schema_key *stored = keys_stored(compiler, key);
    struct form *form = &key->form;
    struct range count = range_is_known(stored->count) ? stored->count : usual;
    bool is_always_there = stored->records == example_count(schema);
    if (has_gaps(schema, stored) && key->has_default && !range_is_fixed(count))
        count.min = 1;
    if (has_gaps(schema, stored) && !key->has_default && key->is_list)
        count.min = 0;

    form->axes = 0;
    form->has_steps = key->is_list;
    form->is_optional = !key->has_default && (key->is_list ? !is_always_there : has_gaps(schema, stored));
    if (key->is_list) {
        struct range steps = range_is_known(stored->steps) ? stored->steps : (struct range){0, 0};
        if (key->has_default && !is_always_there && !range_is_fixed(steps))
            steps.min = 0;
        form->axis[form->axes++] = axis_of(steps.min, steps.max);
    }
    if (count.min != 1 || count.max != 1)
        form->axis[form->axes++] = (struct form_axis){count, .has_splits = key->is_list && !range_is_fixed(count)};
}

static void describe_shape(char *text, size_t size, const struct form *form)
{
    size_t used = (size_t)snprintf(text, size, "%s", form->axes ? "" : "1");
    for (unsigned a = 0; a < form->axes; a++) {
        struct range range = form->axis[a].size;
        used += (size_t)snprintf(text + used, size - used, "%s%" PRId64, a ? " steps of " : "", range.min);
        if (!range_is_fixed(range))
            used += (size_t)snprintf(text + used, size - used, " to %" PRId64, range.max);
    }
    if (form->has_steps && form->axes == 1)
        snprintf(text + used, size - used, " steps");
}

/* Widens `form` so that it covers one more key of a stack. Fails if the key cannot be stacked with those before it. */
static bool merge_form(struct form *form, const struct form *other, bool is_strict)
{
    if (form->axes != other->axes || form->has_steps != other->has_steps)
        return false;
    for (unsigned a = 0; a < form->axes; a++) {
        struct range *size = &form->axis[a].size, next = other->axis[a].size;
        bool are_equal = size->min == next.min && size->max == next.max;
        if (is_strict ? !are_equal : size->max < next.min || next.max < size->min)
            return false;
        *size = (struct range){MIN(size->min, next.min), MAX(size->max, next.max)};
    }
    form->is_optional |= other->is_optional;
    return true;
}

static uint64_t presence_of(const struct schema_key *key)
{
    return key->is_list ? key->records : key->filled;
}

static int check_stacked_key(struct compiler *compiler, const struct column_key *key)
{
    const struct column_key *first = compiler->column->keys;
    const struct schema_key *a = compiler->key, *b = keys_stored(compiler, key);
    if (form_has_splits(&key->form))
        return compile_fail(compiler, "the steps of \"%s\" are of unlike lengths, and cannot be stacked\n  %s", b->name,
                            range_is_fixed(b->count) ? "put default(v) right after the stack"
                                                     : "read it as an output of its own");
    if (!merge_form(compiler->form, &key->form, compile_is_strict(compiler))) {
        char a_shape[128], b_shape[128];
        describe_shape(a_shape, sizeof a_shape, &first->form);
        describe_shape(b_shape, sizeof b_shape, &key->form);
        return compile_fail(compiler,
                            "stack needs keys of one length, but \"%s\" has %s and \"%s\" has %s\n"
                            "  make a stack of each length",
                            a->name, a_shape, b->name, b_shape);
    }
    if (!key->has_default && compile_is_strict(compiler) && presence_of(a) != presence_of(b))
        return compile_fail(compiler,
                            "\"%s\" has values in %" PRIu64 " records, but \"%s\" in %" PRIu64 "\n"
                            "  put default(v) right after the stack, which fills in each key",
                            a->name, presence_of(a), b->name, presence_of(b));
    return TFRD_OK;
}

/* Sets the form of each of the source's keys, and from those the compiler's. It leaves the facts alone. */
static int describe_source(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct range usual = {1, 1};
    for (size_t k = 0; k < column->source_keys; k++) {
        struct range count = keys_stored(compiler, &column->keys[k])->count;
        usual = range_is_known(count) ? count : usual;
    }
    for (size_t k = 0; k < column->source_keys; k++)
        describe_key(compiler, &column->keys[k], usual);
    struct form_facts facts = compiler->form->facts;
    *compiler->form = column->keys[0].form;
    compiler->form->facts = facts;

    int code = TFRD_OK;
    if (column->source == SOURCE_STACK) {
        for (size_t k = 0; !code && k < column->source_keys; k++)
            code = check_stacked_key(compiler, &column->keys[k]);
        if (!code)
            code = compile_add_axis(compiler, axis_of((int64_t)column->source_keys, (int64_t)column->source_keys));
        form_forget_axes(compiler->form);
    }
    column->stored = *compiler->form;
    return code;
}

static void gather_facts(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct form_facts *facts = &compiler->form->facts;
    facts->content = column->source == SOURCE_KEY ? &compiler->key->content : NULL;
    if (column->keys[0].kind != EXAMPLE_INT64)
        return;
    struct range ints = {INT64_MAX, INT64_MIN};
    for (size_t k = 0; k < column->source_keys; k++) {
        const struct schema_key *key = keys_stored(compiler, &column->keys[k]);
        if (range_is_known(key->ints))
            ints = (struct range){MIN(ints.min, key->ints.min), MAX(ints.max, key->ints.max)};
        column->cost_ns += key->values / MAX(compiler->request->schema->records, 1);
    }
    facts->ints = ints;
}

int compile_stored_default(struct compiler *compiler)
{
    const struct schema *schema = compiler->request->schema;
    struct column *column = compiler->column;
    union element fallback;
    int code = compile_element(compiler, 0, &fallback);
    if (code)
        return code;
    bool is_used = false;
    for (size_t k = 0; k < column->source_keys; k++) {
        const struct schema_key *stored = keys_stored(compiler, &column->keys[k]);
        column->keys[k].fallback = fallback;
        is_used |=
            has_gaps(schema, stored) || (stored->records < example_count(schema) && range_is_fixed(stored->steps));
    }
    return compile_add_constant(compiler, &fallback, is_used ? REACH_SOME : REACH_NONE);
}

static int add_source_keys(struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    if (compiler->request->schema->key_count == 0)
        return compile_fail(compiler, "the records are not Examples, or have no features\n"
                                      "  read their bytes with the expression @record");
    if (expression->source == SOURCE_KEY) {
        const struct schema_key *key = keys_find(compiler, expression->key, expression->wants_list);
        return key && keys_add(compiler, key) ? TFRD_OK : compiler->error->code;
    }
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < expression->stacked_count; i++)
        code = keys_add_matching(compiler, &expression->stacked[i]);
    return code;
}

static int compile_keys(struct compiler *compiler)
{
    const struct expression *expression = compiler->expression;
    struct column *column = compiler->column;
    int code = add_source_keys(compiler);
    if (code)
        return code;
    column->source_keys = column->key_count;
    column->is_list = column->keys[0].is_list;
    compiler->key = keys_stored(compiler, &column->keys[0]);
    for (size_t k = 0; k < column->source_keys; k++)
        column->keys[k].has_default = expression->step_count && bytes_are(expression->steps[0].name, "default");
    code = choose_kind(compiler);
    if (code)
        return code;
    gather_facts(compiler);
    return describe_source(compiler);
}

int compile_source(struct compiler *compiler)
{
    struct column *column = compiler->column;
    struct form *form = compiler->form;
    form->facts.ints = RANGE_UNKNOWN;
    column->source = compiler->expression->source;
    switch (column->source) {
    case SOURCE_KEY:
    case SOURCE_STACK:
        return compile_keys(compiler);
    case SOURCE_INDEX:
    case SOURCE_PART:
        form->dtype = TFRD_INT64;
        break;
    case SOURCE_VALID:
        form->dtype = TFRD_BOOL;
        break;
    case SOURCE_RECORD:
        form->dtype = TFRD_BYTES;
        form->facts.content = &compiler->request->schema->content;
        break;
    }
    column->stored = *form;
    return TFRD_OK;
}

int compile_integer_key(struct compiler *compiler, struct bytes name, size_t *number, struct range *range)
{
    const struct schema_key *stored = keys_find(compiler, name, false);
    if (!stored)
        return TFRD_ERROR_USAGE;
    if (stored->is_list || stored->kinds != SCHEMA_INT64 || stored->count.max != 1)
        return compile_fail(compiler, "\"%s\" does not hold one int64 a record\n  `tfrd inspect` describes every key",
                            stored->name);
    const struct schema *schema = compiler->request->schema;
    bool is_needed_everywhere = compile_is_strict(compiler) && !compiler->form->is_optional;
    if (has_gaps(schema, stored) && is_needed_everywhere)
        return compile_fail(compiler,
                            "\"%s\" is absent, null or empty in %" PRIu64 " of %" PRIu64 " records\n"
                            "  on_error=\"skip\" turns those into filler rows",
                            stored->name, schema->records - stored->filled, schema->records);
    struct column_key *key = keys_add(compiler, stored);
    if (!key)
        return compiler->error->code;
    set_kind(key, SCHEMA_INT64);
    describe_key(compiler, key, (struct range){1, 1});
    *number = compiler->column->key_count - 1;
    *range = stored->ints;
    return TFRD_OK;
}
