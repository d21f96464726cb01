/* The short path for usual records must count exactly what the general walker does. */
#include "base/random.h"
#include "record/frame.h"
#include "record/schema.h"
#include "record/varint_range.h"
#include "record/wire.h"
#include "unit.h"

static void put_varint(struct buffer *message, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        ck_assert(buffer_append(message, &(uint8_t){(uint8_t)(value | 0x80)}, 1));
    ck_assert(buffer_append(message, &(uint8_t){(uint8_t)value}, 1));
}

/* Takes `body`. */
static void put_field(struct buffer *message, unsigned number, struct buffer *body)
{
    put_varint(message, WIRE_TAG(number, WIRE_BYTES));
    put_varint(message, body->size);
    ck_assert(body->size == 0 || buffer_append(message, body->data, body->size));
    buffer_deinit(body);
}

static void put_feature(struct buffer *feature, struct random *random)
{
    unsigned kind = 1 + (unsigned)random_below(random, 3);
    uint64_t count = random_below(random, 8) ? random_below(random, 3) : random_below(random, 40);
    unsigned fewest_dropped_bits = (unsigned)random_below(random, 64);
    struct buffer list = {0}, run = {0};
    for (uint64_t i = 0; i < count; i++) {
        uint64_t value = random_next(random) >> (fewest_dropped_bits + random_below(random, 64 - fewest_dropped_bits));
        if (kind == 3)
            put_varint(&run, value);
        else
            ck_assert(buffer_append(&run, &value, 4));
        if (kind == 1)
            put_field(&list, 1, &run);
    }
    if (run.size)
        put_field(&list, 1, &run);
    put_field(feature, kind, &list);
}

static void put_example(struct buffer *record, struct random *random)
{
    static const char *const keys[] = {"",
                                       "a",
                                       "eight_by",
                                       "eight_byt",
                                       "sixteen_bytes_ab",
                                       "a long name 1 with one end",
                                       "a long name 2 with one end"};
    struct buffer features = {0};
    for (uint64_t count = random_below(random, 4); count > 0; count--) {
        struct buffer entry = {0}, part = {0};
        ck_assert(buffer_printf(&part, "%s", keys[random_below(random, ARRAY_SIZE(keys))]));
        put_field(&entry, 1, &part);
        put_feature(&part, random);
        put_field(&entry, 2, &part);
        put_field(&features, 1, &entry);
    }
    put_field(record, 1, &features);
}

static void add(struct schema *schema, struct buffer *record)
{
    tfrd_error error;
    ck_assert(buffer_reserve(record, FRAME_SLACK));
    memset(record->data + record->size, 1, FRAME_SLACK);
    assert_ok(schema_add_record(schema, (struct bytes){record->data, record->size}, &LIMITS_DEFAULT, &error), &error);
}

START_TEST(both_paths_agree)
{
    struct random random = {9};
    for (int round = 0; round < 1500; round++) {
        struct schema usual, general;
        schema_init(&usual);
        schema_init(&general);
        for (int i = 0; i < 12; i++) {
            /* An empty message in front changes nothing but the path. */
            struct buffer record = {0}, unusual = {0};
            put_example(&record, &random);
            if (random_below(&random, 4) == 0)
                record.data[random_below(&random, record.size)] ^= (uint8_t)(1 << random_below(&random, 8));
            ck_assert(buffer_append(&unusual, "\x0a\x00", 2) && buffer_append(&unusual, record.data, record.size));
            add(&usual, &record);
            add(&general, &unusual);
            buffer_deinit(&record);
            buffer_deinit(&unusual);
        }
        ck_assert(usual.key_count == general.key_count && usual.unparsed == general.unparsed);
        size_t facts = offsetof(struct schema_key, name_size);
        for (size_t k = 0; k < usual.key_count; k++)
            ck_assert_mem_eq((char *)&usual.keys[k] + facts, (char *)&general.keys[k] + facts,
                             sizeof *usual.keys - facts);
        schema_deinit(&usual);
        schema_deinit(&general);
    }
}

static bool decodes_within(struct bytes run, struct range range, uint64_t *count)
{
    struct wire wire = wire_of(run);
    for (*count = 0; wire_left(&wire); ++*count) {
        uint64_t value;
        if (!wire_varint(&wire, &value) || (int64_t)value < range.min || (int64_t)value > range.max)
            return false;
    }
    return true;
}

/* Numbers of the range, of which one is perhaps near it, and a byte of which is perhaps changed. */
static bool put_run(struct buffer *run, struct range range, struct random *random)
{
    size_t start = run->size, count = 1 + random_below(random, random_below(random, 50) ? 40 : 6000);
    size_t odd = random_below(random, 2 * count);
    for (size_t i = 0; i < count; i++) {
        uint64_t span = (uint64_t)(range.max - range.min) >> random_below(random, 20);
        int64_t edge = random_below(random, 2) ? range.min : range.max;
        int64_t near = edge + ((int64_t)random_below(random, 3) - 1) * (INT64_C(1) << random_below(random, 3) * 7);
        put_varint(run, (uint64_t)(i == odd ? near : range.min + (int64_t)random_below(random, span + 1)));
    }
    bool is_changed = random_below(random, 3) == 0;
    if (is_changed)
        run->data[start + random_below(random, run->size - start)] = (uint8_t)(random_below(random, 4) << 6);
    return is_changed;
}

START_TEST(a_range_holds_just_when_the_decoded_numbers_lie_in_it)
{
    struct random random = {7};
    for (int round = 0; round < 10000; round++) {
        int64_t low = (int64_t)random_below(&random, 128) >> random_below(&random, 8);
        struct range range = {low, low + (int64_t)(random_next(&random) >> (9 + random_below(&random, 55)))};
        struct buffer field = {0};
        ck_assert(buffer_append(&field, "\xff\xff\xff\xff\xff\xff\x7f", VARINT_RANGE_LOOKBACK));
        bool is_changed = put_run(&field, range, &random);
        size_t size = field.size - VARINT_RANGE_LOOKBACK;
        memset(buffer_extend(&field, 16), (int)random_below(&random, 256), 16);
        struct bytes run = {field.data + VARINT_RANGE_LOOKBACK, size};
        uint64_t count = 0, wanted = 0;
        bool holds = varint_range_holds(run, range.min, range.max, &count);
        bool is_within = decodes_within(run, range, &wanted);
        ck_assert(holds ? is_within && count == wanted : !is_within || is_changed);
        buffer_deinit(&field);
    }
}

UNIT_MAIN("schema", both_paths_agree, a_range_holds_just_when_the_decoded_numbers_lie_in_it)
