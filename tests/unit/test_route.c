/* The client's reconnection: where it goes and when it gives up, and how it counts the daemon's silence. */
#include "client/route.h"
#include "client/silence.h"
#include "unit.h"

#define SECOND UINT64_C(1000000)

static tfrd_error error;

static int fail_at(struct route *route, enum ending ending, int code, bool has_opened, uint64_t now_us)
{
    error_write(&error, code, "the reason\n  the remedy");
    return route_recover(route, (struct route_failure){ending, has_opened, now_us, 60 * SECOND}, &error);
}

START_TEST(an_address_chooses_the_route)
{
    struct route route;
    assert_ok(route_init(&route, "/some/socket", "/folder", &error), &error);
    ck_assert(route.kind == ROUTE_GIVEN);
    ck_assert_str_eq(route.path, "/some/socket");
    assert_ok(route_init(&route, "socket", "/folder", &error), &error);
    ck_assert_str_eq(route.path, "/folder/socket");
    assert_ok(route_init(&route, "tls://host:1", "/folder", &error), &error);
    ck_assert(route.kind == ROUTE_OWN);
    ck_assert_int_eq(route_init(&route, "tcp://host:1", "/folder", &error), TFRD_ERROR_USAGE);
}
END_TEST

START_TEST(the_system_service_is_left_only_for_what_an_own_daemon_could_do)
{
    static const struct {
        enum ending ending;
        int code;
        bool is_left;
    } cases[] = {
        {ENDING_UNREACHED, TFRD_ERROR_UNAVAILABLE, true}, {ENDING_STRANGER, TFRD_ERROR_LIMIT, true},
        {ENDING_UNABLE, TFRD_ERROR_USAGE, true},          {ENDING_REFUSED, TFRD_ERROR_ACCESS, true},
        {ENDING_REFUSED, TFRD_ERROR_NOT_FOUND, true},     {ENDING_REFUSED, TFRD_ERROR_USAGE, false},
        {ENDING_REFUSED, TFRD_ERROR_DATA, false},         {ENDING_DIED, TFRD_ERROR_UNAVAILABLE, false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct route route = {ROUTE_SYSTEM};
        int code = fail_at(&route, cases[i].ending, cases[i].code, false, 0);
        ck_assert_int_eq(route.kind == ROUTE_OWN, cases[i].is_left);
        ck_assert(!cases[i].is_left || code == TFRD_OK);

        route = (struct route){ROUTE_SYSTEM};
        fail_at(&route, cases[i].ending, cases[i].code, true, 0);
        ck_assert_msg(route.kind == ROUTE_SYSTEM, "a loader that has opened stays with its daemon");
    }
}
END_TEST

START_TEST(a_name_that_nobody_serves_reports_both_answers)
{
    struct route route = {ROUTE_SYSTEM};
    assert_ok(fail_at(&route, ENDING_UNABLE, TFRD_ERROR_USAGE, false, 0), &error);
    ck_assert_int_eq(fail_at(&route, ENDING_REFUSED, TFRD_ERROR_NOT_FOUND, false, 0), TFRD_ERROR_NOT_FOUND);
    assert_contains(error.message, "the system service was asked first, and said: the reason");
}
END_TEST

START_TEST(retries_start_at_once_and_slow_down_to_a_bound)
{
    struct route route = {ROUTE_GIVEN};
    uint64_t last = 0;
    for (int i = 0; i < 100; i++) {
        assert_ok(fail_at(&route, ENDING_UNREACHED, TFRD_ERROR_UNAVAILABLE, true, SECOND), &error);
        ck_assert(i > 0 || route.retry_us == SECOND);
        ck_assert_uint_ge(route.retry_us, last);
        last = route.retry_us;
    }
    ck_assert_uint_eq(last, SECOND + SECOND / 4);
    ck_assert_int_eq(fail_at(&route, ENDING_STRANGER, TFRD_ERROR_UNAVAILABLE, true, 0), TFRD_ERROR_UNAVAILABLE);
}
END_TEST

START_TEST(only_a_loader_that_has_opened_waits_at_a_full_daemon)
{
    struct route route = {ROUTE_GIVEN};
    ck_assert_int_eq(fail_at(&route, ENDING_STRANGER, TFRD_ERROR_LIMIT, false, 0), TFRD_ERROR_LIMIT);
    ck_assert_int_eq(fail_at(&route, ENDING_STRANGER, TFRD_ERROR_LIMIT, true, 0), TFRD_OK);
    ck_assert_int_eq(fail_at(&route, ENDING_REFUSED, TFRD_ERROR_LIMIT, true, 0), TFRD_ERROR_LIMIT);
}
END_TEST

START_TEST(deaths_count_only_with_no_batch_in_between)
{
    struct route route = {ROUTE_GIVEN};
    for (int round = 0; round < 3; round++) {
        route_note_success(&route);
        for (int i = 1; i < ROUTE_MAX_DEATHS; i++)
            assert_ok(fail_at(&route, ENDING_DIED, TFRD_ERROR_UNAVAILABLE, true, 0), &error);
    }
    ck_assert_int_eq(fail_at(&route, ENDING_DIED, TFRD_ERROR_UNAVAILABLE, true, 0), TFRD_ERROR_UNAVAILABLE);
    assert_contains(error.message, "died 8 times");
}
END_TEST

START_TEST(a_link_that_keeps_breaking_gets_the_whole_timeout)
{
    struct route route = {ROUTE_OWN};
    for (uint64_t second = 0; second < 60; second++)
        assert_ok(fail_at(&route, ENDING_CUT, TFRD_ERROR_UNAVAILABLE, true, second * SECOND), &error);
    ck_assert_int_eq(fail_at(&route, ENDING_CUT, TFRD_ERROR_UNAVAILABLE, true, 60 * SECOND), TFRD_ERROR_UNAVAILABLE);
    assert_contains(error.message, "the reason");
    assert_contains(error.message, "61 times");
}
END_TEST

/* Looks when it is due, from `now_us` on, and returns when the timeout ran out. */
static uint64_t wait_out(struct silence *silence, uint64_t now_us)
{
    while (!silence_is_too_long(silence, now_us))
        now_us = silence_next_look_us(silence);
    return now_us;
}

START_TEST(silence_lasts_the_timeout_and_a_suspension_is_no_silence)
{
    struct silence silence = {8 * SECOND};
    silence_restart(&silence, SECOND);
    ck_assert_uint_eq(wait_out(&silence, SECOND), 9 * SECOND);
    silence_restart(&silence, SECOND);
    ck_assert_uint_eq(wait_out(&silence, 3600 * SECOND), 3606 * SECOND);
}
END_TEST

UNIT_MAIN("route", an_address_chooses_the_route, the_system_service_is_left_only_for_what_an_own_daemon_could_do,
          a_name_that_nobody_serves_reports_both_answers, retries_start_at_once_and_slow_down_to_a_bound,
          only_a_loader_that_has_opened_waits_at_a_full_daemon, deaths_count_only_with_no_batch_in_between,
          a_link_that_keeps_breaking_gets_the_whole_timeout, silence_lasts_the_timeout_and_a_suspension_is_no_silence)
