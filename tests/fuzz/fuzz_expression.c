/* Any text as an expression, compiled against the records of $FUZZ_SHARD and then run over them. */
#include <fcntl.h>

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
    free(text);
    return 0;
}
