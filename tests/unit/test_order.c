#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/random.h"
#include "order/order.h"
#include "order/permutation.h"
#include "unit.h"

#define MAX_BLOCKS 3000
#define BLOCK (256 * KiB)

struct world {
    uint64_t records[MAX_BLOCKS + 1], bytes[MAX_BLOCKS + 1], count;
    struct block_totals blocks;
    struct options options;
    struct order order;
    struct deal deal;
    uint64_t *sequence; /* the record at each place, once windows are permuted */
};

static struct world world;

static void make_blocks(struct random *random, size_t count, uint64_t most_records, bool are_even)
{
    for (size_t i = 0; i < count; i++) {
        world.records[i + 1] = world.records[i] + (are_even ? most_records : 1 + random_below(random, most_records));
        world.bytes[i + 1] =
            world.bytes[i] + (are_even || random_below(random, 8) ? BLOCK : 16 + random_below(random, 8 * BLOCK));
    }
    world.blocks = (struct block_totals){count, world.records, world.bytes, BLOCK};
    world.count = world.records[count];
    options_init(&world.options);
}

static void permute_window(size_t window)
{
    uint64_t start = world.deal.cuts[window], count = world.deal.cuts[window + 1] - start, at = 0;
    static struct piece pieces[MAX_BLOCKS];
    uint64_t *dealt = calloc(count, sizeof *dealt);
    for (size_t i = 0, n = deal_pieces(&world.deal, window, pieces); i < n; i++) {
        for (uint64_t r = 0; r < pieces[i].count; r++)
            dealt[at++] = world.records[pieces[i].block] + pieces[i].first + r;
    }
    ck_assert_uint_eq(at, count);
    struct permutation permutation;
    ck_assert(permutation_init(&permutation, count, order_window_key(world.options.seed, world.deal.epoch, window)));
    for (uint64_t i = 0, place; i < count; i++) {
        permutation_map(&permutation, i, 1, &place);
        world.sequence[start + i] = dealt[world.options.shuffle ? place : i];
    }
    permutation_deinit(&permutation);
    free(dealt);
}

static void make_epoch(uint64_t epoch)
{
    uint64_t buffer = order_window_bytes(&world.blocks, &world.options);
    uint64_t lanes = world.options.shuffle ? count_lanes(&world.blocks, buffer, world.options.nodes) : 1;
    ck_assert(order_init(&world.order, &world.blocks, world.options.shuffle, world.options.seed, buffer));
    ck_assert(deal_init(&world.deal, &world.order, epoch, lanes));
    world.sequence = calloc(world.count, sizeof *world.sequence);
    for (size_t window = 0; window < world.deal.window_count; window++)
        permute_window(window);
}

static void free_epoch(void)
{
    deal_deinit(&world.deal);
    order_deinit(&world.order);
    free(world.sequence);
}

/* Counts each record that the ranks get in the step at `position`, and returns the step. */
static struct share_step take_step(struct share share, uint64_t position, uint8_t *seen)
{
    struct share_step step = {0};
    for (share.rank = 0; share.rank < share.world_size; share.rank++) {
        step = share_step(&share, position);
        uint64_t got = 0;
        struct run run;
        for (struct run_cursor at = {0}; step.taken && step_next_run(world.deal.lanes, position, &step, &at, &run);
             got += run.count) {
            for (uint64_t i = 0; step.valid && i < run.count; i++)
                seen[world.sequence[place_of_position(world.count, world.deal.lanes, run.start) + i]]++;
        }
        if (step.taken && (got != MAX(step.valid, 1) || step.rows < got || step.rows > share.batch_size))
            ck_abort_msg("rank %" PRIu64 " got %" PRIu64 " records for %" PRIu64 " rows", share.rank, got, step.rows);
    }
    return step;
}

START_TEST(every_record_comes_once_though_the_job_changes_size_midway)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        struct random random = {seed};
        make_blocks(&random, 1 + random_below(&random, seed % 3 ? 400 : 4), 1 + random_below(&random, 30), false);
        world.options.seed = seed;
        world.options.shuffle = seed % 10 != 0;
        world.options.nodes = 1 + random_below(&random, 12);
        world.options.shuffle_buffer =
            (struct shuffle_buffer){1 + random_below(&random, seed % 2 ? 40 * MiB : world.count), seed % 2 == 0};
        make_epoch(seed);
        uint8_t *seen = calloc(world.count, 1);
        struct share share = {0};
        for (uint64_t position = 0; position < world.count;) {
            if (!position || random_below(&random, 20) == 0)
                share = (struct share){world.count, 1 + random_below(&random, 20), 1 + random_below(&random, 9), 0,
                                       seed % 4 ? LAST_BATCH_KEEP : LAST_BATCH_PAD};
            position += take_step(share, position, seen).taken;
        }
        for (uint64_t i = 0; i < world.count; i++) {
            if (seen[i] != 1 || (!world.options.shuffle && world.sequence[i] != i))
                ck_abort_msg("seed %" PRIu64 ": record %" PRIu64 " came %d times", seed, i, seen[i]);
        }
        free(seen);
        free_epoch();
    }
}

START_TEST(an_epoch_has_the_promised_steps_and_fillers_only_when_it_must)
{
    for (uint64_t n = 0; n < 60 * 6 * 6 * 3; n++) {
        struct share share = {1 + n % 60, 1 + n / 60 % 6, 1 + n / 360 % 6, n / 360 % 6, (enum last_batch)(n / 2160)};
        uint64_t steps = 0, position = 0;
        for (struct share_step step; (step = share_step(&share, position)).taken; position += step.taken) {
            ck_assert(step.is_last == (++steps == share_steps(&share)));
            bool has_enough = share.records >= share_steps(&share) * share.world_size;
            ck_assert(step.valid || !has_enough || share.last_batch == LAST_BATCH_PAD);
        }
        ck_assert_uint_eq(steps, share_steps(&share));
        ck_assert_uint_eq(position, share.last_batch == LAST_BATCH_DROP ? steps * share.batch_size * share.world_size
                                                                        : share.records);
    }
}

START_TEST(each_window_fits_the_buffer_and_samples_the_whole_dataset)
{
    make_blocks(NULL, 3000, 4, true);
    world.options.shuffle_buffer.amount = 100 * BLOCK;
    world.options.nodes = 4;
    make_epoch(0);
    ck_assert_uint_eq(world.deal.lanes, 4);
    for (size_t window = 0; window < world.deal.window_count; window++) {
        uint64_t tenths[10] = {0}, start = world.deal.cuts[window], count = world.deal.cuts[window + 1] - start;
        for (uint64_t i = 0; i < count; i++)
            tenths[world.sequence[start + i] * 10 / world.count]++;
        ck_assert_uint_le(count, 100 * 4);
        for (size_t i = 0; i < 10; i++)
            ck_assert_double_eq_tol((double)tenths[i] / (double)count, 0.1, 0.04);
    }
    free_epoch();
}

/* Over many keys: where one place goes, and how far apart two neighbours land, each in 64 bins. */
START_TEST(the_computed_permutation_is_even)
{
    enum { KEYS = 64000, BINS = 64 };
    static const uint64_t counts[] = {4160, 64 * 1001, UINT64_C(64) << 30};
    for (size_t c = 0; c < ARRAY_SIZE(counts); c++) {
        double bins[3][BINS] = {{0}};
        for (uint64_t key = 0, count = counts[c], out[2]; key < KEYS; key++) {
            struct permutation permutation;
            permutation_init(&permutation, count, random_mix(key));
            permutation_map(&permutation, 7, 2, out);
            bins[0][out[0] / (count / BINS)]++;
            bins[1][(out[1] + count - out[0]) % count / (count / BINS)]++;
            bins[2][(out[1] ^ out[0]) % BINS]++;
        }
        for (size_t test = 0; test < 3; test++) {
            double chi_square = 0;
            for (size_t bin = 0; bin < BINS; bin++)
                chi_square += pow(bins[test][bin] - 1000, 2) / 1000;
            ck_assert_msg(chi_square < 120, "count %zu, test %zu: %f with 63 degrees of freedom", c, test, chi_square);
        }
    }
}

static uint64_t digest_of_epoch(const char *buffer, uint64_t nodes, uint64_t epoch)
{
    struct random random = {99};
    tfrd_error error;
    make_blocks(&random, 2500, 90, false);
    world.options.seed = 7;
    world.options.nodes = nodes;
    assert_ok(options_set(&world.options, "shuffle_buffer", buffer, &error), &error);
    make_epoch(epoch);
    uint64_t digest = 0;
    for (uint64_t i = 0; i < world.count; i++)
        digest = random_derive(digest, world.sequence[i]);
    free_epoch();
    return digest;
}

/* Saved states rely on these. If one changes, the order has, and needs a new version beside the old. */
START_TEST(the_order_of_this_version_never_changes)
{
    ck_assert_int_eq(ORDER_VERSION, 1);
    ck_assert_uint_eq(digest_of_epoch("1GiB", 1, 0), UINT64_C(17943365427750872068));
    ck_assert_uint_eq(digest_of_epoch("8MiB", 1, 3), UINT64_C(2462504231448771290));
    ck_assert_uint_eq(digest_of_epoch("400MiB", 6, 1), UINT64_C(10663955854824140020));
    ck_assert_uint_eq(digest_of_epoch("10000 records", 8, 2), UINT64_C(8475100714296855149));
}

/* The example's blocks are letters, and its records a letter and a digit. */
static void draw_record(struct buffer *picture, uint64_t record)
{
    buffer_printf(picture, " %c%d", (int)('a' + record / 2), (int)(record % 2));
}

static void draw_windows(struct buffer *picture)
{
    for (size_t window = 0; window < world.deal.window_count; window++) {
        struct piece pieces[12];
        size_t count = deal_pieces(&world.deal, window, pieces);
        buffer_printf(picture, "lane %d, window %zu:  ", world.deal.cuts[window] >= world.count / 2, window);
        for (size_t i = 0; i < count; i++)
            buffer_printf(picture, " %c", 'a' + pieces[i].block);
        buffer_printf(picture, "   ->  ");
        for (uint64_t place = world.deal.cuts[window]; place < world.deal.cuts[window + 1]; place++)
            draw_record(picture, world.sequence[place]);
        buffer_printf(picture, "\n");
    }
}

static void draw_steps(struct buffer *picture)
{
    for (uint64_t rank = 0; rank < 2; rank++) {
        struct share share = {world.count, 4, 2, rank, LAST_BATCH_KEEP};
        buffer_printf(picture, "rank %" PRIu64 ":", rank);
        for (uint64_t position = 0; position < world.count; position += 8) {
            struct share_step step = share_step(&share, position);
            struct run run;
            ck_assert(step_next_run(2, position, &step, &(struct run_cursor){0}, &run));
            buffer_printf(picture, "  [");
            for (uint64_t i = 0; i < run.count; i++)
                draw_record(picture, world.sequence[place_of_position(world.count, 2, run.start) + i]);
            buffer_printf(picture, " ]");
        }
        buffer_printf(picture, "\n");
    }
}

START_TEST(the_manual_pictures_what_the_code_does)
{
    make_blocks(NULL, 12, 2, true);
    ck_assert(order_init(&world.order, &world.blocks, true, 0, 3 * BLOCK));
    ck_assert(deal_init(&world.deal, &world.order, 0, count_lanes(&world.blocks, 3 * BLOCK, 2)));
    world.sequence = calloc(world.count, sizeof *world.sequence);
    for (size_t window = 0; window < world.deal.window_count; window++)
        permute_window(window);
    struct buffer windows = {0}, steps = {0};
    draw_windows(&windows);
    draw_steps(&steps);
    free_epoch();

    static char manual[64 * KiB];
    FILE *file = fopen("docs/order.md", "r");
    ck_assert(file && fread(manual, 1, sizeof manual - 1, file) > 0);
    fclose(file);
    ck_assert(windows.data && steps.data);
    ck_assert_msg(strstr(manual, (char *)windows.data) && strstr(manual, (char *)steps.data),
                  "docs/order.md should show\n%s%s", windows.data, steps.data);
    buffer_deinit(&windows);
    buffer_deinit(&steps);
}

UNIT_MAIN("order", every_record_comes_once_though_the_job_changes_size_midway,
          an_epoch_has_the_promised_steps_and_fillers_only_when_it_must,
          each_window_fits_the_buffer_and_samples_the_whole_dataset, the_computed_permutation_is_even,
          the_order_of_this_version_never_changes, the_manual_pictures_what_the_code_does)
