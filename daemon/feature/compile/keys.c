#include "feature/compile/keys.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/likeness.h"
#include "storage/name.h"

#define KEYS_SHOWN 12
#define MAX_COLUMN_KEYS 65536
#define MAX_PATTERN 1024 /* bytes, also once its braces are expanded */
#define MAX_BRACES 8
#define MAX_DIGITS 9

static struct bytes name_of(const struct schema_key *key)
{
    return (struct bytes){(const uint8_t *)key->name, key->name_size};
}

/* Lists the keys most like the wanted one, or else the first few. */
static void suggest_keys(struct buffer *text, const struct schema *schema, struct bytes wanted)
{
    unsigned best = 0;
    for (size_t i = 0; i < schema->key_count; i++) {
        unsigned score = likeness(wanted, name_of(&schema->keys[i]));
        best = MAX(best, score);
    }
    buffer_printf(text, best ? "did you mean" : "the keys are");
    for (size_t i = 0, shown = 0; i < schema->key_count && shown <= KEYS_SHOWN && text->size < 2048; i++) {
        const struct schema_key *key = &schema->keys[i];
        if (best && likeness(wanted, name_of(key)) < MAX(best - 1, 1))
            continue;
        buffer_printf(text, shown ? ", " : " ");
        if (shown++ == KEYS_SHOWN)
            buffer_printf(text, "...");
        else if (expression_append_key(text, name_of(key)) && key->is_list)
            buffer_printf(text, "[]");
    }
    buffer_printf(text, "%s `tfrd inspect` describes every key", best ? "?" : ";");
    if (wanted.size && wanted.data[0] == '@')
        buffer_printf(
            text,
            "\n  the built-in sources are @index, @valid, @part, @record, @segments(OUTPUT) and @positions(OUTPUT)");
}

static int refuse_key(struct compiler *compiler, const char *complaint, struct bytes wanted)
{
    struct buffer advice = {0};
    suggest_keys(&advice, compiler->request->schema, wanted);
    compile_write_error(compiler, "%s \"%.*s\"\n  %s", complaint, (int)MIN(wanted.size, 256), wanted.data,
                        advice.data ? (char *)advice.data : "");
    buffer_deinit(&advice);
    return TFRD_ERROR_USAGE;
}

static const struct schema_key *look_up(const struct schema *schema, struct bytes name, bool wants_list)
{
    const struct schema_key *key = wants_list ? NULL : schema_find(schema, name, false);
    return key ? key : schema_find(schema, name, true);
}

const struct schema_key *keys_find(struct compiler *compiler, struct bytes name, bool wants_list)
{
    const struct schema_key *key = look_up(compiler->request->schema, name, wants_list);
    if (!key)
        refuse_key(compiler, wants_list ? "no record has the feature list" : "no record has the key", name);
    return key;
}

struct column_key *keys_add(struct compiler *compiler, const struct schema_key *key)
{
    struct column *column = compiler->column;
    size_t count = column->key_count;
    if (count == MAX_COLUMN_KEYS) {
        compile_write_error(compiler, "an expression reads at most %d keys\n  make several outputs", MAX_COLUMN_KEYS);
        return NULL;
    }
    bool is_full = (count & (count - 1)) == 0;
    struct column_key *keys = is_full ? reallocarray(column->keys, MAX(2 * count, 1), sizeof *keys) : column->keys;
    if (!keys) {
        (void)error_memory(compiler->error);
        return NULL;
    }
    column->keys = keys;
    keys[count] =
        (struct column_key){.place = (size_t)(key - compiler->request->schema->keys), .is_list = key->is_list};
    return &keys[column->key_count++];
}

static int add_named(struct compiler *compiler, struct bytes name, bool wants_list)
{
    const struct schema_key *key = keys_find(compiler, name, wants_list);
    return key && keys_add(compiler, key) ? TFRD_OK : compiler->error->code;
}

static int compare_keys(const void *left, const void *right, void *context)
{
    const struct column_key *a = left, *b = right;
    int order = name_compare(keys_stored(context, a)->name, keys_stored(context, b)->name);
    return order ? order : (a->place > b->place) - (a->place < b->place);
}

/* Feature lists match only if they are asked for, or if no context feature does. */
static int add_wildcard_matches(struct compiler *compiler, const char *pattern, bool wants_list)
{
    const struct schema *schema = compiler->request->schema;
    struct column *column = compiler->column;
    size_t first = column->key_count;
    for (int is_list = wants_list; is_list <= 1 && column->key_count == first; is_list++) {
        for (size_t i = 0; i < schema->key_count; i++) {
            const struct schema_key *key = &schema->keys[i];
            if (key->is_list == is_list && fnmatch(pattern, key->name, FNM_NOESCAPE) == 0 && !keys_add(compiler, key))
                return compiler->error->code;
        }
    }
    if (column->key_count == first)
        return refuse_key(compiler, "no key matches the pattern", bytes_of(pattern));
    qsort_r(column->keys + first, column->key_count - first, sizeof *column->keys, compare_keys, compiler);
    return TFRD_OK;
}

struct expansion {
    struct compiler *compiler;
    bool wants_list;
    char name[MAX_PATTERN + 1]; /* as far as it has been expanded */
};

static int expand(struct expansion *expansion, size_t size, const char *rest);

/* Reads "FIRST..LAST}". A number with leading zeros gives all their width. */
static bool read_range(const char *inside, long *first, long *last, int *width)
{
    size_t first_size = strspn(inside, "0123456789");
    if (first_size == 0 || first_size > MAX_DIGITS || strncmp(inside + first_size, "..", 2) != 0)
        return false;
    const char *second = inside + first_size + 2;
    size_t last_size = strspn(second, "0123456789");
    if (last_size == 0 || last_size > MAX_DIGITS || second[last_size] != '}')
        return false;
    *first = strtol(inside, NULL, 10);
    *last = strtol(second, NULL, 10);
    bool has_zeros = (first_size > 1 && inside[0] == '0') || (last_size > 1 && second[0] == '0');
    *width = has_zeros ? (int)MAX(first_size, last_size) : 0;
    return true;
}

/* No choice is longer than the braces that it replaces, so the name cannot outgrow the pattern. */
static int expand_braces(struct expansion *expansion, size_t size, const char *inside, const char *rest)
{
    long first, last;
    int width, code = TFRD_OK;
    if (read_range(inside, &first, &last, &width)) {
        long step = first <= last ? 1 : -1;
        for (long number = first; !code && number != last + step; number += step) {
            int added = snprintf(expansion->name + size, sizeof expansion->name - size, "%0*ld", width, number);
            code = expand(expansion, size + (size_t)added, rest);
        }
        return code;
    }
    for (const char *choice = inside; !code && choice < rest;) {
        size_t added = strcspn(choice, ",}");
        memcpy(expansion->name + size, choice, added);
        code = expand(expansion, size + added, rest);
        choice += added + 1;
    }
    return code;
}

/* The first `size` bytes of the name are done, and `rest` of the pattern is not. */
static int expand(struct expansion *expansion, size_t size, const char *rest)
{
    const char *left = strchr(rest, '{');
    const char *right = left ? strchr(left, '}') : NULL;
    size_t plain = right ? (size_t)(left - rest) : strlen(rest);
    memcpy(expansion->name + size, rest, plain);
    if (right)
        return expand_braces(expansion, size + plain, left + 1, right + 1);

    expansion->name[size + plain] = '\0';
    struct bytes name = bytes_of(expansion->name);
    if (strpbrk(expansion->name, "*?[") && !look_up(expansion->compiler->request->schema, name, expansion->wants_list))
        return add_wildcard_matches(expansion->compiler, expansion->name, expansion->wants_list);
    return add_named(expansion->compiler, name, expansion->wants_list);
}

int keys_add_matching(struct compiler *compiler, const struct key_name *pattern)
{
    struct bytes name = pattern->name;
    if (pattern->is_quoted || look_up(compiler->request->schema, name, pattern->wants_list))
        return add_named(compiler, name, pattern->wants_list);
    size_t braces = 0;
    for (size_t i = 0; i < name.size; i++)
        braces += name.data[i] == '{';
    if (name.size > MAX_PATTERN || braces > MAX_BRACES)
        return compile_fail(compiler, "a pattern has at most %d bytes and %d pairs of braces\n  write several",
                            MAX_PATTERN, MAX_BRACES);
    char text[MAX_PATTERN + 1] = "";
    memcpy(text, name.data, name.size);
    struct expansion expansion = {compiler, pattern->wants_list};
    return expand(&expansion, 0, text);
}
