#include "client/state.h"
#include "proto/address.h"
#include "proto/message.h"
#include "unit.h"

START_TEST(options_and_errors_survive_the_wire)
{
    struct options sent, received;
    struct writer writer;
    struct message message;
    tfrd_error error, copy;
    options_init(&sent);
    options_init(&received);
    assert_ok(options_set(&sent, "shuffle_buffer", "5000 records", &error), &error);
    assert_ok(options_set(&sent, "seed", "18446744073709551615", &error), &error);
    assert_ok(options_set(&sent, "last_batch", "pad", &error), &error);
    (void)error_data(&error, "a/b", 3, 77, "is bad");
    writer_init(&writer);
    writer_begin(&writer, "error");
    writer_put_options(&writer, &sent);
    writer_put_error(&writer, &error);
    writer_end(&writer);

    ck_assert_uint_eq(message_frame_size(writer.bytes.data), writer.bytes.size);
    ck_assert(!message_parse(&message, writer.bytes.data, writer.bytes.size - 1));
    ck_assert(message_parse(&message, writer.bytes.data, writer.bytes.size));
    assert_ok(message_options(&message, &received, &copy), &copy);
    ck_assert_mem_eq(&sent, &received, offsetof(struct options, address));
    ck_assert_int_eq(message_error(&message, &copy), TFRD_ERROR_DATA);
    ck_assert_str_eq(copy.message, "a/b: record 3 at byte 77: is bad");
    ck_assert_int_eq(copy.offset, 77);
    message_deinit(&message);
    writer_deinit(&writer);
}

START_TEST(a_header_that_claims_more_than_is_there_is_refused)
{
    struct message message;
    ck_assert(!message_parse(&message, "\5\0\0\0\xdd\x7f\xff\xff\xff", 9));
    ck_assert(!message_parse(&message, "\5\0\0\0\xdb\x7f\xff\xff\xff", 9));
    ck_assert(!message_parse(&message, "\1\0\0\0\x80", 5));
}

START_TEST(addresses_split_into_host_and_port)
{
    char host[256], port[8];
    ck_assert(address_split("[::1]:80", host, port) && strcmp(host, "::1") == 0 && strcmp(port, "80") == 0);
    ck_assert(address_split("store", host, port) && strcmp(port, ADDRESS_PORT) == 0);
    ck_assert(!address_split(":80", host, port) && !address_split("a:65536", host, port) &&
              !address_split("[::1", host, port));
}

START_TEST(the_largest_state_fits_and_comes_back)
{
    struct state back = {0};
    static const struct state state = {UINT64_MAX, INT64_MAX / 2, {INT64_MAX / 2, INT64_MAX / 4, 65536},
                                       1,          UINT64_MAX,    {UINT64_MAX, true}};
    char text[TFRD_STATE_SIZE];
    tfrd_error error;
    assert_ok(state_format(&state, text, sizeof text, &error), &error);
    assert_ok(state_parse(&back, text, &error), &error);
    ck_assert_mem_eq(&back, &state, offsetof(struct state, shuffle_buffer.is_records) + 1);
}

/* Programs are compiled against these. */
START_TEST(the_abi_stays_as_it_is)
{
    ck_assert_uint_eq(sizeof(tfrd_error), 8216);
    ck_assert_uint_eq(offsetof(tfrd_error, message), 4120);
    ck_assert_uint_eq(sizeof(tfrd_tensor), 248);
    ck_assert_uint_eq(offsetof(tfrd_tensor, offsets), 120);
    ck_assert_uint_eq(sizeof(tfrd_batch_info), 48);
    ck_assert_uint_eq(sizeof(tfrd_loader_info), 88);
}

UNIT_MAIN("proto", options_and_errors_survive_the_wire, a_header_that_claims_more_than_is_there_is_refused,
          addresses_split_into_host_and_port, the_largest_state_fits_and_comes_back, the_abi_stays_as_it_is)
