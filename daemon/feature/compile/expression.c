#include "feature/compile/expression.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"
#include "feature/compile/escape.h"

#define SPACES " \t\r\n"
#define SHOWN_BEFORE 100 /* characters of a long expression before the caret */
#define SHOWN 200

struct parser {
    struct expression *expression;
    const char *at;
    uint8_t *next_string;
    size_t item_count;
    const struct schema *schema; /* or NULL */
    tfrd_error *error;
};

void expression_point(const char *text, const void *at, tfrd_error *error)
{
    char rest[sizeof error->message], shown[SHOWN + 1];
    char *line_end = error->message + strcspn(error->message, "\n");
    snprintf(rest, sizeof rest, "%s", line_end);
    *line_end = '\0';

    size_t offset = (size_t)((const char *)at - text), skipped = offset - MIN(offset, SHOWN_BEFORE);
    int column = 0;
    snprintf(shown, sizeof shown, "%s", text + skipped);
    for (size_t i = 0; shown[i]; i++) {
        column += i < offset - skipped && (shown[i] & 0xc0) != 0x80;
        if (strchr(SPACES, shown[i]))
            shown[i] = ' ';
    }
    error_append(error, "\n  %s\n  %*s^%s", shown, column, "", rest);
}

static int fail(struct parser *parser, const char *message)
{
    error_write(parser->error, TFRD_ERROR_USAGE, "%s", message);
    expression_point(parser->expression->text, parser->at, parser->error);
    return TFRD_ERROR_USAGE;
}

static char peek(struct parser *parser)
{
    parser->at += strspn(parser->at, SPACES);
    return *parser->at;
}

static bool accept(struct parser *parser, char wanted)
{
    bool found = peek(parser) == wanted;
    parser->at += found;
    return found;
}

static struct bytes take_word(struct parser *parser)
{
    peek(parser);
    const char *start = parser->at;
    while (isalpha((unsigned char)*parser->at) || *parser->at == '_' ||
           (parser->at > start && isdigit((unsigned char)*parser->at)))
        parser->at++;
    return (struct bytes){(const uint8_t *)start, (size_t)(parser->at - start)};
}

/* A word that may be a key, such as image/height. */
static struct bytes take_long_word(struct parser *parser)
{
    unsigned char first = (unsigned char)peek(parser);
    struct bytes word = {(const uint8_t *)parser->at, 0};
    if (isalpha(first) || first == '_' || first >= 0x80)
        word.size = strcspn(parser->at, SPACES ",()=|\"");
    parser->at += word.size;
    return word;
}

static int parse_string(struct parser *parser, enum escapes escapes, struct bytes *string)
{
    const char *at = parser->at + 1;
    uint8_t *start = parser->next_string;
    while (*at != '"') {
        if (!*at)
            return fail(parser, "this string has no closing quote");
        if (*at != '\\') {
            *parser->next_string++ = (uint8_t)*at++;
        } else if (!escape_read(&at, &parser->next_string, escapes)) {
            parser->at = at;
            return fail(parser, "this \\u is not followed by a character's four hexadecimal digits\n"
                                "  write a backslash as \\\\, and a single byte as \\xNN");
        }
    }
    parser->at = at + 1;
    *string = (struct bytes){start, (size_t)(parser->next_string - start)};
    return TFRD_OK;
}

static int parse_number(struct parser *parser, struct argument *argument)
{
    char *end, *integer_end;
    peek(parser);
    argument->kind = ARGUMENT_NUMBER;
    argument->number = strtod(parser->at, &end);
    if (end == parser->at)
        return fail(parser, *end == '\'' ? "strings go in double quotes" : "expected a number, a word or a string");
    errno = 0;
    argument->integer = strtoll(parser->at, &integer_end, 10);
    argument->is_integer = integer_end == end && errno == 0;
    parser->at = end;
    if (!accept(parser, '/'))
        return TFRD_OK;

    double divisor = strtod(parser->at, &end);
    if (end == parser->at || divisor == 0)
        return fail(parser, "expected a number other than 0 to divide by");
    parser->at = end;
    argument->number /= divisor;
    argument->is_integer = false;
    return TFRD_OK;
}

static int parse_item(struct parser *parser, struct list_item *item, double *number)
{
    bool is_string = peek(parser) == '"';
    *item = (struct list_item){.kind = ITEM_STRING, .at = parser->at};
    *number = NAN;
    if (is_string)
        return parse_string(parser, ESCAPES_JSON, &item->text);
    if (isalpha((unsigned char)*parser->at) && strncasecmp(parser->at, "nan", 3) != 0 &&
        strncasecmp(parser->at, "inf", 3) != 0)
        return fail(parser, "a list holds numbers, or strings in double quotes");
    struct argument read;
    int code = parse_number(parser, &read);
    if (code)
        return code;
    item->kind = read.is_integer ? ITEM_INTEGER : ITEM_REAL;
    item->integer = read.integer;
    *number = read.number;
    return TFRD_OK;
}

static int parse_list(struct parser *parser, struct argument *argument)
{
    struct list_item *items = parser->expression->items + parser->item_count;
    double *numbers = parser->expression->numbers + parser->item_count;
    *argument = (struct argument){.kind = ARGUMENT_LIST, .keyword = argument->keyword, .list = numbers, .items = items};
    while (!accept(parser, ']')) {
        int code = parse_item(parser, items++, numbers++);
        if (code)
            return code;
        parser->item_count++;
        argument->list_size++;
        if (!accept(parser, ',') && peek(parser) != ']')
            return fail(parser, "expected \",\" or \"]\"");
    }
    return TFRD_OK;
}

static int parse_value(struct parser *parser, enum escapes escapes, struct argument *argument)
{
    struct bytes word = take_long_word(parser);
    if (bytes_are(word, "nan") || bytes_are(word, "inf")) {
        argument->number = word.data[0] == 'n' ? NAN : INFINITY;
        return TFRD_OK;
    }
    if (word.size) {
        argument->kind = ARGUMENT_WORD;
        argument->text = word;
        return TFRD_OK;
    }
    if (peek(parser) == '"') {
        argument->kind = ARGUMENT_STRING;
        return parse_string(parser, escapes, &argument->text);
    }
    return accept(parser, '[') ? parse_list(parser, argument) : parse_number(parser, argument);
}

static int parse_argument(struct parser *parser, struct argument *argument)
{
    const char *start = parser->at;
    struct bytes word = take_word(parser);
    if (word.size && accept(parser, '='))
        argument->keyword = word;
    else
        parser->at = start;
    return parse_value(parser, ESCAPES_PLAIN, argument);
}

static int parse_step(struct parser *parser, struct step *step)
{
    step->text = step->name = take_word(parser);
    if (!step->name.size)
        return fail(parser, "expected the name of a step");
    if (!accept(parser, '('))
        return TFRD_OK;
    while (!accept(parser, ')')) {
        if (step->argument_count == EXPRESSION_MAX_ARGUMENTS)
            return fail(parser, "too many arguments");
        int code = parse_argument(parser, &step->arguments[step->argument_count++]);
        if (code)
            return code;
        if (!accept(parser, ',') && peek(parser) != ')')
            return fail(parser, "expected \",\" or \")\"");
    }
    step->text.size = (size_t)((const uint8_t *)parser->at - step->text.data);
    return TFRD_OK;
}

static int parse_quoted_key(struct parser *parser, struct bytes *key, bool *wants_list)
{
    int code = parse_string(parser, ESCAPES_PLAIN, key);
    *wants_list = strncmp(parser->at, "[]", 2) == 0;
    parser->at += *wants_list ? 2 : 0;
    return code;
}

/* Takes the "[]" off an unquoted key, and says whether there was one. */
static bool strip_brackets(struct bytes *key)
{
    bool has_brackets = key->size > 2 && memcmp(key->data + key->size - 2, "[]", 2) == 0;
    key->size -= has_brackets ? 2 : 0;
    return has_brackets;
}

/* A key or a pattern. A comma between braces belongs to it. */
static int parse_stacked_key(struct parser *parser, struct key_name *key)
{
    bool is_quoted = peek(parser) == '"';
    const char *start = parser->at;
    *key = (struct key_name){.is_quoted = is_quoted};
    if (is_quoted)
        return parse_quoted_key(parser, &key->name, &key->wants_list);
    bool is_in_braces = false;
    for (; !strchr(is_in_braces ? SPACES ")|" : SPACES ",)|", *parser->at); parser->at++)
        is_in_braces = *parser->at == '{' || (is_in_braces && *parser->at != '}');
    key->name = (struct bytes){(const uint8_t *)start, (size_t)(parser->at - start)};
    key->wants_list = strip_brackets(&key->name);
    return key->name.size ? TFRD_OK : fail(parser, "expected a key or a pattern\n  write stack(a, b), or stack(a_*)");
}

/* The parser is just after the "(". */
static int parse_stack(struct parser *parser)
{
    struct expression *expression = parser->expression;
    do {
        int code = parse_stacked_key(parser, &expression->stacked[expression->stacked_count++]);
        if (code)
            return code;
    } while (accept(parser, ',') && peek(parser) != ')');
    if (!accept(parser, ')'))
        return fail(parser,
                    "expected \",\" or \")\"\n  a key with spaces goes in double quotes, and steps follow the stack");
    return TFRD_OK;
}

static bool is_stored(const struct parser *parser, struct bytes key)
{
    if (!parser->schema)
        return false;
    bool wants_list = strip_brackets(&key);
    return schema_find(parser->schema, key, true) || (!wants_list && schema_find(parser->schema, key, false));
}

static enum source_kind built_in_source(const struct parser *parser, struct bytes word)
{
    if (bytes_are(word, "@index"))
        return SOURCE_INDEX;
    if (bytes_are(word, "@valid"))
        return SOURCE_VALID;
    if (bytes_are(word, "@record"))
        return SOURCE_RECORD;
    if (bytes_are(word, "@part") && !is_stored(parser, word))
        return SOURCE_PART;
    return SOURCE_KEY;
}

static int parse_source(struct parser *parser)
{
    struct expression *expression = parser->expression;
    if (peek(parser) == '"')
        return parse_quoted_key(parser, &expression->key, &expression->wants_list);
    const char *start = parser->at;
    expression->key = (struct bytes){(const uint8_t *)start, strcspn(start, SPACES "|")};
    if (!expression->key.size)
        return fail(parser, "expected a key, stack(...), @index, @valid, @part or @record");

    if (!is_stored(parser, expression->key) && bytes_are(take_word(parser), "stack") && accept(parser, '(')) {
        int code = parse_stack(parser);
        expression->key.size = (size_t)(parser->at - start);
        expression->source = is_stored(parser, expression->key) ? SOURCE_KEY : SOURCE_STACK;
        return code;
    }
    parser->at = start + expression->key.size;
    expression->source = built_in_source(parser, expression->key);
    expression->wants_list = strip_brackets(&expression->key);
    return TFRD_OK;
}

/* Each item of a list, and each key of a stack, follows a bracket or a comma of its own. */
static bool allocate(struct expression *expression, const char *text)
{
    size_t most = 1;
    for (const char *at = text; *at; at++)
        most += *at == ',' || *at == '[';
    *expression = (struct expression){.text = text,
                                      .strings = malloc(strlen(text) + 1),
                                      .numbers = reallocarray(NULL, most, sizeof *expression->numbers),
                                      .items = reallocarray(NULL, most, sizeof *expression->items),
                                      .stacked = reallocarray(NULL, most, sizeof *expression->stacked)};
    return expression->strings && expression->numbers && expression->items && expression->stacked;
}

int expression_parse_constant(struct expression *holder, const char *text, const char *at, struct argument *constant,
                              tfrd_error *error)
{
    if (!allocate(holder, text))
        return error_memory(error);
    struct parser parser = {.expression = holder, .at = at, .next_string = holder->strings, .error = error};
    *constant = (struct argument){0};
    int code = parse_value(&parser, ESCAPES_JSON, constant);
    if (!code && peek(&parser))
        return fail(&parser, "expected nothing after the constant");
    return code;
}

int expression_parse(struct expression *expression, const char *text, tfrd_error *error)
{
    return expression_parse_for(expression, text, NULL, error);
}

int expression_parse_for(struct expression *expression, const char *text, const struct schema *schema,
                         tfrd_error *error)
{
    if (!allocate(expression, text))
        return error_memory(error);
    struct parser parser = {expression, text, expression->strings, .schema = schema, .error = error};
    int code = parse_source(&parser);
    while (!code && peek(&parser)) {
        if (!accept(&parser, '|'))
            return fail(&parser, expression->step_count
                                     ? "expected \"|\" before the next step"
                                     : "expected \"|\" after the key\n  a key with spaces goes in double quotes");
        if (expression->step_count == EXPRESSION_MAX_STEPS)
            return fail(&parser, "an expression has at most 32 steps");
        code = parse_step(&parser, &expression->steps[expression->step_count++]);
    }
    return code;
}

void expression_deinit(struct expression *expression)
{
    free(expression->strings);
    free(expression->numbers);
    free(expression->items);
    free(expression->stacked);
}

bool expression_append_key(struct buffer *text, struct bytes key)
{
    bool is_plain = key.size > 0 && key.data[0] != '@' && key.data[key.size - 1] != ']';
    for (size_t i = 0; i < key.size; i++)
        is_plain &= key.data[i] > ' ' && !strchr("|\"\\\x7f", key.data[i]);
    if (is_plain)
        return buffer_printf(text, "%.*s", (int)key.size, key.data);
    bool ok = buffer_printf(text, "\"");
    for (size_t i = 0; ok && i < key.size; i++) {
        uint8_t c = key.data[i];
        if (c < ' ' || c == 0x7f)
            ok = buffer_printf(text, "\\x%02x", c);
        else
            ok = buffer_printf(text, c == '"' || c == '\\' ? "\\%c" : "%c", c);
    }
    return ok && buffer_printf(text, "\"");
}
