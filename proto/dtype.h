/* The element types of outputs, by their NumPy names. */
#pragma once

#include <stdbool.h>

#include "tfrd.h"

#define DTYPE_COUNT (TFRD_BFLOAT16 + 1)

const char *dtype_name(tfrd_dtype dtype);

static inline size_t dtype_size(tfrd_dtype dtype)
{
    static const uint8_t sizes[DTYPE_COUNT] = {
        [TFRD_BOOL] = 1,    [TFRD_INT8] = 1,    [TFRD_UINT8] = 1, [TFRD_INT16] = 2,    [TFRD_UINT16] = 2,
        [TFRD_INT32] = 4,   [TFRD_UINT32] = 4,  [TFRD_INT64] = 8, [TFRD_UINT64] = 8,   [TFRD_FLOAT16] = 2,
        [TFRD_FLOAT32] = 4, [TFRD_FLOAT64] = 8, [TFRD_BYTES] = 1, [TFRD_BFLOAT16] = 2,
    };
    return sizes[dtype];
}

/* Finds one of NumPy's own numeric types, and so not bfloat16, by the first `length` characters of `name`. */
bool dtype_parse(const char *name, size_t length, tfrd_dtype *dtype);

static inline bool dtype_is_float(tfrd_dtype dtype)
{
    return (dtype >= TFRD_FLOAT16 && dtype <= TFRD_FLOAT64) || dtype == TFRD_BFLOAT16;
}
