/* The options that name fields, and numbers on their way into one. */
#include "feature/convert.h"
#include "pack/pack.h"

static int parse_dtype(const char *name)
{
    static const struct {
        const char *name;
        tfrd_dtype dtype;
    } aliases[] = {{"bytes", TFRD_BYTES}, {"string", TFRD_BYTES}, {"str", TFRD_BYTES},
                   {"text", TFRD_BYTES},  {"int", TFRD_INT64},    {"float", TFRD_FLOAT32}};
    tfrd_dtype dtype;
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
        if (strcmp(aliases[i].name, name) == 0)
            return (int)aliases[i].dtype;
    }
    return dtype_parse(name, strlen(name), &dtype) ? (int)dtype : -1;
}

/* From the right, since a column's name may hold a colon. */
static int parse_range(struct field *field, char *text, tfrd_error *error)
{
    for (char *colon; field->dtype < 0 && (colon = strrchr(text, ':')); *colon = '\0') {
        if (strcmp(colon, ":raw") == 0 || strcmp(colon, ":big") == 0)
            *(colon[1] == 'r' ? &field->is_raw : &field->is_big_endian) = true;
        else if ((field->dtype = parse_dtype(colon + 1)) < 0)
            return error_set(error, TFRD_ERROR_USAGE,
                             "--field %s: \"%s\" is not a type\n  write NAME=RANGE:dtype[:raw], with bool, "
                             "(u)int8 to (u)int64, float16, float32, float64 or bytes",
                             field->name, colon + 1);
    }
    field->kind = strcmp(text, "@index") == 0 ? FIELD_INDEX : FIELD_RANGE;
    if (field->is_raw && field->dtype < 0)
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: raw needs a type, as in %s:float32:raw", field->name,
                         text);
    if (field->kind == FIELD_INDEX && (field->is_raw || dtype_is_float(field->dtype) || field->dtype == TFRD_BYTES))
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: @index is stored as int64\n  leave the type out",
                         field->name);
    return TFRD_OK;
}

int field_parse(struct field *field, int kind, char *text, tfrd_error *error)
{
    char *equals = kind == FIELD_TYPE ? strrchr(text, '=') : strchr(text, '=');
    if (!equals || equals == text || (!equals[1] && kind != FIELD_CONSTANT) || !wire_is_utf8(bytes_of(text)))
        return error_set(error, TFRD_ERROR_USAGE, "expected %s, not \"%s\"",
                         kind == FIELD_TYPE       ? "--type COLUMN=dtype"
                         : kind == FIELD_CONSTANT ? "--const NAME=VALUE"
                                                  : "--field NAME=RANGE:dtype[:raw]",
                         text);
    *equals = '\0';
    *field = (struct field){kind, text, equals + 1, -1};
    if (kind == FIELD_TYPE && (field->dtype = parse_dtype(equals + 1)) < 0)
        return error_set(error, TFRD_ERROR_USAGE, "--type %s: \"%s\" is not a type\n  write int64, float32 or bytes",
                         text, equals + 1);
    return kind == FIELD_RANGE ? parse_range(field, equals + 1, error) : TFRD_OK;
}

int packer_add_numbers(struct packer *packer, const struct field *field, const uint8_t *data, size_t count,
                       tfrd_error *error)
{
    tfrd_dtype dtype = (tfrd_dtype)field->dtype, stored = dtype_is_float(dtype) ? TFRD_FLOAT32 : TFRD_INT64;
    size_t size = dtype_size(dtype);
    bool is_raw = field->is_raw || dtype == TFRD_BYTES;
    row_begin(&packer->row, bytes_of(field->name),
              is_raw                 ? EXAMPLE_BYTES
              : stored == TFRD_INT64 ? EXAMPLE_INT64
                                     : EXAMPLE_FLOAT);
    uint8_t *out = row_add_room(&packer->row, is_raw ? count * size : count);
    if (!out)
        return error_memory(error);
    if (is_raw && field->is_big_endian)
        convert_swap_bytes(out, data, size, count);
    else if (is_raw)
        memcpy(out, data, count * size);
    for (size_t i = 0; !is_raw && i < count; i++, data += size) {
        uint8_t swapped[8];
        convert_swap_bytes(swapped, data, size, 1);
        if (!convert(out + i * dtype_size(stored), stored, field->is_big_endian ? swapped : data, dtype, 1))
            return error_set(error, TFRD_ERROR_DATA, "%s: a value is too large for int64\n  store it raw", field->name);
    }
    return TFRD_OK;
}

int packer_refuse_ranges(const struct packer *packer, const char *format, tfrd_error *error)
{
    for (size_t i = 0; i < packer->settings->field_count; i++) {
        const struct field *field = &packer->settings->fields[i];
        if (field->kind == FIELD_RANGE)
            return error_set(error, TFRD_ERROR_USAGE,
                             "--field %s: %s have no columns or bytes to choose; only @index applies", field->name,
                             format);
    }
    return TFRD_OK;
}
