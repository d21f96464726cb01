#include "proto/dtype.h"

#include <string.h>

static const char *const names[DTYPE_COUNT] = {
    [TFRD_BOOL] = "bool",     [TFRD_INT8] = "int8",         [TFRD_UINT8] = "uint8",     [TFRD_INT16] = "int16",
    [TFRD_UINT16] = "uint16", [TFRD_INT32] = "int32",       [TFRD_UINT32] = "uint32",   [TFRD_INT64] = "int64",
    [TFRD_UINT64] = "uint64", [TFRD_FLOAT16] = "float16",   [TFRD_FLOAT32] = "float32", [TFRD_FLOAT64] = "float64",
    [TFRD_BYTES] = "bytes",   [TFRD_BFLOAT16] = "bfloat16",
};

const char *dtype_name(tfrd_dtype dtype)
{
    return names[dtype];
}

bool dtype_parse(const char *name, size_t length, tfrd_dtype *dtype)
{
    for (int i = 0; i < TFRD_BYTES; i++) {
        if (strlen(names[i]) == length && memcmp(names[i], name, length) == 0) {
            *dtype = (tfrd_dtype)i;
            return true;
        }
    }
    return false;
}
