/* Exact conversions between numeric types. Inputs may be unaligned; outputs are only written. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "proto/dtype.h"

/* Floats truncate toward zero. Returns `count`, or the place of the first value that does not fit an integer type. */
size_t convert(void *out, tfrd_dtype to, const void *in, tfrd_dtype from, size_t count);

/* Adds to integers, with the same result as convert. */
size_t convert_add_integer(void *out, const void *in, tfrd_dtype dtype, size_t count, int64_t addend);

/* Adds to floats, in their own precision. */
void convert_add_float(void *out, const void *in, tfrd_dtype dtype, size_t count, double addend);

/* Limits each number to [low, high], two elements of the same type. NaN stays NaN. */
void convert_clip(void *out, const void *in, tfrd_dtype dtype, size_t count, const void *low, const void *high);

/* Writes the value of an integer type that is nearest to `value`. */
void convert_nearest(void *out, tfrd_dtype dtype, __int128 value);

void convert_swap_bytes(void *out, const void *in, size_t size, size_t count);

/* Whether an integer type holds `value`. */
bool convert_fits(__int128 value, tfrd_dtype dtype);

struct number_text {
    char text[32];
};

/* For messages; lasts until the end of the statement. */
struct number_text convert_describe(const void *in, tfrd_dtype dtype);
