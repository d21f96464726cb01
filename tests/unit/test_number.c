#include <stdio.h>

#include "base/random.h"
#include "pack/number.h"
#include "unit.h"

START_TEST(cells_have_their_forms)
{
    static const struct {
        const char *text;
        enum number_form form;
    } cases[] = {
        {"0", FORM_INTEGER},
        {"-9223372036854775808", FORM_INTEGER},
        {"9223372036854775808", FORM_DIGITS},
        {"007", FORM_DIGITS},
        {"1e5", FORM_FLOAT},
        {"-inf", FORM_FLOAT},
        {".5", FORM_POINT},
        {"0.125", FORM_POINT},
        {"1.125", FORM_POINT_3},
        {"1,5", FORM_COMMA},
        {"1,500", FORM_COMMA_3},
        {"1,234,567", FORM_GROUPED},
        {"1.234,5", FORM_GROUPED},
        {"1e", FORM_TEXT},
        {"-", FORM_TEXT},
        {"1.2.3", FORM_TEXT},
        {"0x10", FORM_TEXT},
        {"2024-01-05", FORM_TEXT},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        ck_assert_msg(number_parse(bytes_of(cases[i].text)).form == cases[i].form, "%s", cases[i].text);
}

START_TEST(floats_round_as_strtod_does_also_at_the_boundaries)
{
    struct random random = {2};
    for (int i = 0; i < 200000; i++) {
        uint32_t bits = (uint32_t)random_below(&random, 0x7f000000), next = bits + 1;
        float low, high;
        char text[400];
        memcpy(&low, &bits, sizeof low);
        memcpy(&high, &next, sizeof high);
        snprintf(text, sizeof text, i % 3 ? "%.*e" : "%.*f", (int)random_below(&random, 24),
                 i % 2 ? ((double)low + high) / 2 : -low);
        struct number number = number_parse(bytes_of(text));
        if (number_float(&number) != (float)strtod(text, NULL))
            ck_abort_msg("%s", text);
    }
}

UNIT_MAIN("number", cells_have_their_forms, floats_round_as_strtod_does_also_at_the_boundaries)
