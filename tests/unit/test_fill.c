/* A batch is the same however it is split among tasks, whatever working space each is granted at first, and by
 * whichever path a column is filled. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/random.h"
#include "feature/fill.h"
#include "record/frame.h"
#include "unit.h"

#define ROWS 200
#define LONGEST 60 /* numbers in a record, so that every size in it takes one byte */
#define SLOT_BYTES (512 * KiB)
#define MAX_EXTENTS 16

static struct random chance = {5};
static struct schema schema;
static uint8_t frames[ROWS][FRAME_OVERHEAD + 16 + LONGEST + FRAME_SLACK];
static struct fill_row rows[ROWS];

struct filled {
    _Alignas(OUTPUT_ALIGNMENT) uint8_t slot[SLOT_BYTES];
    struct extent extents[MAX_EXTENTS];
    uint64_t bytes, skipped;
};
static struct filled whole, split;

static bool are_equal(const struct filled *left, const struct filled *right)
{
    return left->bytes == right->bytes && left->skipped == right->skipped &&
           memcmp(left->slot, right->slot, sizeof left->slot) == 0 &&
           memcmp(left->extents, right->extents, sizeof left->extents) == 0;
}

/* Examples with one key, "x", which holds from `least` to `most` numbers below 128. */
static void make_records(uint64_t least, uint64_t most)
{
    tfrd_error error;
    schema_init(&schema);
    for (size_t i = 0; i < ROWS; i++) {
        uint8_t n = (uint8_t)(least + random_below(&chance, most - least + 1));
        uint8_t head[] = {0x0a, n + 11, 0x0a, n + 9, 0x0a, 1, 'x', 0x12, n + 4, 0x1a, n + 2, 0x0a, n};
        uint8_t *payload = memcpy(frames[i] + FRAME_HEADER, head, sizeof head);
        for (size_t k = 0; k < n; k++)
            payload[sizeof head + k] = (uint8_t)random_below(&chance, 128);
        uint32_t size = sizeof head + n;
        rows[i] = (struct fill_row){frames[i], size, crc_masked(payload, size), i};
        assert_ok(schema_add_record(&schema, (struct bytes){payload, size}, &LIMITS_DEFAULT, &error), &error);
    }
    schema_finish(&schema);
}

static struct plan *make_plan(const struct plan_feature *features, size_t count, uint64_t working_memory)
{
    struct plan *plan;
    tfrd_error error;
    struct plan_request request = {features, count, ROWS, true, LIMITS_DEFAULT, working_memory};
    make_records(1, LONGEST);
    assert_ok(plan_new(&plan, &schema, &request, &error), &error);
    schema_deinit(&schema);
    return plan;
}

static struct fill_task task_for(struct filled *filled, size_t first, size_t count)
{
    static const atomic_bool never;
    return (struct fill_task){
        rows + first,    first, count, ROWS, .slot = filled->slot, .slot_bytes = SLOT_BYTES, .extents = filled->extents,
        .cancel = &never};
}

/* Runs a task, with a larger grant as long as it asks for one. Returns how often it ran. */
static int run(const struct plan *plan, struct fill_workspace *workspace, struct fill_task task, struct filled *filled)
{
    struct fill_result result;
    tfrd_error error;
    for (int runs = 1;; runs++) {
        assert_ok(fill_run(plan, workspace, &task, &result, &error), &error);
        if (!task.working_bytes || result.working_bytes <= task.working_bytes) {
            filled->bytes = MAX(filled->bytes, result.bytes);
            filled->skipped += result.skipped;
            return runs;
        }
        task.working_bytes = result.working_bytes;
    }
}

START_TEST(a_split_batch_equals_the_whole)
{
    const struct plan_feature features[] = {
        {"a", "x | ragged"},
        {"b", "x | pad(longest, 7, multiple=8, side=left) | cast(int16)"},
        {"c", "x | reshape(-1, 1) | slice(None, None, 2) | transpose(1, 0) | ragged"},
        {"d", "@record"},
        {"e", "@record | pad(longest, \"ab\", multiple=2)"},
        {"f", "x | pad(55)"}, /* which makes fillers of the longest records */
    };
    struct plan *plan = make_plan(features, ARRAY_SIZE(features), GiB);
    struct fill_workspace *workspace = fill_workspace_new();
    struct fill_assembly *assembly = fill_assembly_new();
    run(plan, workspace, task_for(&whole, 0, ROWS), &whole);
    ck_assert(plan->extent_count <= MAX_EXTENTS && whole.bytes <= SLOT_BYTES && whole.skipped > 0);

    for (int round = 0; round < 40; round++) {
        memset(&split, 0, sizeof split);
        fill_assembly_reset(assembly, ROWS);
        for (size_t first = 0, end = ROWS; first < end;) {
            size_t count = 1 + random_below(&chance, MIN(end - first, 70));
            bool is_from_the_end = random_below(&chance, 2);
            struct fill_task task = task_for(&split, is_from_the_end ? end - count : first, count);
            task.assembly = assembly;
            task.working_bytes = round % 2;
            run(plan, workspace, task, &split);
            first += is_from_the_end ? 0 : count;
            end -= is_from_the_end ? count : 0;
        }
        ck_assert_msg(are_equal(&whole, &split), "round %d differs", round);
    }
    fill_assembly_free(assembly);
    fill_workspace_free(workspace);
    plan_free(plan);
}

START_TEST(a_slot_that_is_too_small_is_left_alone_and_told_its_size)
{
    struct plan *plan = make_plan(&(struct plan_feature){"a", "x | ragged"}, 1, GiB);
    struct fill_workspace *workspace = fill_workspace_new();
    struct fill_assembly *assembly = fill_assembly_new();
    run(plan, workspace, task_for(&whole, 0, ROWS), &whole);
    memset(&split, 0, sizeof split);
    fill_assembly_reset(assembly, ROWS);
    for (size_t first = 0; first < ROWS; first += ROWS / 4) {
        struct fill_task task = task_for(&split, first, ROWS / 4);
        task.assembly = assembly;
        task.slot_bytes = KiB;
        run(plan, workspace, task, &split);
    }
    ck_assert_uint_eq(split.bytes, whole.bytes);
    ck_assert(split.slot[0] == 0 && memcmp(split.slot, split.slot + 1, SLOT_BYTES - 1) == 0);
    fill_assembly_free(assembly);
    fill_workspace_free(workspace);
    plan_free(plan);
}

START_TEST(working_space_is_asked_for_up_to_its_limit_and_given_back)
{
    const struct plan_feature feature = {"a", "x | pad(100000) | length"};
    struct plan *plan = make_plan(&feature, 1, MiB);
    struct fill_workspace *workspace = fill_workspace_new();
    struct fill_task task = task_for(&whole, 0, ROWS);
    task.working_bytes = 64 * KiB;
    ck_assert_int_gt(run(plan, workspace, task, &whole), 1);
    ck_assert(load64(whole.slot) == 100000 && fill_workspace_size(workspace) >= 800000);
    task.working_bytes = plan->working_bytes;
    ck_assert_int_eq(run(plan, workspace, task, &whole), 1);
    fill_workspace_trim(workspace);
    ck_assert_uint_eq(fill_workspace_size(workspace), 0);
    plan_free(plan);

    struct fill_result result;
    tfrd_error error;
    plan = make_plan(&feature, 1, MiB / 2);
    ck_assert_int_eq(fill_run(plan, workspace, &task, &result, &error), TFRD_ERROR_LIMIT);
    assert_contains(error.message, "working memory");
    fill_workspace_free(workspace);
    plan_free(plan);
}

START_TEST(the_memory_of_a_plan_includes_its_locator)
{
    struct plan *plan = make_plan(&(struct plan_feature){"a", "x | ragged"}, 1, GiB);
    ck_assert_uint_ge(plan_memory(plan), column_memory(plan->columns) + locator_memory(&plan->locator));
    plan_free(plan);
}

static void draw_expression(char *text, size_t size)
{
    static const char *const sources[] = {"x", "x", "x", "stack(x, x)", "@index"};
    static const char *const steps[] = {
        "ragged",        "pad(longest, 1)",
        "truncate(2)",   "truncate(0)",
        "default(1)",    "cast(int16)",
        "cast(float32)", "add(1)",
        "hash(3)",       "clip(1, 2)",
        "one_hot(3)",    "log1p",
        "reshape(-1)",   "normalize([1, 2, 3], 2)",
        "length",
    };
    size_t used = (size_t)snprintf(text, size, "%s", sources[random_below(&chance, ARRAY_SIZE(sources))]);
    for (uint64_t count = random_below(&chance, 5); count > 0; count--)
        used += (size_t)snprintf(text + used, size - used, " | %s", steps[random_below(&chance, ARRAY_SIZE(steps))]);
}

/* Fills `filled` and returns TFRD_OK, or the code of the row that failed. */
static int try_whole(const struct plan *plan, struct fill_workspace *workspace, struct filled *filled)
{
    struct fill_task task = task_for(filled, 0, ROWS);
    struct fill_result result;
    tfrd_error error;
    memset(filled, 0, sizeof *filled);
    return fill_run(plan, workspace, &task, &result, &error);
}

START_TEST(every_path_gives_what_the_path_of_cells_gives)
{
    static const uint64_t lengths[][2] = {{1, 1}, {3, 3}, {1, 9}};
    struct fill_workspace *workspace = fill_workspace_new();
    size_t compared = 0;
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        make_records(lengths[i][0], lengths[i][1]);
        for (int round = 0; round < 3000; round++) {
            char text[200];
            draw_expression(text, sizeof text);
            struct plan_request request = {&(struct plan_feature){"a", text}, 1, ROWS, false, LIMITS_DEFAULT, GiB};
            struct plan *plan;
            tfrd_error error;
            if (plan_new(&plan, &schema, &request, &error))
                continue;
            if (plan->columns[0].path != PATH_CELLS) {
                int code = try_whole(plan, workspace, &whole);
                plan->columns[0].path = PATH_CELLS;
                ck_assert_msg(try_whole(plan, workspace, &split) == code, "%s ends otherwise", text);
                ck_assert_msg(code || are_equal(&whole, &split), "%s differs", text);
                compared++;
            }
            plan_free(plan);
        }
        schema_deinit(&schema);
    }
    ck_assert_uint_gt(compared, 1000);
    fill_workspace_free(workspace);
}

/* The first row ends with the file's last page, and the second lies past it. */
START_TEST(the_row_that_cannot_be_read_is_blamed_and_not_the_one_before_it)
{
    struct plan *plan = make_plan(&(struct plan_feature){"a", "x | ragged"}, 1, GiB);
    size_t page = (size_t)getpagesize(), size = rows[0].length + FRAME_OVERHEAD;
    int fd = memfd_create("shard", 0);
    ck_assert_int_eq(pwrite(fd, rows[0].frame, size, (off_t)(page - size)), size);
    uint8_t *mapping = mmap(NULL, 2 * page, PROT_READ, MAP_SHARED, fd, 0);
    ck_assert_ptr_ne(mapping, MAP_FAILED);
    rows[0].frame = mapping + page - size;
    rows[1].frame = mapping + page;
    rows[1].length = 20; /* so that its CRC starts with its first bytes */

    struct fill_workspace *workspace = fill_workspace_new();
    struct fill_task task = task_for(&whole, 0, ROWS);
    struct fill_result result;
    tfrd_error error;
    plan->checked_rows = 2;
    ck_assert_int_eq(fill_run(plan, workspace, &task, &result, &error), TFRD_ERROR_DATA);
    assert_contains(error.message, "its disk has failed");
    ck_assert_uint_eq(result.failed_row, 1);
    fill_workspace_free(workspace);
    plan_free(plan);
    munmap(mapping, 2 * page);
    close(fd);
}

/* Copies the second row's record, whole, so that its payload ends at `end`. */
static void move_second_row(uint8_t *end)
{
    uint8_t *frame = end - rows[1].length - FRAME_HEADER;
    memcpy(frame, rows[1].frame, FRAME_HEADER + rows[1].length);
    store64(frame, rows[1].length);
    store32(end, rows[1].crc);
    rows[1].frame = frame;
}

/* The plan skips bad records. */
static void expect_second_row_cut(const struct plan *plan, struct fill_task task)
{
    struct fill_workspace *workspace = fill_workspace_new();
    struct fill_result result;
    tfrd_error error;
    ck_assert_int_eq(fill_run(plan, workspace, &task, &result, &error), TFRD_ERROR_DATA);
    assert_contains(error.message, "or cut after");
    ck_assert_uint_eq(result.failed_row, 1);
    fill_workspace_free(workspace);
}

START_TEST(a_record_that_ends_in_zeros_is_cut_and_no_filler)
{
    struct plan *plan = make_plan(&(struct plan_feature){"a", "@record"}, 1, GiB);
    uint8_t *end = split.slot + KiB;
    move_second_row(end);
    memset(end - 10, 0, 10 + FRAME_FOOTER);
    expect_second_row_cut(plan, task_for(&whole, 0, ROWS));
    plan_free(plan);
}

/* The record lies where the first output, which is all zeros, overwrites its end. */
START_TEST(a_cut_between_the_check_and_the_values_is_seen)
{
    const struct plan_feature features[] = {{"a", "@part"}, {"b", "@record"}};
    struct plan *plan = make_plan(features, ARRAY_SIZE(features), GiB);
    struct fill_task task = task_for(&whole, 0, 2);
    task.slot += KiB;
    task.slot_bytes -= KiB;
    move_second_row(task.slot + 10);
    expect_second_row_cut(plan, task);
    plan_free(plan);
}

UNIT_MAIN("fill", a_record_that_ends_in_zeros_is_cut_and_no_filler, a_cut_between_the_check_and_the_values_is_seen,
          the_row_that_cannot_be_read_is_blamed_and_not_the_one_before_it,
          every_path_gives_what_the_path_of_cells_gives, a_split_batch_equals_the_whole,
          a_slot_that_is_too_small_is_left_alone_and_told_its_size,
          working_space_is_asked_for_up_to_its_limit_and_given_back, the_memory_of_a_plan_includes_its_locator)
