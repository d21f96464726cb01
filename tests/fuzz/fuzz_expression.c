/* Any text as an expression, compiled against the records of $FUZZ_SHARD and then run over them. It is also
 * tried as a condition, as a split, and beside an output that packs. */
#include <fcntl.h>

#include "dataset/condition.h"
#include "dataset/split.h"
#include "feature/pack/fill.h"
#include "fuzz.h"
#include "shard/walk.h"

static struct schema schema;
static struct fill_row rows[FUZZ_MAX_ROWS];
static size_t row_count;

static void load_records(void)
{
    const char *path = getenv("FUZZ_SHARD");
    struct walk walk;
    struct walk_item item;
    tfrd_error error;
    assert(path);
    schema_init(&schema);
    walk_init(&walk, open(path, O_RDONLY), UINT64_MAX, path, &FUZZ_LIMITS, INPUT_RECORDS, &error);
    while (row_count < FUZZ_MAX_ROWS && !walk_next(&walk, &item, &error) && item.kind == WALK_RECORD) {
        rows[row_count++] = fuzz_row(item.payload.data, item.payload.size);
        schema_add_record(&schema, item.payload, &FUZZ_LIMITS, &error);
    }
    schema_finish(&schema);
    walk_deinit(&walk);
    assert(row_count);
}

static void try_as_choice(const char *text)
{
    static struct split split;
    struct index_range ranges[SPLIT_MAX_TERMS];
    size_t first_shard[SPLIT_MAX_TERMS + 1];
    uint64_t first_index[SPLIT_MAX_TERMS + 1];
    tfrd_error error;
    for (size_t i = 0; i <= SPLIT_MAX_TERMS; i++) {
        first_shard[i] = i;
        first_index[i] = 77 * i;
    }
    if (!split_parse(&split, text, &error) && !split_resolve(&split, first_shard, first_index, ranges, &error)) {
        for (size_t i = 0; i < split.term_count; i++)
            assert(ranges[i].start <= ranges[i].end && ranges[i].end <= first_index[split.name_count]);
    }
    struct condition condition;
    uint32_t holds;
    if (!condition_parse(&condition, text, &error) && !condition_bind(&condition, TFRD_FLOAT16, &error))
        condition_test_numbers(&condition, &(uint16_t){0}, TFRD_FLOAT16, 1, &holds);
    condition_deinit(&condition);
}

/* Joins all the records into one row. */
static void try_packed(const char *text)
{
    static const atomic_bool never;
    struct plan_feature features[] = {{"x", "list | pack(64)"}, {"y", text}};
    struct plan_request request = {features, ARRAY_SIZE(features), 1, true, FUZZ_LIMITS, MiB};
    struct plan *plan;
    tfrd_error error;
    if (pack_plan_new(&plan, &schema, &request, &error))
        return;
    if (plan->slot_bytes < 4 * MiB && plan->pieces->slot_bytes < 4 * MiB) {
        struct fill_workspace *workspace = fill_workspace_new();
        struct pack_workspace own = {0};
        struct extent extents[TFRD_MAX_AXES + 1];
        struct cache_counters counters = {0};
        struct fill_result result;
        struct fill_task task = {.count = 1,
                                 .valid_rows = 1,
                                 .slot = aligned_alloc(OUTPUT_ALIGNMENT, plan->slot_bytes),
                                 .slot_bytes = plan->slot_bytes,
                                 .extents = extents,
                                 .counters = &counters,
                                 .cancel = &never};
        buffer_append(&own.records, rows, row_count * sizeof *rows);
        buffer_append(&own.ends, &(uint32_t){(uint32_t)row_count}, sizeof(uint32_t));
        pack_fill(plan, workspace, &own, &task, &result, &error);
        free(task.slot);
        pack_workspace_deinit(&own);
        fill_workspace_free(workspace);
    }
    plan_free(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!row_count)
        load_records();
    char *text = strndup((const char *)data, size);
    struct plan_feature feature = {"x", text};
    for (int skip = 0; skip <= 1; skip++) {
        struct plan_request request = {&feature, 1, row_count, skip, FUZZ_LIMITS, MiB};
        struct plan *plan;
        tfrd_error error;
        if (plan_new(&plan, &schema, &request, &error))
            continue;
        /* The schema is exact, so the form that was worked out from it must be too. */
        int code = fuzz_fill(plan, rows, row_count, &error);
        assert(!code || !strstr(error.message, "another shape"));
        plan_free(plan);
    }
    try_as_choice(text);
    try_packed(text);
    free(text);
    return 0;
}
