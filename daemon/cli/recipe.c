#include "cli/recipe.h"

#include "record/wire.h"

#define ONE_LINE 160

const char *recipe_content_name(const struct schema_content *content)
{
    uint64_t all = content->strings;
    return !all                                  ? NULL
           : content->jpeg == all                ? "jpeg"
           : content->png == all                 ? "png"
           : content->jpeg + content->png == all ? "image"
           : content->tensors == all             ? "tensor"
           : content->text == all                ? "text"
                                                 : "binary";
}

static bool compiles(const struct recipe *recipe, const struct buffer *expression)
{
    struct plan_feature feature = {"", (const char *)expression->data};
    struct plan_request request = {&feature, 1, 1, false, *recipe->limits};
    struct plan *plan = NULL;
    tfrd_error error;
    bool ok = expression->data && plan_new(&plan, &recipe->summary->schema, &request, &error) == TFRD_OK;
    plan_free(plan);
    return ok;
}

static const char *guess_steps(const struct recipe *recipe, const struct schema_key *key)
{
    const struct schema_content *content = &key->content;
    for (size_t i = 0; i < recipe->hint_count; i++) {
        if (strcmp(recipe->hints[i].name, key->name) == 0)
            return recipe->hints[i].expression;
    }
    if (content->strings && content->jpeg + content->png == content->strings && range_is_known(content->height)) {
        bool is_grey = content->channels.max == 1;
        if (range_is_fixed(content->height) && range_is_fixed(content->width))
            return is_grey ? "image(1)" : "image";
        return is_grey ? "image(1) | resize(224, 224)" : "image | resize(224, 224)";
    }
    if (content->strings && content->tensors == content->strings)
        return "tensor";
    if (content->strings && content->text < content->strings && range_is_fixed(content->size))
        return "raw(uint8)";
    if (key->is_list || key->count.max != 1 ||
        key->filled == recipe->summary->records - recipe->summary->schema.unparsed)
        return NULL;
    return key->kinds == SCHEMA_INT64 ? "default(0)" : key->kinds == SCHEMA_FLOAT ? "default(nan)" : "default(\"\")";
}

void recipe_expression(const struct recipe *recipe, const struct schema_key *key, struct buffer *expression)
{
    const char *steps = guess_steps(recipe, key);
    for (int is_ragged = 0; steps && is_ragged <= 1; is_ragged++) {
        expression->size = 0;
        expression_append_key(expression, (struct bytes){(const uint8_t *)key->name, key->name_size});
        buffer_printf(expression, "%s | %s%s", key->is_list ? "[]" : "", steps, is_ragged ? " | ragged" : "");
        if (compiles(recipe, expression))
            return;
    }
    expression->size = 0;
    if (!plan_append_stored(expression, &recipe->summary->schema, key) || !compiles(recipe, expression))
        expression->size = 0;
}

/* Bytes that are not UTF-8 are spelt as Python's file system encoding reads them. */
static bool append_python_string(struct buffer *call, struct bytes text)
{
    uint8_t quote = memchr(text.data, '"', text.size) && !memchr(text.data, '\'', text.size) ? '\'' : '"';
    bool is_utf8 = wire_is_utf8(text), ok = buffer_printf(call, "%c", quote);
    for (size_t i = 0; ok && i < text.size; i++) {
        uint8_t c = text.data[i];
        ok = buffer_printf(call,
                           c >= 0x80 && !is_utf8     ? "\\udc%02x"
                           : c < ' '                 ? "\\x%02x"
                           : c == quote || c == '\\' ? "\\%c"
                                                     : "%c",
                           c);
    }
    return ok && buffer_printf(call, "%c", quote);
}

static bool append_features(const struct recipe *recipe, struct buffer *call, const char *gap)
{
    const struct schema *schema = &recipe->summary->schema;
    struct buffer name = {0}, expression = {0};
    size_t count = 0;
    bool ok = true;
    for (const struct schema_key *key = schema->keys;
         ok && schema->unparsed * 2 <= schema->records && key < schema->keys + schema->key_count; key++) {
        bool is_shadowed = key > schema->keys && strcmp(key->name, key[-1].name) == 0;
        recipe_expression(recipe, key, &expression);
        name.size = 0;
        if (!expression.size || strlen(key->name) != key->name_size)
            continue;
        ok = buffer_printf(&name, "%s%s", key->name, is_shadowed ? "[]" : "") &&
             buffer_printf(call, "%s%s", count ? "," : "", count || *gap == '\n' ? gap : "") &&
             append_python_string(call, (struct bytes){name.data, name.size}) && buffer_printf(call, ": ") &&
             append_python_string(call, (struct bytes){expression.data, expression.size});
        count++;
    }
    buffer_deinit(&name);
    buffer_deinit(&expression);
    return ok && buffer_printf(call, "%s", !count ? "\"record\": \"@record\"" : *gap == '\n' ? ",\n" : "");
}

static bool write_call(const struct recipe *recipe, struct buffer *call, const char *gap)
{
    const struct summary *summary = recipe->summary;
    bool is_list = recipe->source_count > 1, ok = buffer_printf(call, "tfrd.Loader(%s", is_list ? "[" : "");
    for (size_t i = 0; ok && i < recipe->source_count; i++)
        ok = buffer_printf(call, "%s", i ? ", " : "") && append_python_string(call, bytes_of(recipe->sources[i]));
    bool skips = summary->skipped || (summary->schema.unparsed && summary->schema.unparsed * 2 <= summary->records);
    return ok && buffer_printf(call, "%s, {", is_list ? "]" : "") && append_features(recipe, call, gap) &&
           buffer_printf(call, "}, batch_size=32%s)", skips ? ", on_error=\"skip\"" : "");
}

bool recipe_write(const struct recipe *recipe, struct buffer *call)
{
    bool ok = write_call(recipe, call, " ");
    if (!ok || call->size <= ONE_LINE)
        return ok;
    call->size = 0;
    return write_call(recipe, call, "\n    ");
}
