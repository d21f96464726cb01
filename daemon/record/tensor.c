#include "record/tensor.h"

#include "proto/dtype.h"

enum { FIELD_DTYPE = 1, FIELD_SHAPE = 2, FIELD_CONTENT = 4, FIELD_STRINGS = 8, FIELD_LAST = 18 };
enum { LAST_TENSORFLOW_TYPE = 33 };

#define MAX_COUNT (UINT64_C(1) << 40)

/* For each of our types: TensorFlow's number for it, and the field that lists its values. */
static const struct {
    uint8_t number, list;
} types[] = {
    [TFRD_BOOL] = {10, 11},   [TFRD_INT8] = {6, 7},      [TFRD_UINT8] = {4, 7},    [TFRD_INT16] = {5, 7},
    [TFRD_UINT16] = {17, 7},  [TFRD_INT32] = {3, 7},     [TFRD_UINT32] = {22, 16}, [TFRD_INT64] = {9, 10},
    [TFRD_UINT64] = {23, 17}, [TFRD_FLOAT16] = {19, 13}, [TFRD_FLOAT32] = {1, 5},  [TFRD_FLOAT64] = {2, 6},
    [TFRD_BYTES] = {7, 8},
};

static bool add_axis(struct tensor *tensor, struct bytes axis)
{
    uint64_t size = 0;
    struct wire_field field;
    for (struct wire wire = wire_of(axis); wire_left(&wire);) {
        if (!wire_next(&wire, &field))
            return false;
        if (field.tag == WIRE_TAG(1, WIRE_VARINT))
            size = wire_number(&field);
    }
    if (tensor->axes == TFRD_MAX_AXES)
        return false;
    tensor->shape[tensor->axes++] = (int64_t)size;
    uint64_t extent = 1; /* as if no axis were empty, so that no part of the shape overflows */
    for (unsigned i = 0; i < tensor->axes; i++) {
        if (__builtin_mul_overflow(extent, MAX((uint64_t)tensor->shape[i], 1), &extent) || extent >= MAX_COUNT)
            return false;
    }
    tensor->count *= size;
    return true;
}

static bool parse_shape(struct tensor *tensor, struct bytes shape)
{
    struct wire_field field;
    for (struct wire wire = wire_of(shape); wire_left(&wire);) {
        if (!wire_next(&wire, &field) || field.tag != WIRE_TAG(2, WIRE_BYTES) || !add_axis(tensor, field.body))
            return false;
    }
    return true;
}

bool tensor_parse(struct tensor *tensor, struct bytes message)
{
    *tensor = (struct tensor){.dtype = -1, .count = 1, .message = message};
    uint64_t number = 0;
    bool has_shape = false;
    struct wire_field field;
    for (struct wire wire = wire_of(message); wire_left(&wire);) {
        if (!wire_next(&wire, &field) || field.tag >> 3 > FIELD_LAST)
            return false;
        if (field.tag == WIRE_TAG(FIELD_DTYPE, WIRE_VARINT))
            number = wire_number(&field);
        else if (field.tag == WIRE_TAG(FIELD_CONTENT, WIRE_BYTES))
            tensor->content = field.body;
        else if (field.tag == WIRE_TAG(FIELD_SHAPE, WIRE_BYTES) && !parse_shape(tensor, field.body))
            return false;
        has_shape |= field.tag == WIRE_TAG(FIELD_SHAPE, WIRE_BYTES);
    }
    for (int dtype = 0; dtype < (int)ARRAY_SIZE(types); dtype++) {
        if (types[dtype].number == number)
            tensor->dtype = dtype;
    }
    if (!has_shape || number == 0 || number > LAST_TENSORFLOW_TYPE)
        return false;
    if (tensor->dtype < 0 || tensor->content.size == 0)
        return true;
    return tensor->dtype != TFRD_BYTES && tensor->content.size == tensor->count * dtype_size(tensor->dtype);
}

/* Takes one value of a list, whose low bytes are then the element. */
static bool next_number(struct wire *run, int dtype, uint64_t *value)
{
    struct bytes fixed;
    if (dtype != TFRD_FLOAT32 && dtype != TFRD_FLOAT64)
        return wire_varint(run, value);
    if (!wire_take(run, dtype_size(dtype), &fixed))
        return false;
    memcpy(value, fixed.data, fixed.size);
    return true;
}

bool tensor_read_list(const struct tensor *tensor, uint8_t *values)
{
    size_t size = dtype_size(tensor->dtype);
    uint64_t done = 0, value = 0;
    struct wire_field field;
    for (struct wire wire = wire_of(tensor->message); wire_next(&wire, &field);) {
        if (field.tag >> 3 != types[tensor->dtype].list)
            continue;
        for (struct wire run = wire_of(field.body); wire_left(&run); done++) {
            if (done == tensor->count || !next_number(&run, tensor->dtype, &value))
                return false;
            memcpy(values + done * size, &value, size);
        }
    }
    for (; done < tensor->count; done++)
        memcpy(values + done * size, &value, size);
    return true;
}

bool tensor_next_string(struct wire *rest, struct bytes *string)
{
    for (struct wire_field field; wire_next(rest, &field);) {
        *string = field.body;
        if (field.tag == WIRE_TAG(FIELD_STRINGS, WIRE_BYTES))
            return true;
    }
    return false;
}
