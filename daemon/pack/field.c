#include "pack/field.h"

#include "feature/convert.h"

#define TYPE_NAMES "bool, (u)int8 to (u)int64, float16, float32, float64 or bytes"

static bool parse_dtype(const char *name, tfrd_dtype *dtype)
{
    static const struct {
        const char *name;
        tfrd_dtype dtype;
    } aliases[] = {{"bytes", TFRD_BYTES}, {"string", TFRD_BYTES}, {"str", TFRD_BYTES},
                   {"text", TFRD_BYTES},  {"int", TFRD_INT64},    {"float", TFRD_FLOAT32}};
    for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
        if (strcmp(aliases[i].name, name) == 0) {
            *dtype = aliases[i].dtype;
            return true;
        }
    }
    return dtype_parse(name, strlen(name), dtype);
}

/* Cuts :raw, :big and :list off the end of `text`. */
static void take_modifiers(struct field *field, char *text)
{
    for (char *colon = strrchr(text, ':'); colon; colon = strrchr(text, ':')) {
        if (strcmp(colon, ":raw") == 0)
            field->is_raw = true;
        else if (strcmp(colon, ":big") == 0)
            field->is_big_endian = true;
        else if (strcmp(colon, ":list") == 0)
            field->is_list = true;
        else
            return;
        *colon = '\0';
    }
}

/* From the right, since a column's name may hold a colon. */
static int parse_range(struct field *field, char *text, tfrd_error *error)
{
    take_modifiers(field, text);
    char *colon = strrchr(text, ':');
    if (colon) {
        if (!parse_dtype(colon + 1, &field->dtype))
            return error_set(error, TFRD_ERROR_USAGE,
                             "--field %s: \"%s\" is not a type\n  write NAME=RANGE:dtype[:raw], with " TYPE_NAMES,
                             field->name, colon + 1);
        field->has_dtype = true;
        *colon = '\0';
    }
    if ((field->is_raw || field->is_list) && !field->has_dtype)
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: raw and list need a type, as in %s:float32:raw",
                         field->name, text);
    if (strcmp(text, "@index") != 0)
        return TFRD_OK;
    field->kind = FIELD_INDEX;
    if (field->is_raw || (field->has_dtype && stored_form_of(field->dtype, false).dtype != TFRD_INT64))
        return error_set(error, TFRD_ERROR_USAGE, "--field %s: @index is stored as int64\n  leave the type out",
                         field->name);
    return TFRD_OK;
}

static int parse_type(struct field *field, char *text, tfrd_error *error)
{
    take_modifiers(field, text);
    if (!parse_dtype(text, &field->dtype))
        return error_set(error, TFRD_ERROR_USAGE, "--type %s: \"%s\" is not a type\n  write " TYPE_NAMES, field->name,
                         text);
    field->has_dtype = true;
    field->is_raw |= field->dtype == TFRD_FLOAT64; /* an Example has no list of them */
    return TFRD_OK;
}

int field_parse(struct field *field, enum field_kind kind, char *text, tfrd_error *error)
{
    static const char *const usages[] = {
        [FIELD_RANGE] = "--field NAME=RANGE:dtype[:raw]",
        [FIELD_TYPE] = "--type COLUMN=dtype",
        [FIELD_CONSTANT] = "--const NAME=VALUE",
    };
    char *equals = kind == FIELD_TYPE ? strrchr(text, '=') : strchr(text, '=');
    if (!equals || equals == text || (!equals[1] && kind != FIELD_CONSTANT) || !wire_is_utf8(bytes_of(text)))
        return error_set(error, TFRD_ERROR_USAGE, "expected %s, not \"%s\"", usages[kind], text);
    *equals = '\0';
    *field = (struct field){.kind = kind, .name = text, .range = equals + 1};
    if (kind == FIELD_CONSTANT)
        return TFRD_OK;
    int code = kind == FIELD_TYPE ? parse_type(field, equals + 1, error) : parse_range(field, equals + 1, error);
    if (!code && field->is_list && field->dtype == TFRD_BYTES)
        return error_set(error, TFRD_ERROR_USAGE, "%s: only numbers can be read as a list from a cell", field->name);
    return code;
}

struct stored_form stored_form_of(tfrd_dtype dtype, bool is_raw)
{
    if (dtype == TFRD_BYTES)
        return (struct stored_form){TFRD_BYTES, false};
    if (is_raw)
        return (struct stored_form){dtype, true};
    return (struct stored_form){dtype_is_float(dtype) ? TFRD_FLOAT32 : TFRD_INT64, false};
}

bool stored_form_gather(struct stored_form form, struct row *row, const void *number, tfrd_dtype dtype)
{
    uint64_t stored;
    if (form.dtype != dtype && convert(&stored, form.dtype, number, dtype, 1) != 1)
        return false;
    row_gather_numbers(row, form.dtype == dtype ? number : &stored, dtype_size(form.dtype));
    return true;
}

void stored_form_put(struct stored_form form, struct row *row, const char *name)
{
    if (form.is_raw)
        row_put_gathered_raw(row, bytes_of(name));
    else if (form.dtype == TFRD_BYTES)
        row_put_gathered(row, bytes_of(name), EXAMPLE_BYTES);
    else
        row_put_gathered(row, bytes_of(name), form.dtype == TFRD_FLOAT32 ? EXAMPLE_FLOAT : EXAMPLE_INT64);
}
