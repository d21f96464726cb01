#include "pack/json_parse.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

/* The one key of an object that stands for a number. Unicode sets this code point aside for a program's own use. */
#define NUMBER_KEY "\xef\xb7\x90"
#define FLAGS (JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL)

static size_t string_size(struct bytes rest)
{
    size_t size = 1;
    while (size < rest.size && rest.data[size] != '"')
        size += rest.data[size] == '\\' ? 2 : 1;
    return size < rest.size ? size + 1 : rest.size;
}

static bool is_in_word(uint8_t byte)
{
    return isalnum(byte) || byte == '+' || byte == '-' || byte == '.';
}

static size_t word_size(struct bytes rest)
{
    size_t size = 0;
    while (size < rest.size && is_in_word(rest.data[size]))
        size++;
    return size;
}

static bool is_beyond_jansson(struct bytes word)
{
    if (text_is_listed(word, "NaN,Infinity,-Infinity"))
        return true;
    return word.size >= 19 && word.data[0] != '0' && number_parse(word).form == FORM_DIGITS;
}

static bool mend(struct bytes rest, struct buffer *mended)
{
    mended->size = 0;
    while (rest.size) {
        size_t size = rest.data[0] == '"' ? string_size(rest) : word_size(rest);
        struct bytes token = {rest.data, size ? size : 1};
        bool is_added;
        if (is_beyond_jansson(token))
            is_added = buffer_printf(mended, "{\"" NUMBER_KEY "\":\"%.*s\"}", (int)token.size, token.data);
        else
            is_added = buffer_append(mended, token.data, token.size);
        if (!is_added)
            return false;
        rest = (struct bytes){rest.data + token.size, rest.size - token.size};
    }
    return true;
}

static const char *remedy_for(const json_error_t *failure, struct bytes line)
{
    switch (json_error_code(failure)) {
    case json_error_invalid_utf8:
        return "name the file's encoding, as in --encoding windows-1252";
    case json_error_duplicate_key:
        return "a record can hold each key once: rename or remove one";
    case json_error_numeric_overflow:
        return "no float holds that number: write it as a string, or as Infinity";
    case json_error_null_byte_in_key:
        return "rename the key";
    default:
        break;
    }
    if (strstr(failure->text, "invalid Unicode"))
        return "half of a surrogate pair has no UTF-8 form: in Python, write text.encode(errors='replace').decode()";
    line = text_trimmed(line);
    if (text_starts_with(line, "["))
        return "JSON Lines has one whole object on each line; `jq -c '.[]'` makes that of a JSON list";
    if (text_starts_with(line, "#") || text_starts_with(line, "//") || text_starts_with(line, "```"))
        return "to pass over such lines, give --comment what they start with";
    if (text_starts_with(line, "{'"))
        return "this is how Python prints a dict: write each with json.dumps";
    if (text_is_listed(line, "{") || json_error_code(failure) == json_error_end_of_input_expected)
        return "JSON Lines has one whole object on each line, with no comma after it; `jq -c .` joins an object's "
               "lines";
    if (json_error_code(failure) == json_error_premature_end_of_input)
        return "the line is cut short: was the file written to its end?";
    return "mend the line, or remove it; if this is a table, pass --format csv";
}

json_t *json_parse_object(struct bytes line, struct buffer *mended, tfrd_error *error)
{
    json_error_t failure;
    json_t *value = json_loadb((const char *)line.data, line.size, FLAGS, &failure);
    if (!value && mend(line, mended) && mended->size != line.size)
        value = json_loadb((const char *)mended->data, mended->size, FLAGS, &failure);
    if (json_sort_of(value) == JSON_SORT_OBJECT)
        return value;

    if (!value)
        error_write(error, TFRD_ERROR_DATA, "column %d: %s\n  %s", failure.column, failure.text,
                    remedy_for(&failure, line));
    else if (json_is_object(json_array_get(value, 0)))
        error_write(error, TFRD_ERROR_DATA,
                    "expected an object, and found a list of them\n"
                    "  `jq -c '.[]'` makes a record of each, and `jq -c '{items: .}'` one of the whole list");
    else
        error_write(error, TFRD_ERROR_DATA, "expected an object\n  `jq -c '{values: .}'` gives each line a key");
    json_decref(value);
    return NULL;
}

/* The text of a number that jansson could not hold, or NULL. */
static const char *mended_number(const json_t *value)
{
    return json_object_size(value) == 1 ? json_string_value(json_object_get(value, NUMBER_KEY)) : NULL;
}

enum json_sort json_sort_of(const json_t *value)
{
    if (!value || json_is_null(value))
        return JSON_SORT_ABSENT;
    if (json_is_string(value))
        return JSON_SORT_STRING;
    if (json_is_array(value))
        return JSON_SORT_LIST;
    if (!json_is_object(value))
        return JSON_SORT_NUMBER;
    const char *text = mended_number(value);
    if (!text || (!is_beyond_jansson(bytes_of(text))))
        return JSON_SORT_OBJECT;
    return strcmp(text, "NaN") == 0 ? JSON_SORT_ABSENT : JSON_SORT_NUMBER;
}

static void print_real(double real, char *text)
{
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, JSON_NUMBER_TEXT, "%.*g", digits, real);
        if (strtod(text, NULL) == real)
            break;
    }
    if (!strpbrk(text, ".e"))
        memcpy(text + strlen(text), ".0", sizeof ".0");
}

struct bytes json_number_text(const json_t *value, char spare[JSON_NUMBER_TEXT])
{
    if (json_is_boolean(value))
        return bytes_of(json_is_true(value) ? "true" : "false");
    if (json_is_integer(value))
        snprintf(spare, JSON_NUMBER_TEXT, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        print_real(json_real_value(value), spare);
    else
        return bytes_of(mended_number(value));
    return bytes_of(spare);
}

static int append_printed(const char *text, size_t size, void *printed)
{
    return buffer_append(printed, text, size) ? 0 : -1;
}

static bool print_value(struct buffer *text, const json_t *value);

static bool print_members(struct buffer *text, json_t *object)
{
    bool ok = buffer_append(text, "{", 1);
    for (void *at = json_object_iter(object); ok && at; at = json_object_iter_next(object, at)) {
        json_t *key = json_string(json_object_iter_key(at));
        ok = key && (at == json_object_iter(object) || buffer_append(text, ",", 1)) && print_value(text, key) &&
             buffer_append(text, ":", 1) && print_value(text, json_object_iter_value(at));
        json_decref(key);
    }
    return ok && buffer_append(text, "}", 1);
}

/* jansson would print the stand-ins for numbers, and 0.1 with 17 digits. Its parser has bounded the depth. */
static bool print_value(struct buffer *text, const json_t *value)
{
    if (json_is_string(value) || json_is_null(value))
        return json_dump_callback(value, append_printed, text, JSON_ENCODE_ANY) == 0;
    if (json_sort_of(value) == JSON_SORT_OBJECT)
        return print_members(text, (json_t *)value);
    if (!json_is_array(value)) {
        char spare[JSON_NUMBER_TEXT];
        struct bytes number = json_number_text(value, spare);
        return buffer_append(text, number.data, number.size);
    }
    bool ok = buffer_append(text, "[", 1);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = (i == 0 || buffer_append(text, ",", 1)) && print_value(text, json_array_get(value, i));
    return ok && buffer_append(text, "]", 1);
}

json_t *json_print(const json_t *value)
{
    struct buffer text = {0};
    json_t *string = print_value(&text, value) ? json_stringn((const char *)text.data, text.size) : NULL;
    buffer_deinit(&text);
    return string;
}
