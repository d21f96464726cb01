/* However the writers step, the lookahead finds exactly the damaged records. */
#include "base/random.h"
#include "feature/run/lookahead.h"
#include "unit.h"

#define ROWS 100
#define LONGEST 5000

static struct random chance = {3};
static uint8_t frames[ROWS][FRAME_OVERHEAD + LONGEST + FRAME_SLACK];
static struct fill_row rows[ROWS];
static bool is_damaged[ROWS];

static void make_rows(void)
{
    size_t longest = 1 + random_below(&chance, LONGEST);
    for (size_t i = 0; i < ROWS; i++) {
        uint32_t length = (uint32_t)random_below(&chance, longest + 1);
        uint8_t *payload = frames[i] + FRAME_HEADER;
        for (size_t at = 0; at < length; at += 8)
            store64(payload + at, random_next(&chance));
        rows[i] = (struct fill_row){frames[i], length, crc_masked(payload, length)};
        is_damaged[i] = length && random_below(&chance, 8) == 0;
        if (is_damaged[i])
            payload[random_below(&chance, length)] ^= 1 << random_below(&chance, 8);
    }
}

START_TEST(exactly_the_damaged_rows_fail_their_check)
{
    size_t checked_by_steps = 0;
    for (int round = 0; round < 300; round++) {
        make_rows();
        struct lookahead ahead;
        lookahead_init(&ahead, rows, ROWS, 1 + random_below(&chance, 10));
        for (size_t row = 0; row < ROWS;) {
            size_t count = 1 + random_below(&chance, MIN(ROWS - row, 5)), expected = 0;
            while (expected < count && !is_damaged[row + expected])
                expected++;
            ck_assert_uint_eq(lookahead_check(&ahead, count), expected);
            row += MIN(expected + 1, count);
            for (uint64_t steps = random_below(&chance, 12); steps > 0; steps--)
                lookahead_step(&ahead, 1 + random_below(&chance, 2 * LOOKAHEAD_STEP));
            checked_by_steps += ahead.row - row;
        }
    }
    ck_assert_uint_gt(checked_by_steps, 1000);
}

UNIT_MAIN("lookahead", exactly_the_damaged_rows_fail_their_check)
