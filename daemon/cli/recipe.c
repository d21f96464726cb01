#include "cli/recipe.h"

#include "cli/guess.h"
#include "record/wire.h"

#define ONE_LINE 160

static bool compiles(const struct recipe *recipe, const struct buffer *expression)
{
    struct plan_feature feature = {"", (const char *)expression->data};
    struct plan_request request = {
        .features = &feature, .feature_count = 1, .batch_size = 1, .limits = *recipe->limits};
    struct plan *plan = NULL;
    tfrd_error error;
    bool ok = expression->data && plan_new(&plan, &recipe->summary->schema, &request, &error) == TFRD_OK;
    plan_free(plan);
    return ok;
}

static const char *find_hint(const struct recipe *recipe, const struct schema_key *key)
{
    for (size_t i = 0; i < recipe->hint_count; i++) {
        if (strcmp(recipe->hints[i].name, key->name) == 0)
            return recipe->hints[i].expression;
    }
    return NULL;
}

/* Says whether the key can be read with these steps, if need be with `ragged` after them. */
static bool try_steps(const struct recipe *recipe, const struct schema_key *key, const char *steps,
                      struct buffer *expression)
{
    expression->size = 0;
    if (!expression_append_key(expression, (struct bytes){(const uint8_t *)key->name, key->name_size}) ||
        !buffer_printf(expression, "%s | %s", key->is_list ? "[]" : "", steps))
        return false;
    return compiles(recipe, expression) || (buffer_printf(expression, " | ragged") && compiles(recipe, expression));
}

void recipe_expression(const struct recipe *recipe, const struct schema_key *key, struct buffer *expression,
                       struct buffer *note)
{
    const struct schema *schema = &recipe->summary->schema;
    expression->size = 0;
    if (recipe->described) {
        buffer_printf(expression, "%s", recipe->described[key - schema->keys].expression);
        return;
    }
    const char *hint = find_hint(recipe, key);
    struct guess guess = guess_steps(key, recipe->summary->records - schema->unparsed);
    const char *steps = hint ? hint : guess.steps;
    bool fits = *steps && try_steps(recipe, key, steps, expression);
    if (note && !hint && *guess.note && (fits || !*steps))
        buffer_printf(note, "%s", guess.note);
    if (fits)
        return;
    expression->size = 0;
    if (!plan_append_stored(expression, schema, key) || !compiles(recipe, expression))
        expression->size = 0;
}

/* Bytes that are not UTF-8 are spelt as Python's file system encoding reads them. */
static bool append_python_string(struct buffer *call, struct bytes text)
{
    uint8_t quote = memchr(text.data, '"', text.size) && !memchr(text.data, '\'', text.size) ? '\'' : '"';
    bool is_utf8 = wire_is_utf8(text);
    bool ok = buffer_printf(call, "%c", quote);
    for (size_t i = 0; ok && i < text.size; i++) {
        uint8_t c = text.data[i];
        if (c >= 0x80 && !is_utf8)
            ok = buffer_printf(call, "\\udc%02x", c);
        else if (c < ' ')
            ok = buffer_printf(call, "\\x%02x", c);
        else
            ok = buffer_printf(call, c == quote || c == '\\' ? "\\%c" : "%c", c);
    }
    return ok && buffer_printf(call, "%c", quote);
}

/* A feature list keeps its "[]" only where a context feature has the same name. */
static bool append_feature(const struct schema *schema, const struct schema_key *key, const struct buffer *expression,
                           struct buffer *call)
{
    bool is_shadowed = key > schema->keys && strcmp(key->name, key[-1].name) == 0;
    struct buffer name = {0};
    bool ok = buffer_printf(&name, "%s%s", key->name, is_shadowed ? "[]" : "") &&
              append_python_string(call, (struct bytes){name.data, name.size}) && buffer_printf(call, ": ") &&
              append_python_string(call, (struct bytes){expression->data, expression->size});
    buffer_deinit(&name);
    return ok;
}

static bool has_mostly_examples(const struct summary *summary)
{
    return summary->schema.unparsed * 2 <= summary->schema.records;
}

static bool append_features(const struct recipe *recipe, struct buffer *call, bool is_one_line)
{
    const struct schema *schema = &recipe->summary->schema;
    size_t key_count = has_mostly_examples(recipe->summary) ? schema->key_count : 0;
    struct buffer expression = {0};
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < key_count; i++) {
        const struct schema_key *key = &schema->keys[i];
        recipe_expression(recipe, key, &expression, NULL);
        if (expression.size == 0 || strlen(key->name) != key->name_size)
            continue;
        if (is_one_line)
            ok = buffer_printf(call, "%s", count ? ", " : "");
        else
            ok = buffer_printf(call, "%s\n    ", count ? "," : "");
        ok = ok && append_feature(schema, key, &expression, call);
        count++;
    }
    buffer_deinit(&expression);
    if (count == 0)
        return ok && buffer_printf(call, "\"record\": \"@record\"");
    return ok && buffer_printf(call, "%s", is_one_line ? "" : ",\n");
}

static bool append_sources(const struct recipe *recipe, struct buffer *call)
{
    bool is_list = recipe->source_count > 1;
    bool ok = buffer_printf(call, "%s", is_list ? "[" : "");
    for (size_t i = 0; ok && i < recipe->source_count; i++)
        ok = buffer_printf(call, "%s", i ? ", " : "") && append_python_string(call, bytes_of(recipe->sources[i]));
    return ok && buffer_printf(call, "%s", is_list ? "]" : "");
}

static bool write_call(const struct recipe *recipe, struct buffer *call, bool is_one_line)
{
    const struct summary *summary = recipe->summary;
    bool skips =
        summary->skipped || summary->needs_skipping || (summary->schema.unparsed && has_mostly_examples(summary));
    bool ok = buffer_printf(call, "tfrd.Loader(") && append_sources(recipe, call) && buffer_printf(call, ", {") &&
              append_features(recipe, call, is_one_line) && buffer_printf(call, "}");
    if (ok && recipe->split)
        ok = buffer_printf(call, ", split=") && append_python_string(call, bytes_of(recipe->split));
    for (size_t i = 0; ok && i < recipe->where_count; i++) {
        ok = buffer_printf(call, i ? ", " : ", where=[") && append_python_string(call, bytes_of(recipe->where[i])) &&
             buffer_printf(call, "%s", i + 1 == recipe->where_count ? "]" : "");
    }
    return ok && buffer_printf(call, ", batch_size=32%s)", skips ? ", on_error=\"skip\"" : "");
}

bool recipe_write(const struct recipe *recipe, struct buffer *call)
{
    bool ok = write_call(recipe, call, true);
    if (!ok || call->size <= ONE_LINE)
        return ok;
    call->size = 0;
    return write_call(recipe, call, false);
}
