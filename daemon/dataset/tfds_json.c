#include "dataset/tfds_json.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

int tfds_json_parse(json_t **object, struct bytes text, const char *path, tfrd_error *error)
{
    json_error_t problem;
    *object = json_loadb(text.size ? (const char *)text.data : "", text.size, JSON_ALLOW_NUL, &problem);
    if (!*object)
        return error_data(error, path, -1, -1, "line %d is not JSON: %s\n  copy the file afresh", problem.line,
                          problem.text);
    if (json_is_object(*object))
        return TFRD_OK;
    json_decref(*object);
    *object = NULL;
    return error_data(error, path, -1, -1, "this is a JSON list, where TFDS writes an object");
}

json_t *tfds_json_field(const json_t *object, const char *name)
{
    char camel[64];
    size_t size = 0;
    assert(strlen(name) < sizeof camel);
    for (const char *at = name; *at; at++) {
        bool starts_word = at > name && at[-1] == '_';
        if (*at != '_')
            camel[size++] = (char)(starts_word ? toupper(*at) : *at);
    }
    camel[size] = '\0';
    json_t *field = json_object_get(object, camel);
    return field ? field : json_object_get(object, name);
}

const char *tfds_json_string(const json_t *object, const char *name, const char *fallback)
{
    const char *text = json_string_value(tfds_json_field(object, name));
    return text && *text ? text : fallback;
}

bool tfds_json_integer(const json_t *value, int64_t *integer)
{
    if (json_is_integer(value)) {
        *integer = json_integer_value(value);
        return true;
    }
    const char *text = json_string_value(value);
    if (!text || !*text)
        return false;
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return errno == 0 && *end == '\0';
}
