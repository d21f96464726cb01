#include <math.h>

#include "feature/convert.h"
#include "unit.h"

START_TEST(every_half_survives_a_round_trip)
{
    for (unsigned bits = 0; bits < 0x10000; bits++) {
        uint16_t half = (uint16_t)bits, back;
        double value;
        convert(&value, TFRD_FLOAT64, &half, TFRD_FLOAT16, 1);
        convert(&back, TFRD_FLOAT16, &value, TFRD_FLOAT64, 1);
        if (!isnan(value) && back != half)
            ck_abort_msg("%04x came back as %04x", half, back);
    }
}

START_TEST(halves_round_to_even_and_overflow_to_infinity)
{
    const double values[] = {2049, 2051, 65519.9, 65520, 0x1p-25, 0x1.8p-24};
    const uint16_t expected[] = {0x6800, 0x6802, 0x7bff, 0x7c00, 0, 2};
    uint16_t halves[ARRAY_SIZE(values)];
    convert(halves, TFRD_FLOAT16, values, TFRD_FLOAT64, ARRAY_SIZE(values));
    ck_assert_mem_eq(halves, expected, sizeof expected);
}

START_TEST(the_first_value_that_does_not_fit_is_found)
{
    uint64_t out[4];
    ck_assert_uint_eq(convert(out, TFRD_INT8, (int64_t[]){-128, 127, 128, 0}, TFRD_INT64, 4), 2);
    ck_assert_uint_eq(convert(out, TFRD_UINT64, (int8_t[]){0, -1}, TFRD_INT8, 2), 1);
    ck_assert_uint_eq(convert(out, TFRD_INT64, (uint64_t[]){INT64_MAX, UINT64_MAX}, TFRD_UINT64, 2), 1);
    ck_assert_uint_eq(convert(out, TFRD_UINT8, (float[]){-0.9f, 255.9f, 256}, TFRD_FLOAT32, 3), 2);
    ck_assert_uint_eq(convert(out, TFRD_INT64, (double[]){-0x1p63, 0x1p63}, TFRD_FLOAT64, 2), 1);
    ck_assert_uint_eq(convert(out, TFRD_INT32, (float[]){NAN}, TFRD_FLOAT32, 1), 0);
}

START_TEST(adding_is_exact_or_fails)
{
    int64_t out[2];
    ck_assert_uint_eq(convert_add_integer(out, (int64_t[]){INT64_MAX - 1, INT64_MAX}, TFRD_INT64, 2, 1), 1);
    ck_assert_uint_eq(convert_add_integer(out, (uint8_t[]){1, 0}, TFRD_UINT8, 2, -1), 1);
    ck_assert_uint_eq(convert_add_integer(out, (uint8_t[]){0}, TFRD_UINT8, 1, 300), 0);
    ck_assert_uint_eq(convert_add_integer(out, (int64_t[]){(INT64_C(1) << 60) + 1}, TFRD_INT64, 1, -2), 1);
    ck_assert_int_eq(out[0], (INT64_C(1) << 60) - 1);
}

UNIT_MAIN("convert", every_half_survives_a_round_trip, halves_round_to_even_and_overflow_to_infinity,
          the_first_value_that_does_not_fit_is_found, adding_is_exact_or_fails)
