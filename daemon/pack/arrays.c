/* NumPy's .npy and MNIST's IDX files, side by side: record i holds row i of each. A row of one number is stored as
 * that number, and any other as its raw bytes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"
#include "pack/pack.h"

#define NPY_MAGIC "\x93NUMPY"
#define MAX_NPY_HEADER (64 * KiB)

struct array {
    struct inlet own, *inlet;
    struct field field;
    unsigned axes;
    uint64_t shape[TFRD_MAX_AXES + 1];
    uint64_t row_count, row_bytes; /* values, and bytes, in a row */
};

static int idx_dtype(struct bytes start)
{
    static const int8_t dtypes[] = {TFRD_UINT8, TFRD_INT8, -1, TFRD_INT16, TFRD_INT32, TFRD_FLOAT32, TFRD_FLOAT64};
    const uint8_t *data = start.data;
    bool is_idx = start.size >= 8 && !data[0] && !data[1] && data[2] >= 8 && data[2] <= 14 && data[3] >= 1 &&
                  data[3] <= TFRD_MAX_AXES + 1;
    return is_idx ? dtypes[data[2] - 8] : -1;
}

static bool is_npy(struct bytes start)
{
    return start.size >= 12 && memcmp(start.data, NPY_MAGIC, 6) == 0;
}

bool looks_like_array(struct bytes start)
{
    return is_npy(start) || idx_dtype(start) >= 0;
}

#define refuse(array, error, ...) error_data(error, (array)->inlet->path, -1, -1, __VA_ARGS__)

/* What follows 'KEY': in the header's dictionary, or "". */
static const char *npy_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static int parse_npy(struct array *array, const char *header, tfrd_error *error)
{
    const char *type = npy_value(header, "descr"), *shape = npy_value(header, "shape");
    char name[32], kind = *type ? type[1] : '\0';
    unsigned long size = kind ? strtoul(type + 2, NULL, 10) : 0;
    tfrd_dtype dtype;
    snprintf(name, sizeof name,
             kind == 'b'   ? "bool"
             : kind == 'f' ? "float%lu"
             : kind == 'i' ? "int%lu"
             : kind == 'u' ? "uint%lu"
                           : "other%lu",
             8 * size);
    if (!*type || !strchr("<>|=", *type) || !dtype_parse(name, strlen(name), &dtype))
        return refuse(array, error, "the array's type, %.*s, is not a plain number\n  write its rows with tfrd.Writer",
                      (int)strcspn(type, "',"), type);
    array->field.dtype = (int)dtype;
    array->field.is_big_endian = *type == '>';
    for (char *end; *shape && strchr("(,", *shape) && array->axes < ARRAY_SIZE(array->shape);
         shape = end + strspn(end, "L ")) {
        uint64_t extent = strtoull(shape + 1, &end, 10);
        if (end == shape + 1) {
            shape += 1 + strspn(shape + 1, " ");
            break;
        }
        array->shape[array->axes++] = extent;
    }
    if (*shape != ')' || !array->axes)
        return refuse(array, error, "the array must have 1 to %d axes, the first being its rows", TFRD_MAX_AXES + 1);
    if (*npy_value(header, "fortran_order") == 'T' && array->axes > 1)
        return refuse(
            array, error,
            "the array is stored in Fortran order, so its rows are scattered\n  save np.ascontiguousarray of it");
    return TFRD_OK;
}

static int read_header(struct array *array, tfrd_error *error)
{
    struct bytes start;
    int code = inlet_peek(array->inlet, MAX_NPY_HEADER, &start, error);
    if (code)
        return code;
    bool is_idx = !is_npy(start);
    int dtype = idx_dtype(start);
    if (is_idx && dtype < 0)
        return refuse(array, error, "this is neither a .npy nor an IDX file");
    size_t skip = start.data[6] == 1 ? 10 : 12;
    size_t size = is_idx ? 4 + 4 * (size_t)start.data[3]
                         : skip + (skip == 10 ? load32(start.data + 8) & 0xffff : load32(start.data + 8));
    if (size > start.size)
        return refuse(array, error, "the header is cut short");
    if (!is_idx) {
        char *header = strndup((const char *)start.data + skip, size - skip);
        code = header ? parse_npy(array, header, error) : error_memory(error);
        free(header);
    } else {
        array->field.dtype = dtype;
        array->field.is_big_endian = true;
        for (; array->axes < start.data[3]; array->axes++)
            array->shape[array->axes] = __builtin_bswap32(load32(start.data + 4 + 4 * (size_t)array->axes));
    }
    inlet_skip(array->inlet, size);
    return code;
}

static int describe_rows(struct packer *packer, struct array *array, tfrd_error *error)
{
    char shape[200] = "";
    array->row_count = 1;
    for (unsigned a = 1; a < array->axes; a++) {
        if (__builtin_mul_overflow(array->row_count, array->shape[a], &array->row_count) || array->row_count > GiB ||
            !array->row_count)
            return refuse(array, error, "a row of the array is empty, or larger than 1 GiB");
        snprintf(shape + strlen(shape), sizeof shape - strlen(shape), "%s%" PRIu64, a > 1 ? ", " : "", array->shape[a]);
    }
    array->row_bytes = array->row_count * dtype_size((tfrd_dtype)array->field.dtype);
    if ((array->field.is_raw = array->axes > 1))
        packer_hint(packer, array->field.name, "raw(%s) | reshape(%s)", dtype_name((tfrd_dtype)array->field.dtype),
                    shape);
    else if (array->field.dtype == TFRD_FLOAT64)
        packer_note(packer, "%s: float64 numbers are stored as float32; an array of shape (n, 1) is stored exactly",
                    array->inlet->path);
    return TFRD_OK;
}

/* With no NAME=, the feature is named after the file. */
static int open_array(struct packer *packer, struct array *array, const char *input, tfrd_error *error)
{
    const char *path = input_after_name(input), *base = io_base_name(input);
    char *name = path                      ? strndup(input, (size_t)(path - 1 - input))
                 : strcmp(input, "-") == 0 ? strdup("array")
                                           : strndup(base, strcspn(base, "."));
    if (!(array->field.name = name))
        return error_memory(error);
    if (!wire_is_utf8(bytes_of(name)))
        return error_set(error, TFRD_ERROR_USAGE, "a feature's name must be UTF-8\n  write NAME=%s",
                         path ? path : input);
    if (!array->inlet) {
        if (inlet_open(&array->own, packer, path ? path : input, error))
            return error->code;
        array->inlet = &array->own;
    }
    int code = read_header(array, error);
    return code ? code : describe_rows(packer, array, error);
}

static int check_together(const struct array *arrays, size_t count, tfrd_error *error)
{
    for (const struct array *array = arrays + 1; array < arrays + count; array++) {
        if (array->shape[0] != arrays->shape[0])
            return refuse(array, error,
                          "the arrays are of unequal length: this has %" PRIu64 " rows, and %s has %" PRIu64
                          "\n  each record takes one row of every array",
                          array->shape[0], arrays->inlet->path, arrays->shape[0]);
        for (const struct array *other = arrays; other < array; other++) {
            if (strcmp(other->field.name, array->field.name) == 0)
                return error_set(error, TFRD_ERROR_USAGE, "two arrays are named \"%s\"\n  name each, as NAME=FILE",
                                 array->field.name);
        }
    }
    return TFRD_OK;
}

/* The row after the last checks that the file ends. */
static int add_row(struct packer *packer, struct array *array, uint64_t row, tfrd_error *error)
{
    struct bytes bytes;
    int code = inlet_peek(array->inlet, array->row_bytes, &bytes, error);
    if (code)
        return code;
    if (row == array->shape[0])
        return bytes.size ? refuse(array, error, "bytes follow the %" PRIu64 " rows that its header promises", row)
                          : TFRD_OK;
    if (bytes.size < array->row_bytes)
        return refuse(array, error,
                      "the file is cut short, in row %" PRIu64 " of %" PRIu64 "\n  fetch or write it again", row,
                      array->shape[0]);
    code = packer_add_numbers(packer, &array->field, bytes.data, array->row_count, error);
    inlet_skip(array->inlet, array->row_bytes);
    return code;
}

int pack_arrays(struct packer *packer, struct inlet *first, tfrd_error *error)
{
    size_t count = packer->settings->input_count;
    struct array *arrays = calloc(count, sizeof *arrays);
    if (!arrays)
        return error_memory(error);
    arrays->inlet = first;
    int code = packer_refuse_ranges(packer, "arrays", error);
    for (size_t i = 0; !code && i < count; i++)
        code = open_array(packer, &arrays[i], packer->settings->inputs[i], error);
    code = code ? code : check_together(arrays, count, error);
    for (uint64_t row = 0; !code && row <= arrays->shape[0]; row++) {
        for (size_t i = 0; !code && i < count; i++)
            code = add_row(packer, &arrays[i], row, error);
        if (!code && row < arrays->shape[0])
            code = packer_emit(packer, error);
    }
    for (size_t i = 0; i < count; i++) {
        if (arrays[i].inlet == &arrays[i].own)
            inlet_close(arrays[i].inlet);
        free((char *)arrays[i].field.name);
    }
    free(arrays);
    return code;
}
