/* The element types of outputs, by their NumPy names. */
#pragma once

#include <stdbool.h>

#include "tfrd.h"

#define DTYPE_COUNT (TFRD_BYTES + 1)

const char *dtype_name(tfrd_dtype dtype);
size_t dtype_size(tfrd_dtype dtype);

/* Finds a numeric type by the first `length` characters of `name`. */
bool dtype_parse(const char *name, size_t length, tfrd_dtype *dtype);

static inline bool dtype_is_float(tfrd_dtype dtype)
{
    return dtype >= TFRD_FLOAT16 && dtype <= TFRD_FLOAT64;
}
