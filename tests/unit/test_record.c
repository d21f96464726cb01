#include "base/random.h"
#include "pack/row.h"
#include "record/frame.h"
#include "record/schema.h"
#include "unit.h"

START_TEST(frames_match_tensorflows)
{
    uint8_t header[FRAME_HEADER];
    frame_write_header(header, 3);
    ck_assert_mem_eq(header, "\x03\0\0\0\0\0\0\0\xb0\x99\x49\x0e", FRAME_HEADER);
    ck_assert_uint_eq(crc_masked("abc", 3), 0x21f1576e);
    ck_assert_uint_eq(crc_masked("", 0), 0xa282ead8);
}

START_TEST(the_short_crc_equals_the_general_one)
{
    struct random random = {3};
    uint8_t data[2048];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)random_next(&random);
    for (size_t size = 0; size < 2000; size++)
        ck_assert_uint_eq(crc_payload(data + size % 9, size), crc_masked(data + size % 9, size));
}

static void add_payload(struct schema *schema, struct bytes payload)
{
    tfrd_error error;
    uint8_t *with_slack = calloc(1, payload.size + FRAME_SLACK);
    ck_assert_ptr_nonnull(with_slack);
    memcpy(with_slack, payload.data, payload.size);
    assert_ok(schema_add_record(schema, (struct bytes){with_slack, payload.size}, &LIMITS_DEFAULT, &error), &error);
    free(with_slack);
}

static void add_row(struct schema *schema, const char *key, int64_t value, size_t count)
{
    struct row row = {0};
    struct bytes payload;
    for (size_t i = 0; i < count; i++)
        row_gather_numbers(&row, &value, sizeof value);
    row_put_gathered(&row, bytes_of(key), EXAMPLE_INT64);
    ck_assert(row_serialise(&row, &payload));
    add_payload(schema, payload);
    row_deinit(&row);
}

START_TEST(packed_schemas_merge_into_the_exact_whole)
{
    struct schema parts[2], whole;
    tfrd_error error;
    schema_init(&parts[0]);
    schema_init(&parts[1]);
    schema_init(&whole);
    add_row(&parts[0], "b", -5, 2);
    add_row(&parts[1], "b", 9, 3);
    add_row(&parts[1], "b", 0, 0);
    add_row(&parts[1], "a", 1, 1);
    add_payload(&parts[1], bytes_of("\x0a\x07\x0a\x05\x0a\x01z\x12\x7f"));
    for (int i = 0; i < 2; i++) {
        struct buffer packed = {0};
        ck_assert(schema_pack(&parts[i], &packed));
        assert_ok(schema_add_packed(&whole, (struct bytes){packed.data, packed.size}, &LIMITS_DEFAULT, &error), &error);
        buffer_deinit(&packed);
        schema_deinit(&parts[i]);
    }
    schema_finish(&whole);
    const struct schema_key *key = schema_find(&whole, bytes_of("b"), false);
    ck_assert(whole.records == 5 && whole.unparsed == 1 && whole.key_count == 2 && key == &whole.keys[1]);
    ck_assert(key->records == 3 && key->filled == 2 && key->empty == 1 && key->values == 5);
    ck_assert(key->count.min == 2 && key->count.max == 3 && key->ints.min == -5 && key->ints.max == 9);
    schema_deinit(&whole);
}

UNIT_MAIN("record", frames_match_tensorflows, the_short_crc_equals_the_general_one,
          packed_schemas_merge_into_the_exact_whole)
