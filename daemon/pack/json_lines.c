/* JSON Lines: an object a line, a feature a key. Nested objects give keys like "a/b", lists give lists, and null an
 * absent key. A key that has integers and later a float is read again as floats. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>

#include "pack/lines.h"

#define MAX_DEPTH 16

struct reading {
    struct packer *packer;
    struct lines lines;
    json_t *kinds; /* of each key so far */
    struct buffer key, mended;
    bool is_learning;
    tfrd_error *error;
};

#define key_fail(reading, format, ...)                                                                                 \
    lines_fail(&(reading)->lines, (reading)->lines.number, (reading)->error, "key \"%s\" " format,                     \
               (reading)->key.data, __VA_ARGS__)

static const json_t *item_of(const json_t *value, size_t i)
{
    return json_is_array(value) ? json_array_get(value, i) : value;
}

static size_t count_of(const json_t *value)
{
    return json_is_array(value) ? json_array_size(value) : 1;
}

/* In a list, null can only be a float's nan. */
static int find_kind(struct reading *reading, const json_t *value, enum example_kind *kind)
{
    *kind = EXAMPLE_NULL;
    for (size_t i = 0; i < count_of(value); i++) {
        const json_t *item = item_of(value, i);
        enum example_kind own = json_is_string(item)                       ? EXAMPLE_BYTES
                                : json_is_real(item) || json_is_null(item) ? EXAMPLE_FLOAT
                                                                           : EXAMPLE_INT64;
        if (json_is_array(item) || json_is_object(item))
            return key_fail(reading, "holds a list of lists or objects, which an Example cannot\n  %s",
                            "flatten it, or write it with tfrd.Writer");
        if (*kind && (*kind == EXAMPLE_BYTES) != (own == EXAMPLE_BYTES))
            return key_fail(reading, "holds a list that mixes text with numbers or null\n  %s", "give a list one type");
        *kind = *kind == EXAMPLE_FLOAT ? *kind : own;
    }
    return TFRD_OK;
}

/* Turns the kind of this value into the key's. */
static int settle_kind(struct reading *reading, enum example_kind *kind)
{
    const char *key = (const char *)reading->key.data;
    enum example_kind known = (enum example_kind)json_integer_value(json_object_get(reading->kinds, key));
    if (*kind == known || !*kind || (known == EXAMPLE_FLOAT && *kind == EXAMPLE_INT64)) {
        *kind = known;
        return TFRD_OK;
    }
    if (known && (known == EXAMPLE_BYTES || *kind == EXAMPLE_BYTES))
        return key_fail(
            reading,
            "holds %s here and %s above\n  give a key one type, or keep all its values as text with --type '%s=bytes'",
            example_kind_name(*kind), example_kind_name(known), key);
    if (known && !reading->is_learning && !reading->packer->can_repeat)
        return key_fail(
            reading,
            "holds a float here and integers above, and a pipe cannot be read twice\n  pass --type '%s=float32'", key);
    if (json_object_size(reading->kinds) >= reading->packer->limits.keys)
        return key_fail(reading, "is one of more than %" PRIu64 " different keys\n  make such names values",
                        reading->packer->limits.keys);
    reading->packer->must_repeat |= known && !reading->is_learning;
    return json_object_set_new(reading->kinds, key, json_integer(*kind)) == 0 ? TFRD_OK : error_memory(reading->error);
}

static enum example_kind given_kind(const struct reading *reading)
{
    const struct pack_settings *settings = reading->packer->settings;
    for (const struct field *field = settings->fields; field < settings->fields + settings->field_count; field++) {
        if (field->kind == FIELD_TYPE && strcmp(field->name, (const char *)reading->key.data) == 0)
            return field->dtype == TFRD_BYTES                 ? EXAMPLE_BYTES
                   : dtype_is_float((tfrd_dtype)field->dtype) ? EXAMPLE_FLOAT
                                                              : EXAMPLE_INT64;
    }
    return EXAMPLE_NULL;
}

static int add_item(struct reading *reading, const json_t *item, enum example_kind kind)
{
    struct row *row = &reading->packer->row;
    char text[64];
    double real = json_is_null(item) ? NAN : json_is_true(item) ? 1 : json_number_value(item);
    if (kind == EXAMPLE_BYTES && json_is_string(item))
        row_add_string(row, (struct bytes){(const uint8_t *)json_string_value(item), json_string_length(item)});
    else if (kind == EXAMPLE_BYTES)
        row_add_string(row,
                       (struct bytes){(const uint8_t *)text,
                                      json_dumpb(item, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))});
    else if (json_is_string(item) ||
             (kind == EXAMPLE_FLOAT ? isinf((float)real)
                                    : !json_is_integer(item) && !(real == trunc(real) && fabs(real) <= 0x1p53)))
        return key_fail(reading, "has a value that %s cannot hold\n  give it another type with --type",
                        kind == EXAMPLE_FLOAT ? "float32" : "int64");
    else if (kind == EXAMPLE_FLOAT)
        row_add_float(row, (float)real);
    else
        row_add_integer(row, json_is_integer(item) ? json_integer_value(item) : (int64_t)real);
    return TFRD_OK;
}

static int add_value(struct reading *reading, const json_t *value)
{
    enum example_kind kind, given = given_kind(reading);
    int code = find_kind(reading, value, &kind);
    if (code || (!given && (code = settle_kind(reading, &kind))) || reading->is_learning)
        return code;
    row_begin(&reading->packer->row, (struct bytes){reading->key.data, reading->key.size}, given ? given : kind);
    if (memchr(reading->key.data, '/', reading->key.size) && row_repeats_name(&reading->packer->row))
        return key_fail(reading, "comes twice, once from a nested object\n  %s", "rename one");
    for (size_t i = 0; !code && i < count_of(value); i++)
        code = add_item(reading, item_of(value, i), given ? given : kind);
    return code;
}

static int add_object(struct reading *reading, json_t *object, int depth)
{
    size_t prefix = reading->key.size;
    int code = depth > MAX_DEPTH ? key_fail(reading, "is nested more than %d deep", MAX_DEPTH) : TFRD_OK;
    for (void *at = json_object_iter(object); at && !code; at = json_object_iter_next(object, at)) {
        json_t *value = json_object_iter_value(at);
        reading->key.size = prefix;
        if (!buffer_printf(&reading->key, "%s%s", depth ? "/" : "", json_object_iter_key(at)))
            return error_memory(reading->error);
        code = json_is_object(value) ? add_object(reading, value, depth + 1)
               : json_is_null(value) ? TFRD_OK
                                     : add_value(reading, value);
    }
    reading->key.size = prefix;
    return code;
}

/* Python writes NaN, which is not JSON. Outside strings it becomes null. */
static json_t *load_with_nan(struct reading *reading, struct bytes line, size_t flags, json_error_t *failure)
{
    bool is_string = false, ok = true;
    reading->mended.size = 0;
    for (size_t i = 0, size; ok && i < line.size; i += size) {
        bool is_nan = !is_string && line.size - i >= 3 && memcmp(line.data + i, "NaN", 3) == 0;
        size = is_nan ? 3 : is_string && line.data[i] == '\\' && i + 1 < line.size ? 2 : 1;
        is_string ^= line.data[i] == '"';
        ok = is_nan ? buffer_append(&reading->mended, "null", 4) : buffer_append(&reading->mended, line.data + i, size);
    }
    return ok ? json_loadb((const char *)reading->mended.data, reading->mended.size, flags, failure) : NULL;
}

static int add_line(struct reading *reading, struct bytes line)
{
    size_t flags = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    json_error_t failure;
    json_t *object = json_loadb((const char *)line.data, line.size, flags, &failure);
    if (!object && memmem(line.data, line.size, "NaN", 3))
        object = load_with_nan(reading, line, flags, &failure);
    int code = json_is_object(object)
                   ? add_object(reading, object, 0)
                   : lines_fail(&reading->lines, reading->lines.number, reading->error,
                                "column %d: %s\n  JSON Lines has one whole object on each line; `jq -c '.[]'` makes "
                                "that of a JSON list",
                                object ? 1 : failure.column, object ? "expected an object" : failure.text);
    json_decref(object);
    return code || reading->is_learning ? code : packer_emit(reading->packer, reading->error);
}

static int read_lines(struct reading *reading, bool is_learning)
{
    int code;
    reading->is_learning = is_learning;
    lines_rewind(&reading->lines, is_learning);
    for (struct bytes line; !(code = lines_next(&reading->lines, &line, reading->error));) {
        if (text_trimmed(line).size && (code = add_line(reading, line)))
            break;
    }
    return code == TFRD_END ? TFRD_OK : code;
}

static void forget_kinds(void *kinds)
{
    json_decref(kinds);
}

int pack_json_lines(struct packer *packer, struct inlet *inlet, tfrd_error *error)
{
    bool is_first = !packer->memory;
    packer->forget = forget_kinds;
    packer->memory = is_first ? json_object() : packer->memory;
    struct reading reading = {packer, .kinds = packer->memory, .error = error};
    int code = reading.kinds ? packer_refuse_ranges(packer, "JSON Lines", error) : error_memory(error);
    if (!code && !(code = lines_init(&reading.lines, inlet, error)) &&
        !(is_first && (code = read_lines(&reading, true))))
        code = read_lines(&reading, false);
    lines_deinit(&reading.lines);
    buffer_deinit(&reading.key);
    buffer_deinit(&reading.mended);
    return code;
}
