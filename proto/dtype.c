#include "proto/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[DTYPE_COUNT] = {
    [TFRD_BOOL] = {"bool", 1},       [TFRD_INT8] = {"int8", 1},       [TFRD_UINT8] = {"uint8", 1},
    [TFRD_INT16] = {"int16", 2},     [TFRD_UINT16] = {"uint16", 2},   [TFRD_INT32] = {"int32", 4},
    [TFRD_UINT32] = {"uint32", 4},   [TFRD_INT64] = {"int64", 8},     [TFRD_UINT64] = {"uint64", 8},
    [TFRD_FLOAT16] = {"float16", 2}, [TFRD_FLOAT32] = {"float32", 4}, [TFRD_FLOAT64] = {"float64", 8},
    [TFRD_BYTES] = {"bytes", 1},
};

const char *dtype_name(tfrd_dtype dtype)
{
    return dtypes[dtype].name;
}

size_t dtype_size(tfrd_dtype dtype)
{
    return dtypes[dtype].size;
}

bool dtype_parse(const char *name, size_t length, tfrd_dtype *dtype)
{
    for (int i = 0; i < TFRD_BYTES; i++) {
        if (strlen(dtypes[i].name) == length && memcmp(dtypes[i].name, name, length) == 0) {
            *dtype = (tfrd_dtype)i;
            return true;
        }
    }
    return false;
}
