#include "feature/compile/expression.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macro.h"

#define SPACES " \t\r\n"
#define SHOWN_BEFORE 100 /* characters of a long expression before the caret */
#define SHOWN 200

struct parser {
    struct expression *expression;
    const char *at;
    uint8_t *next_string;
    double *next_number;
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

/* `at` is just after a backslash. One that starts no escape stands for itself. */
static uint8_t take_escape(const char **at)
{
    static const char names[] = "\"\\ntr", meanings[] = "\"\\\n\t\r";
    const char *next = *at, *name = *next ? strchr(names, *next) : NULL;
    if (name) {
        ++*at;
        return (uint8_t)meanings[name - names];
    }
    if (next[0] != 'x' || !isxdigit((unsigned char)next[1]) || !isxdigit((unsigned char)next[2]))
        return '\\';
    *at += 3;
    return (uint8_t)strtoul((char[]){next[1], next[2], '\0'}, NULL, 16);
}

static int parse_string(struct parser *parser, struct bytes *string)
{
    const char *at = parser->at + 1;
    uint8_t *start = parser->next_string;
    while (*at != '"') {
        if (!*at)
            return fail(parser, "this string has no closing quote");
        char c = *at++;
        *parser->next_string++ = c == '\\' ? take_escape(&at) : (uint8_t)c;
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

static int parse_list(struct parser *parser, struct argument *argument)
{
    *argument = (struct argument){.kind = ARGUMENT_LIST, .keyword = argument->keyword, .list = parser->next_number};
    do {
        struct argument item;
        int code = parse_number(parser, &item);
        if (code)
            return code;
        *parser->next_number++ = item.number;
        argument->list_size++;
    } while (accept(parser, ',') && peek(parser) != ']');
    return accept(parser, ']') ? TFRD_OK : fail(parser, "expected \",\" or \"]\"");
}

static int parse_argument(struct parser *parser, struct argument *argument)
{
    struct bytes word = take_word(parser);
    if (word.size && accept(parser, '=')) {
        argument->keyword = word;
        word = take_word(parser);
    }
    if (word_is(word, "nan") || word_is(word, "inf")) {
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
        return parse_string(parser, &argument->text);
    }
    return accept(parser, '[') ? parse_list(parser, argument) : parse_number(parser, argument);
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

static int parse_source(struct parser *parser)
{
    static const char *const specials[] = {
        [SOURCE_INDEX] = "@index", [SOURCE_VALID] = "@valid", [SOURCE_RECORD] = "@record"};
    struct expression *expression = parser->expression;
    if (peek(parser) == '"') {
        int code = parse_string(parser, &expression->key);
        expression->wants_list = strncmp(parser->at, "[]", 2) == 0;
        parser->at += expression->wants_list ? 2 : 0;
        return code;
    }
    struct bytes key = {(const uint8_t *)parser->at, strcspn(parser->at, SPACES "|")};
    if (!key.size)
        return fail(parser, "expected a key, @index, @valid or @record");
    for (int source = SOURCE_INDEX; source <= SOURCE_RECORD; source++) {
        if (word_is(key, specials[source]))
            expression->source = (enum source_kind)source;
    }
    parser->at += key.size;
    expression->wants_list = key.size > 2 && strncmp(parser->at - 2, "[]", 2) == 0;
    expression->key = (struct bytes){key.data, key.size - (expression->wants_list ? 2 : 0)};
    return TFRD_OK;
}

int expression_parse(struct expression *expression, const char *text, tfrd_error *error)
{
    size_t length = strlen(text);
    *expression = (struct expression){
        .text = text, .strings = malloc(length + 1), .numbers = malloc((length / 2 + 1) * sizeof(double))};
    if (!expression->strings || !expression->numbers)
        return error_memory(error);
    struct parser parser = {expression, text, expression->strings, expression->numbers, error};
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
        ok = buffer_printf(text, c < ' ' || c == 0x7f ? "\\x%02x" : c == '"' || c == '\\' ? "\\%c" : "%c", c);
    }
    return ok && buffer_printf(text, "\"");
}
