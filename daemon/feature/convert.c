/* Everything goes through a tile of the widest type of its kind, so that n types need 2n loops and not n squared. */
#include "feature/convert.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/macro.h"
#include "kernel/half.h"
#include "kernel/kernel.h"

#define TILE 256

#define INTEGER_TYPES(X)                                                                                               \
    X(TFRD_INT8, int8_t)                                                                                               \
    X(TFRD_UINT8, uint8_t)                                                                                             \
    X(TFRD_INT16, int16_t)                                                                                             \
    X(TFRD_UINT16, uint16_t)                                                                                           \
    X(TFRD_INT32, int32_t)                                                                                             \
    X(TFRD_UINT32, uint32_t)                                                                                           \
    X(TFRD_INT64, int64_t)                                                                                             \
    X(TFRD_UINT64, uint64_t)

#define READ_ALL(type, into)                                                                                           \
    for (size_t i = 0; i < count; i++) {                                                                               \
        type item;                                                                                                     \
        memcpy(&item, in + i * sizeof item, sizeof item);                                                              \
        (into)[i] = item;                                                                                              \
    }

#define WRITE_ALL(type, expression)                                                                                    \
    for (size_t i = 0; i < count; i++) {                                                                               \
        type item = (type)(expression);                                                                                \
        memcpy(out + i * sizeof item, &item, sizeof item);                                                             \
    }

static double half_to_double(uint16_t half)
{
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double size;
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    else
        size = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    return half >> 15 ? -size : size;
}

static float bfloat_to_float(uint16_t bfloat)
{
    uint32_t bits = (uint32_t)bfloat << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest and even. Wider numbers come by way of float32, as in PyTorch. */
static inline uint16_t bfloat_of_float(float value)
{
    uint32_t bits = load32(&value);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    bool is_nan = (bits & INT32_MAX) > 0x7f800000;
    return (uint16_t)(is_nan ? 0x7fc0 : rounded);
}

static __int128 lowest(tfrd_dtype dtype)
{
    bool is_signed = dtype == TFRD_INT8 || dtype == TFRD_INT16 || dtype == TFRD_INT32 || dtype == TFRD_INT64;
    return is_signed ? -((__int128)1 << (8 * dtype_size(dtype) - 1)) : 0;
}

static __int128 highest(tfrd_dtype dtype)
{
    return dtype == TFRD_BOOL ? 1 : lowest(dtype) + ((__int128)1 << 8 * dtype_size(dtype)) - 1;
}

bool convert_fits(__int128 value, tfrd_dtype dtype)
{
    return value >= lowest(dtype) && value <= highest(dtype);
}

/* uint64 keeps its bits. */
static void read_integers(int64_t *tile, const uint8_t *in, tfrd_dtype from, size_t count)
{
    switch (from) {
#define X(dtype, type)                                                                                                 \
    case dtype:                                                                                                        \
        READ_ALL(type, tile) /* NOLINT(bugprone-signed-char-misuse): int8 is a number */                               \
        break;
        INTEGER_TYPES(X)
#undef X
    default:
        for (size_t i = 0; i < count; i++)
            tile[i] = in[i] != 0;
    }
}

static void read_floats(double *tile, const uint8_t *in, tfrd_dtype from, size_t count)
{
    if (from == TFRD_FLOAT32) {
        READ_ALL(float, tile)
    } else if (from == TFRD_FLOAT64) {
        memcpy(tile, in, count * sizeof *tile);
    } else if (from == TFRD_BFLOAT16) {
        for (size_t i = 0; i < count; i++)
            tile[i] = bfloat_to_float((uint16_t)(in[2 * i] | in[2 * i + 1] << 8));
    } else {
        for (size_t i = 0; i < count; i++)
            tile[i] = half_to_double((uint16_t)(in[2 * i] | in[2 * i + 1] << 8));
    }
}

static void write_integers(uint8_t *out, tfrd_dtype to, const int64_t *tile, size_t count)
{
    switch (dtype_size(to)) {
    case 1:
        WRITE_ALL(uint8_t, to == TFRD_BOOL ? tile[i] != 0 : tile[i])
        break;
    case 2:
        WRITE_ALL(uint16_t, tile[i])
        break;
    case 4:
        WRITE_ALL(uint32_t, tile[i])
        break;
    default:
        memcpy(out, tile, count * sizeof *tile);
    }
}

static void write_floats(uint8_t *out, tfrd_dtype to, const double *tile, size_t count)
{
    if (to == TFRD_FLOAT32) {
        WRITE_ALL(float, tile[i])
    } else if (to == TFRD_FLOAT64) {
        memcpy(out, tile, count * sizeof *tile);
    } else if (to == TFRD_BFLOAT16) {
        WRITE_ALL(uint16_t, bfloat_of_float((float)tile[i]))
    } else {
        WRITE_ALL(uint16_t, half_of_double(tile[i]))
    }
}

/* The place of the first value outside [low, high], or `count`. */
static size_t find_outside(const int64_t *tile, tfrd_dtype from, size_t count, __int128 low, __int128 high)
{
    low = MAX(low, lowest(from));
    high = MIN(high, highest(from));
    if (low == lowest(from) && high == highest(from))
        return count;
    size_t i = 0;
    while (low <= high && i < count && (uint64_t)tile[i] - (uint64_t)low <= (uint64_t)(high - low))
        i++;
    return i;
}

static size_t convert_integers(uint8_t *out, tfrd_dtype to, const uint8_t *in, tfrd_dtype from, size_t count)
{
    int64_t tile[TILE];
    read_integers(tile, in, from, count);
    if (!dtype_is_float(to)) {
        write_integers(out, to, tile, count);
        return to == TFRD_BOOL ? count : find_outside(tile, from, count, lowest(to), highest(to));
    }
    if (to == TFRD_FLOAT32) { /* through a double it would round twice */
        WRITE_ALL(float, from == TFRD_UINT64 ? (float)(uint64_t)tile[i] : (float)tile[i])
        return count;
    }
    if (to == TFRD_BFLOAT16) {
        WRITE_ALL(uint16_t, bfloat_of_float(from == TFRD_UINT64 ? (float)(uint64_t)tile[i] : (float)tile[i]))
        return count;
    }
    double floats[TILE];
    for (size_t i = 0; i < count; i++)
        floats[i] = from == TFRD_UINT64 ? (double)(uint64_t)tile[i] : (double)tile[i];
    write_floats(out, to, floats, count);
    return count;
}

static size_t convert_floats(uint8_t *out, tfrd_dtype to, const uint8_t *in, tfrd_dtype from, size_t count)
{
    if (from == TFRD_FLOAT32 && to == TFRD_BFLOAT16) {
        const loose_float *floats = (const loose_float *)in;
        WRITE_ALL(uint16_t, bfloat_of_float(floats[i]))
        return count;
    }
    if (from == TFRD_FLOAT32 && to == TFRD_FLOAT16) {
        kernels_best()->to_halves(out, (const loose_float *)in, count);
        return count;
    }
    double tile[TILE];
    read_floats(tile, in, from, count);
    if (dtype_is_float(to)) {
        write_floats(out, to, tile, count);
        return count;
    }
    int64_t integers[TILE];
    double low = (double)lowest(to), above = (double)(highest(to) + 1);
    for (size_t i = 0; i < count; i++) {
        double value = tile[i];
        if (to == TFRD_BOOL)
            integers[i] = value != 0;
        else if ((value >= low || value > low - 1) && value < above)
            integers[i] = value < 0x1p63 ? (int64_t)value : (int64_t)(uint64_t)value;
        else
            return i;
    }
    write_integers(out, to, integers, count);
    return count;
}

size_t convert(void *out, tfrd_dtype to, const void *in, tfrd_dtype from, size_t count)
{
    bool is_narrowing =
        from == TFRD_INT64 && to != TFRD_BOOL && !dtype_is_float(to) && dtype_size(to) < sizeof(int64_t);
    if (is_narrowing && kernels_best()->narrow(out, in, count, dtype_size(to), lowest(to) < 0))
        return count;
    for (size_t at = 0; at < count; at += TILE) {
        size_t part = MIN(count - at, TILE);
        uint8_t *part_out = (uint8_t *)out + at * dtype_size(to);
        const uint8_t *part_in = (const uint8_t *)in + at * dtype_size(from);
        size_t done = dtype_is_float(from) ? convert_floats(part_out, to, part_in, from, part)
                                           : convert_integers(part_out, to, part_in, from, part);
        if (done < part)
            return at + done;
    }
    return count;
}

size_t convert_add_integer(void *out, const void *in, tfrd_dtype dtype, size_t count, int64_t addend)
{
    for (size_t at = 0, size = dtype_size(dtype); at < count; at += TILE) {
        int64_t tile[TILE];
        size_t part = MIN(count - at, TILE);
        read_integers(tile, (const uint8_t *)in + at * size, dtype, part);
        size_t done = find_outside(tile, dtype, part, lowest(dtype) - addend, highest(dtype) - addend);
        if (done < part)
            return at + done;
        for (size_t i = 0; i < part; i++)
            tile[i] = (int64_t)((uint64_t)tile[i] + (uint64_t)addend);
        write_integers((uint8_t *)out + at * size, dtype, tile, part);
    }
    return count;
}

/* A double has more than twice a float's digits, so rounding the sum twice gives what one float addition would. */
void convert_add_float(void *out, const void *in, tfrd_dtype dtype, size_t count, double addend)
{
    uint8_t rounded[8];
    write_floats(rounded, dtype, &addend, 1);
    read_floats(&addend, rounded, dtype, 1);
    for (size_t at = 0, size = dtype_size(dtype); at < count; at += TILE) {
        double tile[TILE];
        size_t part = MIN(count - at, TILE);
        read_floats(tile, (const uint8_t *)in + at * size, dtype, part);
        for (size_t i = 0; i < part; i++)
            tile[i] += addend;
        write_floats((uint8_t *)out + at * size, dtype, tile, part);
    }
}

static void clip_floats(uint8_t *out, const uint8_t *in, tfrd_dtype dtype, size_t count, const void *low,
                        const void *high)
{
    double tile[TILE], least, most;
    read_floats(&least, low, dtype, 1);
    read_floats(&most, high, dtype, 1);
    read_floats(tile, in, dtype, count);
    for (size_t i = 0; i < count; i++) {
        double raised = tile[i] < least ? least : tile[i];
        tile[i] = raised > most ? most : raised;
    }
    write_floats(out, dtype, tile, count);
}

static void clip_integers(uint8_t *out, const uint8_t *in, tfrd_dtype dtype, size_t count, const void *low,
                          const void *high)
{
    int64_t tile[TILE], least, most;
    int64_t flip = dtype == TFRD_UINT64 ? INT64_MIN : 0; /* which puts uint64 in the order of int64 */
    read_integers(&least, low, dtype, 1);
    read_integers(&most, high, dtype, 1);
    read_integers(tile, in, dtype, count);
    for (size_t i = 0; i < count; i++)
        tile[i] = CLAMP(tile[i] ^ flip, least ^ flip, most ^ flip) ^ flip;
    write_integers(out, dtype, tile, count);
}

void convert_clip(void *out, const void *in, tfrd_dtype dtype, size_t count, const void *low, const void *high)
{
    for (size_t at = 0, size = dtype_size(dtype); at < count; at += TILE) {
        uint8_t *part_out = (uint8_t *)out + at * size;
        const uint8_t *part_in = (const uint8_t *)in + at * size;
        if (dtype_is_float(dtype))
            clip_floats(part_out, part_in, dtype, MIN(count - at, TILE), low, high);
        else
            clip_integers(part_out, part_in, dtype, MIN(count - at, TILE), low, high);
    }
}

void convert_nearest(void *out, tfrd_dtype dtype, __int128 value)
{
    int64_t bits = (int64_t)(uint64_t)CLAMP(value, lowest(dtype), highest(dtype));
    write_integers(out, dtype, &bits, 1);
}

void convert_swap_bytes(void *out, const void *in, size_t size, size_t count)
{
    for (size_t at = 0; at < count * size; at += size) {
        for (size_t i = 0; i < size; i++)
            ((uint8_t *)out)[at + i] = ((const uint8_t *)in)[at + size - 1 - i];
    }
}

struct number_text convert_describe(const void *in, tfrd_dtype dtype)
{
    struct number_text number;
    double real;
    int64_t integer;
    if (dtype_is_float(dtype)) {
        read_floats(&real, in, dtype, 1);
        snprintf(number.text, sizeof number.text, "%.9g", real);
    } else {
        read_integers(&integer, in, dtype, 1);
        snprintf(number.text, sizeof number.text, dtype == TFRD_UINT64 ? "%" PRIu64 : "%" PRId64, integer);
    }
    return number;
}
