#include "pack/arrays.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"

#define NPY_MAGIC "\x93NUMPY"
#define MAX_NPY_HEADER (64 * KiB)

struct array {
    struct input_file *file; /* `own`, or the first input, which was open already */
    struct input_file own;
    struct field field; /* owns its name */
    unsigned axes;
    uint64_t shape[TFRD_MAX_AXES + 1];
    uint64_t row_values, row_bytes;
    bool is_rounded;
};

#define refuse(array, error, ...) error_data(error, (array)->file->path, -1, -1, __VA_ARGS__)

const char *arrays_path_of(const char *input)
{
    const char *equals = strchr(input, '=');
    if (!equals || equals == input || access(input, F_OK) == 0)
        return input;
    bool name_has_slash = memchr(input, '/', (size_t)(equals - input));
    if (name_has_slash && access(equals + 1, F_OK) != 0)
        return input;
    return equals + 1;
}

static bool find_idx_dtype(struct bytes start, tfrd_dtype *dtype)
{
    static const struct {
        uint8_t code;
        tfrd_dtype dtype;
    } types[] = {{8, TFRD_UINT8},  {9, TFRD_INT8},     {11, TFRD_INT16},
                 {12, TFRD_INT32}, {13, TFRD_FLOAT32}, {14, TFRD_FLOAT64}};
    const uint8_t *data = start.data;
    if (start.size < 8 || data[0] || data[1] || data[3] < 1 || data[3] > TFRD_MAX_AXES + 1)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (types[i].code == data[2]) {
            *dtype = types[i].dtype;
            return true;
        }
    }
    return false;
}

static bool is_npy(struct bytes start)
{
    return start.size >= 12 && text_starts_with(start, NPY_MAGIC);
}

bool arrays_recognise(struct bytes start)
{
    tfrd_dtype dtype;
    return is_npy(start) || find_idx_dtype(start, &dtype);
}

/* What follows 'KEY': in the header's dictionary, or "". */
static const char *npy_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    if (!at)
        return "";
    at += strlen(key);
    return at + strspn(at, "'\": ");
}

/* From a description such as <f4. */
static bool parse_npy_type(const char *type, tfrd_dtype *dtype)
{
    if (!type[0] || !strchr("<>|=", type[0]) || !type[1])
        return false;
    unsigned long bits = 8 * strtoul(type + 2, NULL, 10);
    char name[32] = "";
    if (type[1] == 'b')
        snprintf(name, sizeof name, "bool");
    else if (type[1] == 'f')
        snprintf(name, sizeof name, "float%lu", bits);
    else if (type[1] == 'i')
        snprintf(name, sizeof name, "int%lu", bits);
    else if (type[1] == 'u')
        snprintf(name, sizeof name, "uint%lu", bits);
    return dtype_parse(name, strlen(name), dtype);
}

/* From a tuple such as (3,) or (3L, 4L). */
static bool parse_npy_shape(struct array *array, const char *at)
{
    if (*at++ != '(')
        return false;
    while (*at != ')') {
        char *end;
        uint64_t extent = strtoull(at, &end, 10);
        if (end == at || array->axes == ARRAY_SIZE(array->shape))
            return false;
        array->shape[array->axes++] = extent;
        at = end + strspn(end, "L, ");
    }
    return array->axes > 0;
}

static int parse_npy(struct array *array, const char *header, tfrd_error *error)
{
    const char *type = npy_value(header, "descr");
    if (!parse_npy_type(type, &array->field.dtype))
        return refuse(array, error, "the array's type, %.*s, is not a plain number\n  write its rows with tfrd.Writer",
                      (int)strcspn(type, "',"), type);
    array->field.is_big_endian = *type == '>';
    if (!parse_npy_shape(array, npy_value(header, "shape")))
        return refuse(array, error, "the array must have 1 to %d axes, the first being its rows", TFRD_MAX_AXES + 1);
    if (*npy_value(header, "fortran_order") == 'T' && array->axes > 1)
        return refuse(array, error,
                      "the array is stored in Fortran order, so its rows are scattered\n"
                      "  save np.ascontiguousarray of it");
    return TFRD_OK;
}

static int read_npy_header(struct array *array, struct bytes start, tfrd_error *error)
{
    bool is_first_version = start.data[6] == 1;
    size_t text_at = is_first_version ? 10 : 12;
    size_t text_size = load32(start.data + 8) & (is_first_version ? UINT16_MAX : UINT32_MAX);
    if (text_at + text_size > start.size)
        return refuse(array, error, "the header is cut short");
    char *header = strndup((const char *)start.data + text_at, text_size);
    int code = header ? parse_npy(array, header, error) : error_memory(error);
    free(header);
    input_file_skip(array->file, text_at + text_size);
    return code;
}

static int read_idx_header(struct array *array, struct bytes start, tfrd_error *error)
{
    if (!find_idx_dtype(start, &array->field.dtype))
        return refuse(array, error, "this is neither a .npy nor an IDX file");
    array->field.is_big_endian = true;
    array->axes = start.data[3];
    size_t size = 4 + 4 * (size_t)array->axes;
    if (size > start.size)
        return refuse(array, error, "the header is cut short");
    for (size_t a = 0; a < array->axes; a++)
        array->shape[a] = __builtin_bswap32(load32(start.data + 4 + 4 * a));
    input_file_skip(array->file, size);
    return TFRD_OK;
}

static int describe_rows(struct packer *packer, struct array *array, tfrd_error *error)
{
    struct field *field = &array->field;
    char shape[200] = "";
    array->row_values = 1;
    for (unsigned a = 1; a < array->axes; a++) {
        bool overflows = __builtin_mul_overflow(array->row_values, array->shape[a], &array->row_values);
        if (overflows || array->row_values > GiB || array->row_values == 0)
            return refuse(array, error, "a row of the array is empty, or larger than 1 GiB");
        snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%" PRIu64, a > 1 ? ", " : "", array->shape[a]);
    }
    array->row_bytes = array->row_values * dtype_size(field->dtype);

    const struct field *given = packer_find_type(packer, field->name);
    field->has_dtype = true;
    field->is_raw = array->axes > 1 || (given && given->is_raw && given->dtype == field->dtype);
    if (field->is_raw)
        packer_hint(packer, field->name, "raw(%s) | reshape(%s)", dtype_name(field->dtype), *shape ? shape : "1");
    return TFRD_OK;
}

/* With no NAME=, the feature is named after the file. */
static char *name_of(const char *input)
{
    const char *path = arrays_path_of(input);
    if (path != input)
        return strndup(input, (size_t)(path - 1 - input));
    if (input_is_standard(input))
        return strdup("array");
    const char *base = io_base_name(input);
    return strndup(base, strcspn(base, "."));
}

static int open_array(struct packer *packer, struct array *array, const char *input, tfrd_error *error)
{
    const char *path = arrays_path_of(input);
    array->field.name = name_of(input);
    if (!array->field.name)
        return error_memory(error);
    if (!wire_is_utf8(bytes_of(array->field.name)))
        return error_set(error, TFRD_ERROR_USAGE, "a feature's name must be UTF-8\n  write NAME=%s", path);
    if (!array->file) {
        if (input_file_open(&array->own, packer, path, error))
            return error->code;
        array->file = &array->own;
    }
    struct bytes start;
    int code = input_file_peek(array->file, MAX_NPY_HEADER, &start, error);
    if (!code)
        code = is_npy(start) ? read_npy_header(array, start, error) : read_idx_header(array, start, error);
    return code ? code : describe_rows(packer, array, error);
}

static int check_together(const struct array *arrays, size_t count, tfrd_error *error)
{
    for (const struct array *array = arrays + 1; array < arrays + count; array++) {
        if (array->shape[0] != arrays->shape[0])
            return refuse(array, error,
                          "the arrays are of unequal length: this has %" PRIu64 " rows, and %s has %" PRIu64 "\n"
                          "  each record takes one row of every array",
                          array->shape[0], arrays->file->path, arrays->shape[0]);
        for (const struct array *other = arrays; other < array; other++) {
            if (strcmp(other->field.name, array->field.name) == 0)
                return error_set(error, TFRD_ERROR_USAGE, "two arrays are named \"%s\"\n  name each, as NAME=FILE",
                                 array->field.name);
        }
    }
    return TFRD_OK;
}

static int add_row(struct packer *packer, struct array *array, uint64_t row, tfrd_error *error)
{
    struct bytes bytes;
    int code = input_file_peek(array->file, array->row_bytes, &bytes, error);
    if (code)
        return code;
    if (bytes.size < array->row_bytes)
        return refuse(array, error,
                      "the file is cut short, in row %" PRIu64 " of %" PRIu64 "\n  fetch or write it again", row,
                      array->shape[0]);
    code = packer_add_numbers(packer, &array->field, bytes.data, array->row_values, &array->is_rounded, error);
    input_file_skip(array->file, array->row_bytes);
    return code;
}

static int finish_array(struct packer *packer, const struct array *array, tfrd_error *error)
{
    struct bytes rest;
    int code = input_file_peek(array->file, 1, &rest, error);
    if (code)
        return code;
    if (rest.size)
        return refuse(array, error, "bytes follow the %" PRIu64 " rows that its header promises", array->shape[0]);
    if (array->is_rounded && !packer_find_type(packer, array->field.name))
        packer_note(packer, "%s: the numbers were rounded to float32\n  --type '%s=float64' keeps them",
                    array->file->path, array->field.name);
    return TFRD_OK;
}

static int add_rows(struct packer *packer, struct array *arrays, size_t count, tfrd_error *error)
{
    int code = check_together(arrays, count, error);
    for (uint64_t row = 0; !code && row < arrays->shape[0]; row++) {
        for (size_t i = 0; !code && i < count; i++)
            code = add_row(packer, &arrays[i], row, error);
        if (!code)
            code = packer_emit(packer, error);
    }
    for (size_t i = 0; !code && i < count; i++)
        code = finish_array(packer, &arrays[i], error);
    return code;
}

static int read_side_by_side(struct packer *packer, struct input_file *first, tfrd_error *error)
{
    size_t count = packer->settings->input_count;
    struct array *arrays = calloc(count, sizeof *arrays);
    if (!arrays)
        return error_memory(error);
    arrays[0].file = first;
    int code = packer_refuse_ranges(packer, "arrays", error);
    for (size_t i = 0; !code && i < count; i++)
        code = open_array(packer, &arrays[i], packer->settings->inputs[i], error);
    if (!code)
        code = add_rows(packer, arrays, count, error);
    for (size_t i = 0; i < count; i++) {
        if (arrays[i].file == &arrays[i].own)
            input_file_close(arrays[i].file);
        free((char *)arrays[i].field.name);
    }
    free(arrays);
    return code;
}

int arrays_pack(struct packer *packer, tfrd_error *error)
{
    return read_side_by_side(packer, NULL, error);
}

static int read_from_first(struct input_file *first, tfrd_error *error)
{
    return read_side_by_side(first->packer, first, error);
}

const struct input_format arrays_format = {.read = read_from_first};
