/* The locator finds what the general walker finds, whatever the keys' names and however many are wanted. */
#include <malloc.h>

#include "base/buffer.h"
#include "base/random.h"
#include "feature/run/locate.h"
#include "unit.h"

#define MOST_KEYS 1500
#define LONGEST_NAME 140

struct name {
    uint8_t text[LONGEST_NAME];
    size_t size;
    bool is_list;
};

static struct random chance = {9};
static struct name names[MOST_KEYS];

static struct bytes bytes_of_name(const struct name *name)
{
    return (struct bytes){name->text, name->size};
}

static size_t find_name(size_t count, struct bytes text, bool is_list)
{
    for (size_t i = 0; i < count; i++) {
        if (names[i].is_list == is_list && names[i].size == text.size && !memcmp(names[i].text, text.data, text.size))
            return i;
    }
    return count;
}

/* Names that differ in little: one byte, zeros at the end, or only the map that they are in. */
static size_t draw_names(size_t tries, size_t longest)
{
    size_t count = 0;
    for (size_t i = 0; i < tries; i++) {
        struct name *name = &names[count];
        *name = count && random_below(&chance, 4) ? names[random_below(&chance, count)] : (struct name){0};
        if (random_below(&chance, 2))
            name->size = random_below(&chance, longest + 1);
        if (name->size && random_below(&chance, 2))
            name->text[name->size - 1 - random_below(&chance, MIN(name->size, 10))] = random_below(&chance, 128);
        name->is_list = random_below(&chance, 4) == 0;
        count += find_name(count, bytes_of_name(name), name->is_list) == count;
    }
    return count;
}

static void append_field(struct buffer *out, unsigned number, const void *data, size_t size)
{
    uint8_t head[12] = {WIRE_TAG(number, WIRE_BYTES)};
    size_t used = 1, rest = size;
    for (; rest >= 0x80; rest >>= 7)
        head[used++] = (uint8_t)(rest | 0x80);
    head[used++] = (uint8_t)rest;
    ck_assert(buffer_append(out, head, used) && buffer_append(out, data, size));
}

/* Keys come in any order, some twice and some never. The locator does not look inside a value. */
static void append_map(struct buffer *record, size_t count, bool is_list)
{
    static const uint8_t value[300];
    struct buffer map = {0}, entry = {0};
    for (size_t i = 0; i < count; i++) {
        const struct name *name = &names[random_below(&chance, count)];
        if (name->is_list != is_list)
            continue;
        entry.size = 0;
        append_field(&entry, 1, name->text, name->size);
        append_field(&entry, 2, value, 1 + random_below(&chance, random_below(&chance, 4) ? 20 : sizeof value));
        append_field(&map, 1, entry.data, entry.size);
    }
    append_field(record, is_list ? 2 : 1, map.size ? map.data : value, map.size);
    buffer_deinit(&map);
    buffer_deinit(&entry);
}

static void compare_with_walker(const struct locator *locator, const struct fill_row *row)
{
    static struct found found[MOST_KEYS + 1], expected[MOST_KEYS + 1];
    struct bytes payload = fill_row_payload(row);
    memset(expected, 0, sizeof expected);
    struct example example = example_of(payload);
    for (struct example_entry entry; example_next(&example, &entry);) {
        expected[find_name(locator->count, entry.key, entry.is_list)] =
            (struct found){(uint32_t)(entry.value.part.at - payload.data), (uint32_t)wire_left(&entry.value.part)};
    }
    ck_assert(!example.malformed);
    ck_assert_uint_eq(locator_find(locator, row, 1, false, found), 1);
    ck_assert(memcmp(found, expected, locator->count * sizeof *found) == 0);
}

START_TEST(keys_that_look_alike_are_told_apart)
{
    for (size_t round = 0; round < 600; round++) {
        size_t longest = random_below(&chance, round % 2 ? 26 : LONGEST_NAME + 1);
        size_t count = draw_names(round % 100 ? 1 + random_below(&chance, 80) : MOST_KEYS, longest);
        struct locator locator = {0};
        for (size_t i = 0, wanted = 1 + random_below(&chance, count); i < wanted; i++)
            ck_assert(locator_add(&locator, bytes_of_name(&names[i]), names[i].is_list));
        ck_assert(locator_build(&locator));

        static const uint8_t zeros[FRAME_FOOTER + FRAME_SLACK];
        struct buffer frame = {0};
        ck_assert(buffer_append(&frame, zeros, FRAME_HEADER));
        append_map(&frame, count, false);
        append_map(&frame, count, true);
        uint32_t length = (uint32_t)frame.size - FRAME_HEADER;
        ck_assert(buffer_append(&frame, zeros, sizeof zeros));
        compare_with_walker(&locator, &(struct fill_row){frame.data, length});
        buffer_deinit(&frame);
        locator_deinit(&locator);
    }
}

START_TEST(its_memory_is_counted_to_within_a_tenth)
{
    struct locator locator = {0};
    for (size_t i = 0, count = draw_names(MOST_KEYS, 26); i < count; i++)
        ck_assert(locator_add(&locator, bytes_of_name(&names[i]), names[i].is_list));
    ck_assert(locator_build(&locator));
    size_t held = malloc_usable_size(locator.table) + malloc_usable_size(locator.heads) +
                  malloc_usable_size(locator.keys) + malloc_usable_size(locator.map.buckets);
    for (size_t i = 0; i < locator.count; i++)
        held += malloc_usable_size(locator.keys[i].name);
    ck_assert_double_eq_tol((double)locator_memory(&locator) / (double)held, 1, 0.1);
    locator_deinit(&locator);
}

UNIT_MAIN("locate", keys_that_look_alike_are_told_apart, its_memory_is_counted_to_within_a_tenth)
