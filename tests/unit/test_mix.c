#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "order/bucket.h"
#include "order/buffer_share.h"
#include "order/mix_state.h"
#include "order/permutation.h"
#include "unit.h"

#define MOST_PARTS 40
#define MOST_BLOCKS 200
#define BLOCK (256 * KiB)

static double sum_of(const double *weights, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += weights[i];
    return sum;
}

/* Small whole numbers, whose shares repeat soonest, or any size over nine powers of ten. Some are 0, but not the first.
 */
static void draw_weights(struct random *random, double *weights, size_t count)
{
    bool are_whole = random_below(random, 2);
    for (size_t i = 0; i < count; i++) {
        weights[i] = are_whole ? (double)(1 + random_below(random, 4)) : pow(10, 9 * random_unit(random));
        if (i > 0 && random_below(random, 10) == 0)
            weights[i] = 0;
    }
}

/* Writes the part of each of `count` turns, and checks the runs against `counts`, which it moves on. */
static void take_turns(const struct schedule *schedule, uint64_t first, uint32_t count, uint64_t *counts,
                       size_t *takers)
{
    uint32_t tags[256], spare[256];
    struct schedule_run runs[256];
    for (uint32_t i = 0; i < count; i++)
        tags[i] = i;
    size_t run_count = schedule_split(schedule, first, count, tags, spare, runs);
    uint32_t taken = 0;
    for (const struct schedule_run *run = runs; run < runs + run_count; run++) {
        if (run->first != counts[run->part])
            ck_abort_msg("part %zu has lost count at turn %" PRIu64, run->part, first);
        for (uint32_t i = 0; i < run->count; i++) {
            takers[tags[run->at + i]] = run->part;
            if (i > 0 && tags[run->at + i] <= tags[run->at + i - 1])
                ck_abort_msg("a part's turns are out of order");
        }
        counts[run->part] += run->count;
        taken += run->count;
    }
    ck_assert_uint_eq(taken, count);
}

START_TEST(a_count_is_off_its_share_by_less_than_the_depth_at_every_turn)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        struct random random = {seed};
        size_t part_count = 1 + random_below(&random, seed % 2 ? MOST_PARTS : 3);
        double weights[MOST_PARTS];
        draw_weights(&random, weights, part_count);
        double sum = sum_of(weights, part_count);
        double bound = ceil(log2((double)part_count)) + 1e-3; /* what doubles lose at the largest turn */
        struct schedule schedule;
        ck_assert(schedule_init(&schedule, weights, part_count, seed));

        uint64_t turn = seed % 3 ? 0 : random_below(&random, UINT64_C(1) << 36);
        uint64_t counts[MOST_PARTS], moved[MOST_PARTS];
        schedule_count(&schedule, turn, counts);
        memcpy(moved, counts, sizeof moved);
        for (int piece = 0; piece < 20; piece++) {
            size_t takers[256];
            uint32_t count = 1 + (uint32_t)random_below(&random, 256);
            take_turns(&schedule, turn, count, moved, takers);
            for (uint32_t i = 0; i < count; i++) {
                counts[takers[i]]++;
                turn++;
                for (size_t part = 0; part < part_count; part++) {
                    double off = fabs((double)counts[part] - (double)turn * (weights[part] / sum));
                    if (off >= bound || (weights[part] == 0 && counts[part] > 0))
                        ck_abort_msg("seed %" PRIu64 ": part %zu is %f off at turn %" PRIu64, seed, part, off, turn);
                }
            }
            schedule_count(&schedule, turn, moved);
            ck_assert_mem_eq(moved, counts, part_count * sizeof *counts);
        }
        schedule_deinit(&schedule);
    }
}

START_TEST(no_rank_is_tied_to_a_part)
{
    static const double mixes[][3] = {{1, 1, 0}, {1, 1, 1}, {2, 1, 1}, {6, 3, 1}, {3, 2, 0}};
    for (size_t m = 0; m < ARRAY_SIZE(mixes); m++) {
        for (uint32_t ranks = 2; ranks <= 10; ranks++) {
            enum { STEPS = 20000 };
            struct schedule schedule;
            ck_assert(schedule_init(&schedule, mixes[m], 3, ranks));
            uint64_t counts[3] = {0};
            double had[10][3] = {{0}};
            for (uint64_t step = 0; step < STEPS; step++) {
                size_t takers[10] = {0};
                take_turns(&schedule, step * ranks, ranks, counts, takers);
                for (uint32_t rank = 0; rank < ranks; rank++)
                    had[rank][takers[rank]]++;
            }
            for (uint32_t i = 0; i < 3 * ranks; i++)
                ck_assert_double_eq_tol(had[i / 3][i % 3] / STEPS, mixes[m][i % 3] / sum_of(mixes[m], 3), 0.06);
            schedule_deinit(&schedule);
        }
    }
}

/* ---- Whole mixes ---- */

struct corpus {
    char name[8];
    uint64_t records[MOST_BLOCKS + 1], bytes[MOST_BLOCKS + 1];
    struct block_totals blocks;
};

static struct corpus corpora[MOST_PARTS];

static void make_corpora(struct random *random)
{
    for (size_t i = 0; i < MOST_PARTS; i++) {
        struct corpus *corpus = &corpora[i];
        size_t count = 1 + random_below(random, i % 3 ? MOST_BLOCKS : 2);
        snprintf(corpus->name, sizeof corpus->name, "c%zu", i);
        for (size_t block = 0; block < count; block++) {
            corpus->records[block + 1] = corpus->records[block] + 1 + random_below(random, 5);
            corpus->bytes[block + 1] = corpus->bytes[block] + BLOCK;
        }
        corpus->blocks = (struct block_totals){count, corpus->records, corpus->bytes, BLOCK};
    }
}

static struct mix_source source_of(size_t corpus, double weight)
{
    return (struct mix_source){corpora[corpus].name, weight, corpus, &corpora[corpus].blocks};
}

static struct mix_request request_of(const struct mix_source *sources, size_t count, uint64_t nodes)
{
    return (struct mix_request){sources, count, true, 5, {8 * MiB}, nodes, 1000};
}

/* By way of its text, as a state would have it. */
static struct mix *resumed(struct mix *mix, const struct mix_request *request, uint64_t row, uint64_t settled,
                           struct mix_changes *changes)
{
    tfrd_error error;
    struct mix *saved = NULL;
    if (mix) {
        char *text = mix_format(mix);
        assert_ok(mix_parse(&saved, (struct bytes){(const uint8_t *)text, strlen(text)}, request->seed, &error),
                  &error);
        free(text);
    }
    mix_free(mix);
    assert_ok(mix_new(&mix, request, &(struct mix_resume){saved, row, settled}, changes, &error), &error);
    mix_free(saved);
    return mix;
}

/* The part of one row, and how many rows it has served before. */
static const struct mix_part *part_at(const struct mix *mix, uint64_t row, uint64_t *served)
{
    uint32_t tag = 0, spare;
    struct schedule_run run;
    mix = mix_at(mix, row);
    mix_split(mix, row, 1, &tag, &spare, &run);
    *served = run.first;
    return &mix->parts[run.part];
}

/* What a trainer has had of one corpus. */
struct history {
    uint64_t served;
    struct cycle_form form; /* of the cycle under way */
};

static void note_row(const struct mix *mix, uint64_t row, struct history *histories)
{
    uint64_t served;
    const struct mix_part *part = part_at(mix, row, &served);
    struct history *history = &histories[part->fingerprint];
    struct cycle_form form = mix_cycle_form(part, served / part->rows);
    if (served % part->rows == 0)
        history->form = form;
    if (served != history->served++ || form.buffer != history->form.buffer || form.lanes != history->form.lanes)
        ck_abort_msg("%s lost its place at row %" PRIu64, part->name, row);
}

START_TEST(each_part_goes_on_where_it_was_through_any_resumes)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        make_corpora(&random);
        struct history histories[MOST_PARTS] = {{0}};
        struct mix *mix = NULL;
        struct mix_source sources[MOST_PARTS];
        double weights[MOST_PARTS];
        size_t count = 0;
        uint64_t row = 0;
        for (int resume = 0; resume < 8; resume++) {
            /* Parts are only added, or given no weight, where rows may be promised. */
            bool has_promises = seed % 2;
            bool changes_weights = !mix || random_below(&random, 2);
            if (changes_weights) {
                count = has_promises ? count + 1 + random_below(&random, 3) : 1 + random_below(&random, 12);
                draw_weights(&random, weights, count);
            }
            for (size_t i = 0; i < count; i++)
                sources[i] = source_of(i, weights[i]);
            memset(histories + count, 0, (MOST_PARTS - count) * sizeof *histories);
            struct mix_request request = request_of(sources, count, 1 + random_below(&random, 8));
            struct mix_changes changes;
            mix = resumed(mix, &request, row, row + (has_promises && mix ? random_below(&random, 600) : 0), &changes);
            ck_assert(changes.passed_over == 0 && (changes_weights || !changes.has_other_weights));
            ck_assert_uint_eq(request.nodes % mix->lanes, 0);

            for (uint64_t end = row + random_below(&random, 900); row < end; row++) {
                note_row(mix, row, histories);
                for (size_t i = 0; row >= mix->origin && i < count; i++) {
                    const struct mix_part *part = &mix->parts[i];
                    double had = (double)(histories[part->fingerprint].served - part->served);
                    if (fabs(had - (double)(row + 1 - mix->origin) * part->share) >= (double)(count * mix->lanes))
                        ck_abort_msg("seed %" PRIu64 ": %s is off its share at row %" PRIu64, seed, part->name, row);
                }
            }
        }
        mix_free(mix);
    }
}

static uint64_t digest_of_rows(const struct mix *mix, uint64_t first)
{
    uint64_t digest = 0;
    for (uint64_t row = first, served; row < first + 5000; row++) {
        const struct mix_part *part = part_at(mix, row, &served);
        struct cycle_form form = mix_cycle_form(part, served / part->rows);
        uint64_t words[] = {part->fingerprint, served, form.buffer, form.lanes};
        for (size_t i = 0; i < ARRAY_SIZE(words); i++)
            digest = random_derive(digest, words[i]);
    }
    return digest;
}

START_TEST(neither_the_order_of_the_parts_nor_the_scale_of_the_weights_matters)
{
    make_corpora(&(struct random){1});
    struct mix_source whole[] = {source_of(1, 6), source_of(2, 3), source_of(4, 1)};
    struct mix_source tenths[] = {source_of(4, 0.1), source_of(1, 0.6), source_of(2, 0.3)};
    struct mix_request first = request_of(whole, 3, 4), second = request_of(tenths, 3, 4);
    struct mix_changes changes;
    struct mix *mix = resumed(NULL, &first, 0, 0, &changes);
    uint64_t digest = digest_of_rows(mix, 777);
    mix = resumed(mix, &second, 777, 777, &changes);
    ck_assert(!changes.has_other_weights);
    ck_assert_uint_eq(digest_of_rows(mix, 777), digest);
    mix_free(mix);
}

START_TEST(a_damaged_state_is_refused_or_sound)
{
    make_corpora(&(struct random){2});
    struct mix_source sources[] = {source_of(1, 2), source_of(2, 1)};
    struct mix_request request = request_of(sources, 2, 2);
    struct mix_changes changes;
    struct mix *mix = resumed(NULL, &request, 0, 0, &changes);
    sources[0].weight = 5;
    mix = resumed(mix, &request, 50, 90, &changes);
    char *text = mix_format(mix);
    mix_free(mix);
    size_t refused = 0;
    for (size_t at = 0; text[at]; at++) {
        for (const char *letter = "09-\"e"; *letter; letter++) {
            char kept = text[at];
            text[at] = *letter;
            tfrd_error error;
            struct mix *saved = NULL;
            if (mix_parse(&saved, (struct bytes){(const uint8_t *)text, strlen(text)}, 5, &error) ||
                mix_new(&mix, &request, &(struct mix_resume){saved, 60, 90}, &changes, &error)) {
                ck_assert_int_eq(error.code, TFRD_ERROR_USAGE);
                refused++;
            } else {
                uint64_t served;
                ck_assert_uint_lt(part_at(mix, 60, &served)->source, 2);
                mix_free(mix);
            }
            mix_free(saved);
            text[at] = kept;
        }
    }
    ck_assert_uint_gt(refused, strlen(text));
    free(text);
}

START_TEST(the_parts_share_the_buffer_and_leave_none_of_it_unused)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        make_corpora(&random);
        size_t count = 1 + random_below(&random, MOST_PARTS);
        double weights[MOST_PARTS];
        draw_weights(&random, weights, count);
        struct buffer_claim claims[MOST_PARTS];
        for (size_t i = 0; i < count; i++)
            claims[i] = (struct buffer_claim){&corpora[i].blocks, weights[i] / sum_of(weights, count)};
        uint64_t buffer = 8 * MiB + random_below(&random, 800 * MiB);
        share_buffer(claims, count, (struct shuffle_buffer){buffer}, ORDER_LEAST_BLOCKS);
        uint64_t given = 0, wanted = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t all = total_bytes(claims[i].blocks);
            ck_assert(claims[i].bytes >= BLOCK && claims[i].bytes <= all);
            if (weights[i] == 0)
                continue;
            ck_assert_uint_ge(claims[i].bytes + 1, MIN(all, buffer / 2 / count));
            given += claims[i].bytes;
            wanted += all;
        }
        ck_assert_uint_le(given, buffer + count * BLOCK);
        ck_assert_uint_ge(given + count, MIN(buffer, wanted));
    }
}

START_TEST(a_permutation_by_key_is_whole_and_even_at_any_size)
{
    for (uint64_t size = 1; size <= PERMUTATION_BATCH; size++) {
        enum { KEYS_A_PLACE = 20 };
        double gaps[PERMUTATION_BATCH] = {0};
        for (uint64_t key = 0; key < KEYS_A_PLACE * size; key++) {
            uint64_t numbers[PERMUTATION_BATCH];
            size_t count = key == 0 ? size : MIN(size, 2);
            for (size_t i = 0; i < count; i++)
                numbers[i] = i;
            permute_by_key(size, random_derive(size, key), numbers, count);
            bool is_taken[PERMUTATION_BATCH] = {false};
            for (size_t i = 0; i < count; i++) {
                if (numbers[i] >= size || is_taken[numbers[i]])
                    ck_abort_msg("no permutation of %" PRIu64, size);
                is_taken[numbers[i]] = true;
            }
            gaps[(numbers[MIN(size - 1, 1)] + size - numbers[0]) % size]++;
        }
        double chi_square = 0;
        for (uint64_t gap = 1; gap < size; gap++) {
            double expected = (double)(KEYS_A_PLACE * size) / (double)(size - 1);
            chi_square += pow(gaps[gap] - expected, 2) / expected;
        }
        ck_assert_double_lt(chi_square, (double)size + 6 * sqrt(2 * (double)size));
    }
}

/* ---- Buckets ---- */

START_TEST(pools_cover_the_whole_steps_of_an_epoch)
{
    struct random random = {3};
    for (int round = 0; round < 3000; round++) {
        uint64_t size = 1 + random_below(&random, 400);
        struct bucket_frame frame = {1 + random_below(&random, 12), random_below(&random, 20),
                                     1 + random_below(&random, 9)};
        uint64_t in_pools = 0;
        for (uint64_t position = 0; position < size;) {
            struct pool_range range = bucket_find_pool(frame, size, position);
            struct pool_range last = bucket_find_pool(frame, size, range.end - 1);
            uint64_t length = range.end - range.start;
            if (range.start != position || last.start != position || last.end != range.end ||
                (range.is_pool && (length % frame.step != 0 || length > frame.pool_steps * frame.step)))
                ck_abort_msg("round %d, position %" PRIu64, round, position);
            in_pools += range.is_pool ? length : 0;
            position = range.end;
        }
        ck_assert_uint_eq(in_pools, (size - MIN(size, frame.phase)) / frame.step * frame.step);
    }
}

enum { POOL = 1 << 15, STEP = 32 };
static float sizes[POOL];
static uint32_t places[POOL];
static uint64_t spare[2 * POOL];

START_TEST(a_pool_keeps_its_rows_and_wastes_little_in_steps_of_a_random_order)
{
    struct random random = {4};
    for (size_t i = 0; i < POOL; i++) {
        double normal = sqrt(-2 * log(1 - random_unit(&random))) * cos(2 * M_PI * random_unit(&random));
        sizes[i] = (float)ceil(exp(5 + normal));
    }
    bucket_arrange(&(struct pool_order){POOL, STEP, true, 9, 0}, sizes, places, spare);
    static bool has_come[POOL];
    double used = 0, padded = 0, rises = 0;
    for (size_t first = 0; first < POOL; first += STEP) {
        float longest = 0;
        for (size_t i = first; i < first + STEP; i++) {
            if (has_come[places[i]])
                ck_abort_msg("row %u came twice", places[i]);
            has_come[places[i]] = true;
            longest = MAX(longest, sizes[places[i]]);
            used += sizes[places[i]];
        }
        padded += longest * STEP;
        rises += first > 0 && sizes[places[first]] > sizes[places[first - STEP]];
    }
    ck_assert_double_lt(1 - used / padded, 0.06);
    ck_assert_double_eq_tol(rises * STEP / POOL, 0.5, 0.05);
}

static uint64_t digest_of_numbers(uint64_t digest, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        digest = random_derive(digest, numbers[i]);
    return digest;
}

/* Saved states rely on these. If one changes, the order has, and needs a new version beside the old. */
START_TEST(the_orders_of_mixes_and_buckets_never_change)
{
    struct random random = {99};
    make_corpora(&random);
    struct mix_source sources[9];
    for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
        sources[i] = source_of(i, (double)(i * i) / 10);
    struct mix_request request = request_of(sources, 7, 6);
    struct mix_changes changes;
    struct mix *mix = resumed(NULL, &request, 0, 0, &changes);
    ck_assert_uint_eq(digest_of_rows(mix, 0), UINT64_C(7666990512783203018));
    request = request_of(sources + 2, 7, 4);
    request.shuffle_buffer = (struct shuffle_buffer){500, true};
    mix = resumed(mix, &request, 1234, 1234, &changes);
    ck_assert_uint_eq(digest_of_rows(mix, 1234), UINT64_C(14369292630350252131));
    mix_free(mix);

    for (size_t i = 0; i < POOL; i++)
        sizes[i] = (float)random_below(&random, 2000);
    bucket_arrange(&(struct pool_order){POOL, STEP, true, bucket_pool_key(7, 2, 64), 1}, sizes, places, spare);
    ck_assert_uint_eq(digest_of_numbers(0, places, POOL), UINT64_C(15585439623940503617));
}

UNIT_MAIN("mix", a_count_is_off_its_share_by_less_than_the_depth_at_every_turn, no_rank_is_tied_to_a_part,
          each_part_goes_on_where_it_was_through_any_resumes,
          neither_the_order_of_the_parts_nor_the_scale_of_the_weights_matters, a_damaged_state_is_refused_or_sound,
          the_parts_share_the_buffer_and_leave_none_of_it_unused, a_permutation_by_key_is_whole_and_even_at_any_size,
          pools_cover_the_whole_steps_of_an_epoch, a_pool_keeps_its_rows_and_wastes_little_in_steps_of_a_random_order,
          the_orders_of_mixes_and_buckets_never_change)
