#include <math.h>

#include "base/random.h"
#include "dataset/row_planner.h"
#include "dataset/split.h"
#include "proto/indices.h"
#include "unit.h"

static tfrd_error error;
static struct budget budget;

static struct rows *new_table(size_t blocks, enum packing packing, const char *folder)
{
    budget_init(&budget, NULL, GiB);
    return rows_new(blocks, packing, &budget, folder);
}

static void free_table(struct rows *rows)
{
    rows_unref(rows);
    ck_assert_uint_eq(budget.used, 0);
}

/* One name, of shards with 10, 0, 15 and 25 records. */
static int resolve(const char *text, struct index_range *ranges)
{
    static struct split split;
    static const uint64_t first_index[] = {0, 10, 10, 25, 50};
    int code = split_parse(&split, text, &error);
    return code ? code : split_resolve(&split, (size_t[]){0, 4}, first_index, ranges, &error);
}

START_TEST(slices_round_as_in_tfds)
{
    static const struct {
        const char *text;
        uint64_t start, end;
    } cases[] = {{"train", 0, 50},     {"[:]", 0, 50},       {"[:5%]", 0, 2},           {"[:7%]", 0, 4},
                 {"[-5%:]", 48, 50},   {"[10:20%]", 5, 10},  {" a [ 3 : -3 ] ", 3, 47}, {"[:12.5%]", 0, 6},
                 {"[1_0:]", 10, 50},   {"[2shard]", 10, 25}, {"[-1shard]", 25, 50},     {"[:-1shard]", 0, 25},
                 {"[-0.1%:]", 50, 50}, {"[100%:]", 50, 50},  {"[-0:]", 0, 50}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct index_range range;
        assert_ok(resolve(cases[i].text, &range), &error);
        ck_assert_msg(range.start == cases[i].start && range.end == cases[i].end, "%s", cases[i].text);
    }
}

START_TEST(a_bad_split_says_what_is_wrong)
{
    static const char *const cases[][2] = {
        {"", "expected the name"},     {"a+", "expected the name"},     {"a[1]", "expected \":\""},
        {"a[1:2", "expected \"]\""},   {"a b", "\"+\" or the end"},     {"a+[:1]", "every term has a name"},
        {"[:51]", "50 records"},       {"[:101%]", "out of range"},     {"[5shard:]", "4 shards"},
        {"[9:3]", "ends before"},      {"[:30]+[29:]", "overlap in 1"}, {"a+a", "overlap in 50"},
        {"[:1.5]", "fraction"},        {"[1%:2shard]", "units"},        {"[:99999999999999999999]", "digits"},
        {"../a", "expected the name"}, {"[-:]", "expected a number"}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct index_range ranges[2];
        ck_assert_int_eq(resolve(cases[i][0], ranges), TFRD_ERROR_USAGE);
        assert_contains(error.message, cases[i][1]);
    }
}

START_TEST(indices_come_back_sorted)
{
    int64_t values[1000];
    uint64_t sum = 0;
    struct random random = {1};
    for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
        values[i] = (int64_t)(random_next(&random) >> (1 + i % 63));
        sum += random_mix((uint64_t)values[i]);
    }
    size_t size;
    uint8_t *bytes = indices_encode(values, ARRAY_SIZE(values), &size);
    struct indices_cursor cursor = {bytes, bytes + size};
    while (indices_next(&cursor))
        sum -= random_mix(cursor.value);
    ck_assert(sum == 0 && cursor.at == cursor.end);
    free(bytes);
}

START_TEST(every_form_gives_the_chosen_records)
{
    enum { BLOCKS = 60, MOST = 100000 };
    static uint32_t times[BLOCKS][MOST], records[BLOCKS];
    struct rows *rows = new_table(BLOCKS, PACKING_NONE, NULL);
    struct random random = {2};
    unsigned forms = 0;
    for (uint32_t b = 0; b < BLOCKS; b++) {
        records[b] = 1 + (uint32_t)random_below(&random, b % 2 ? MOST : 8);
        uint64_t one_in = 1 + random_below(&random, b % 3 ? 3 : 60), most_times = b % 7 ? 1 : 3;
        for (uint32_t r = 0; r < records[b]; r++)
            times[b][r] = random_below(&random, one_in) ? 0 : 1 + (uint32_t)random_below(&random, most_times);
        struct chosen_block block = {b};
        struct buffer details = {0};
        ck_assert(chosen_block_encode(&block, times[b], records[b], &details));
        if (block.count) {
            assert_ok(rows_add_block(rows, block, (struct bytes){details.data, details.size}, &error), &error);
            rows_end_unit(rows, block.count, 1);
            forms |= 1u << block.form;
        }
        buffer_deinit(&details);
    }
    assert_ok(rows_finish(rows, &error), &error);
    ck_assert_uint_eq(forms, 15);
    size_t wrong = 0;
    for (const struct chosen_block *block = rows->blocks; block < rows->blocks + rows->block_count; block++) {
        uint32_t row = 0;
        for (uint32_t r = 0; r < records[block->block]; r++) {
            for (uint32_t repeat = 0; repeat < times[block->block][r]; repeat++) {
                struct row_record found = rows_record(rows, block, row++);
                wrong += found.record != r || found.repeat != repeat;
            }
        }
        wrong += row != block->count;
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert_uint_eq(rows->fingerprint, UINT64_C(12937994016232675341));
    free_table(rows);
}

struct corpus {
    enum packing packing;
    struct row_sizes sizes;
    size_t blocks, records; /* in each block */
    double median, spread;  /* of log-normal lengths */
    const char *folder;
};

static uint32_t draw_length(const struct corpus *corpus, size_t output, struct random *random)
{
    double normal = sqrt(-2 * log(1 - random_unit(random))) * cos(2 * M_PI * random_unit(random));
    uint32_t length = 1 + (uint32_t)(corpus->median / (double)(1 + output) * exp(corpus->spread * normal));
    return corpus->packing == PACKING_WHOLE ? MIN(length, corpus->sizes.sizes[output]) : length;
}

static struct rows *plan_corpus(const struct corpus *corpus, const uint32_t *lengths)
{
    struct rows *rows = new_table(corpus->blocks, corpus->packing, corpus->folder);
    struct row_planner planner;
    row_planner_init(&planner, rows, &corpus->sizes, &budget);
    for (uint32_t b = 0; b < corpus->blocks; b++) {
        struct planned_block block = {{b, (uint32_t)corpus->records},
                                      .bytes = 256 * KiB,
                                      .lengths = lengths + b * corpus->records * corpus->sizes.count};
        assert_ok(row_planner_add(&planner, &block, &error), &error);
    }
    assert_ok(row_planner_finish(&planner, &error), &error);
    row_planner_deinit(&planner);
    return rows;
}

/* Takes a row's values off `left`, and says whether they were each record's next, and fit the row. */
static bool take_row(const struct corpus *corpus, struct piece_cursor cursor, uint32_t *left)
{
    size_t count, outputs = corpus->sizes.count;
    const struct chosen_block *blocks = rows_blocks(cursor.rows, cursor.unit, &count);
    uint64_t used[BINS_MAX_OUTPUTS] = {0};
    bool ok = true;
    for (struct row_piece piece; rows_next_piece(&cursor, &piece);) {
        uint32_t *rest = left + (blocks[piece.block].block * corpus->records + piece.record.record) * outputs;
        ok &= piece.block < count && rest[0] > 0;
        ok &= corpus->packing == PACKING_WHOLE || (piece.count > 0 && piece.length - piece.start == rest[0]);
        for (size_t o = 0; o < outputs; o++) {
            uint32_t taken = corpus->packing == PACKING_WHOLE ? rest[o] : piece.count;
            rest[o] -= taken;
            used[o] += taken;
            ok &= used[o] <= corpus->sizes.sizes[o];
        }
    }
    return ok && used[0] > 0;
}

/* Checks that the rows hold every value once, and returns the share of padding in the first output. */
static double check_corpus(const struct corpus *corpus, uint64_t seed)
{
    size_t outputs = corpus->sizes.count, count = corpus->blocks * corpus->records * outputs;
    uint32_t *lengths = calloc(count, sizeof *lengths);
    struct random random = {seed};
    uint64_t total = 0, wrong = 0;
    for (size_t i = 0; i < count; i++) {
        lengths[i] = draw_length(corpus, i % outputs, &random);
        total += i % outputs ? 0 : lengths[i];
    }
    struct rows *rows = plan_corpus(corpus, lengths);
    ck_assert((rows->pieces.state == SPOOL_MAPPED) == (corpus->folder != NULL));
    for (size_t unit = 0; unit < rows->unit_count; unit++) {
        for (uint32_t row = 0; row < rows->unit_rows[unit + 1] - rows->unit_rows[unit]; row++)
            wrong += !take_row(corpus, rows_pieces(rows, unit, row), lengths);
    }
    for (size_t i = 0; i < count; i++)
        wrong += lengths[i];
    ck_assert_uint_eq(wrong, 0);
    double padding = 1 - (double)total / (double)(rows->count * corpus->sizes.sizes[0]);
    free_table(rows);
    free(lengths);
    return padding;
}

START_TEST(packed_rows_hold_every_value_once)
{
    struct random random = {3};
    for (uint64_t seed = 0; seed < 120; seed++) {
        struct corpus corpus = {seed % 2 ? PACKING_SPLIT : PACKING_WHOLE,
                                {seed % 2 ? 1 : 1 + seed / 2 % 3},
                                1 + random_below(&random, 40),
                                1 + random_below(&random, 200),
                                (double)(2 + random_below(&random, 500)),
                                random_unit(&random)};
        for (size_t o = 0; o < corpus.sizes.count; o++)
            corpus.sizes.sizes[o] = (16u << random_below(&random, 14)) - (uint32_t)random_below(&random, 2);
        check_corpus(&corpus, seed);
    }
}

START_TEST(padding_is_small_on_log_normal_lengths)
{
    static const double shapes[][2] = {{60, 1}, {250, 1}, {400, 0.5}, {400, 1.2}, {600, 0.8}, {1000, 1}};
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        struct corpus corpus = {PACKING_SPLIT, {1, {2048}}, 100, (size_t)(80000 / shapes[i][0]),
                                shapes[i][0],  shapes[i][1]};
        double split = check_corpus(&corpus, i);
        corpus.packing = PACKING_WHOLE;
        double whole = check_corpus(&corpus, i);
        ck_assert_msg(split <= 0.005 && whole <= 0.02, "median %g: %g and %g", shapes[i][0], split, whole);
    }
}

START_TEST(a_large_table_leaves_memory_for_a_file)
{
    struct corpus corpus = {PACKING_SPLIT, {1, {64}}, 220, 10000, 3, 0, "/tmp"};
    check_corpus(&corpus, 0);
    ck_assert_uint_lt(budget.peak, 10 * MiB);
}

UNIT_MAIN("rows", slices_round_as_in_tfds, a_bad_split_says_what_is_wrong, indices_come_back_sorted,
          every_form_gives_the_chosen_records, packed_rows_hold_every_value_once,
          padding_is_small_on_log_normal_lengths, a_large_table_leaves_memory_for_a_file)
