#include <string.h>

#include "base/random.h"
#include "memory/admission.h"
#include "unit.h"

static const struct room empty = {.memory = 640 * MiB,
                                  .user_memory = UINT64_MAX,
                                  .client_memory = UINT64_MAX,
                                  .machine_memory = 4 * GiB,
                                  .is_alone = true};

/* Two windows of 256 MiB in each lane, inflated. */
static struct need gzip_need(uint64_t lanes)
{
    return (struct need){3, MiB, MiB, {256 * MiB, 514 * MiB, lanes * 514 * MiB, lanes * 512 * MiB}};
}

static struct room beside(struct room room, const struct need *other)
{
    room.is_alone = false;
    room.others_slots += need_slot_bytes(other);
    room.others_turn = MAX(room.others_turn, need_turn_bytes(other, room.spill));
    return room;
}

static void expect(struct need need, struct room room, bool is_open, int code, const char *words)
{
    tfrd_error error = {0};
    ck_assert_int_eq(admission_check(&need, &room, is_open, &error), code);
    if (code)
        ck_assert_int_eq(error.code, TFRD_ERROR_LIMIT);
    assert_contains(error.message, words);
}

START_TEST(windows_are_held_in_turns_and_slots_for_good)
{
    struct need need = gzip_need(1);
    struct room room = empty;
    for (int loader = 0; loader < 41; loader++) {
        expect(need, room, true, TFRD_OK, "");
        room = beside(room, &need);
    }
    expect(need, room, true, TFRD_AGAIN, "kept for other loaders");
}

START_TEST(a_newcomer_never_takes_the_room_of_anothers_windows)
{
    struct need trainer = gzip_need(1), large_batches = {3, 50 * MiB, MiB};
    expect(large_batches, empty, true, TFRD_OK, "");
    expect(large_batches, beside(empty, &trainer), true, TFRD_AGAIN, "close some loaders");

    struct room with_spill = empty;
    with_spill.spill = GiB;
    expect(large_batches, beside(with_spill, &trainer), true, TFRD_OK, "");
}

START_TEST(a_state_of_more_lanes_needs_memory_or_a_spill_file)
{
    struct room room = empty;
    expect(gzip_need(4), room, false, TFRD_ERROR_LIMIT, "saved on more nodes");
    room.spill = 2 * GiB - 1;
    expect(gzip_need(4), room, false, TFRD_ERROR_LIMIT, "raise spill");
    room.spill = 2 * GiB;
    expect(gzip_need(4), room, false, TFRD_OK, "");
}

START_TEST(an_open_does_not_count_on_the_spill_file_for_itself)
{
    struct room room = empty;
    room.memory = 500 * MiB;
    room.spill = 8 * GiB;
    expect(gzip_need(1), room, true, TFRD_ERROR_LIMIT, "lower shuffle_buffer");
    expect(gzip_need(1), room, false, TFRD_OK, "");
}

START_TEST(a_refusal_names_the_limit_that_is_too_small)
{
    struct need slots = {3, 10 * MiB, MiB}, mapped = {3, MiB, MiB, {5 * GiB, MiB, MiB}};
    struct room client = empty, user = empty, indexes = empty;
    client.client_memory = 30 * MiB;
    user.user_memory = 40 * MiB;
    indexes.fixed = 620 * MiB;
    expect(slots, client, true, TFRD_ERROR_LIMIT, "raise client_memory");
    expect(slots, user, true, TFRD_OK, "");
    expect(slots, indexes, true, TFRD_ERROR_LIMIT, "kept for indexes");
    expect(mapped, empty, true, TFRD_ERROR_LIMIT, "the machine's memory");
    expect((struct need){UINT64_MAX / 2, UINT64_MAX / 2}, empty, true, TFRD_ERROR_LIMIT, "lower batch_size");

    client.own_fixed = 29 * MiB;
    expect((struct need){3, MiB, MiB}, client, true, TFRD_ERROR_LIMIT, "features and tables take 29 MiB");
    expect((struct need){3, MiB, MiB}, client, true, TFRD_ERROR_LIMIT, "lower batch_size");
    indexes.own_fixed = 600 * MiB;
    expect(slots, indexes, true, TFRD_ERROR_LIMIT, "needs 631 MiB, and 20 MiB");
    expect(slots, indexes, true, TFRD_ERROR_LIMIT, "read fewer keys");

    user.is_alone = false;
    user.user_others = 10 * MiB;
    expect(slots, user, true, TFRD_AGAIN, "raise user_memory");
}

START_TEST(whatever_is_admitted_every_earlier_promise_still_holds)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct room room = empty;
        room.spill = seed % 2 ? 0 : 300 * MiB;
        struct need admitted[64];
        size_t count = 0;
        for (uint64_t i = 0; i < ARRAY_SIZE(admitted); i++) {
            uint64_t draw = random_derive(seed, i), cost = (draw >> 8) % 600 * MiB;
            struct need need = {3, draw % 16 * MiB, (draw >> 32) % 100 * MiB, {cost / 2, cost, cost, cost - cost / 8}};
            tfrd_error error;
            if (admission_check(&need, &room, true, &error) == TFRD_OK) {
                admitted[count++] = need;
                room = beside(room, &need);
            }
        }
        ck_assert(count > 1 && count < ARRAY_SIZE(admitted));
        for (size_t i = 0; i < count; i++) {
            const struct block_need *blocks = &admitted[i].blocks;
            uint64_t in_memory = blocks->lanes_copied <= room.spill ? blocks->cost / 8 : blocks->cost;
            ck_assert_uint_le(room.others_slots + admitted[i].working_bytes + in_memory, room.memory);
        }
    }
}

UNIT_MAIN("admission", windows_are_held_in_turns_and_slots_for_good,
          a_newcomer_never_takes_the_room_of_anothers_windows, a_state_of_more_lanes_needs_memory_or_a_spill_file,
          an_open_does_not_count_on_the_spill_file_for_itself, a_refusal_names_the_limit_that_is_too_small,
          whatever_is_admitted_every_earlier_promise_still_holds)
