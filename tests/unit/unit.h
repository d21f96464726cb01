/* What every unit test program shares. Each ends with UNIT_MAIN("name", its_tests...). */
#pragma once

#include <check.h>
#include <stdlib.h>

#include "base/macro.h"
#include "proto/error.h"

#define assert_ok(call, error) ck_assert_msg((call) == TFRD_OK, "%s: %s", #call, (error)->message)
#define assert_contains(text, part) ck_assert_msg(strstr(text, part), "\"%s\" is not in \"%s\"", part, text)

static inline int unit_run(const char *name, const TTest *const *tests, size_t count)
{
    Suite *suite = suite_create(name);
    TCase *group = tcase_create(name);
    tcase_set_timeout(group, 100);
    for (size_t i = 0; i < count; i++)
        tcase_add_test(group, tests[i]);
    suite_add_tcase(suite, group);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#define UNIT_MAIN(name, ...)                                                                                           \
    int main(void)                                                                                                     \
    {                                                                                                                  \
        const TTest *const tests[] = {__VA_ARGS__};                                                                    \
        return unit_run(name, tests, ARRAY_SIZE(tests));                                                               \
    }
