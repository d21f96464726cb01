#include "feature/plan.h"

#include <stdlib.h>

#include "feature/compile/build.h"
#include "feature/run/chunk.h"

#define CHUNK_BYTES (8 * KiB)    /* of records, so that this chunk and the next stay in the first-level cache */
#define CHUNK_BYTES_A_COLUMN KiB /* more, because each column costs something in every chunk */
#define MOST_COLUMNS_COUNTED 256 /* so that two chunks of a wide table stay in the second-level cache */
#define CHECKED_BYTES KiB        /* of records checked in one go; more would fetch later ones in bursts that stall */
#define MAX_SLOT_BYTES (UINT64_C(1) << 46)
#define MAX_STEP_BYTES (128 * MiB)      /* of all the compiled steps */
#define LEAST_WORKING_BYTES (512 * KiB) /* lets the paths that take a whole chunk have their way */
#define TRACE_COLUMNS 3

struct planner {
    struct plan *plan;
    struct compile_request request;
    size_t *places; /* for each key of the schema, its place in the locator plus one */
    size_t step_bytes;
};

bool plan_append_stored(struct buffer *text, const struct schema *schema, const struct schema_key *key)
{
    uint64_t examples = schema->records - schema->unparsed;
    bool varies = !range_is_fixed(key->count) || key->empty || key->records < examples ||
                  (key->is_list && !range_is_fixed(key->steps));
    return expression_append_key(text, (struct bytes){(const uint8_t *)key->name, key->name_size}) &&
           buffer_printf(text, "%s%s%s", key->is_list ? "[]" : "",
                         key->kinds == (SCHEMA_FLOAT | SCHEMA_INT64) ? " | cast(float32)" : "",
                         varies ? " | ragged" : "");
}

/* Turns a key's place in the schema into its place in the locator. */
static bool locate_key(struct planner *planner, struct column_key *key)
{
    struct locator *locator = &planner->plan->locator;
    const struct schema_key *stored = &planner->request.schema->keys[key->place];
    size_t *place = &planner->places[key->place];
    if (!*place) {
        if (!locator_add(locator, (struct bytes){(const uint8_t *)stored->name, stored->name_size}, stored->is_list))
            return false;
        *place = locator->count;
    }
    key->place = *place - 1;
    return true;
}

static int add_column(struct planner *planner, const char *name, const char *expression, tfrd_error *error)
{
    struct plan *plan = planner->plan;
    struct column *column = &plan->columns[plan->column_count++];
    int code = column_compile(column, name, expression, &planner->request, error);
    if (code)
        return code;
    planner->step_bytes += column_memory(column) - sizeof *column;
    if (planner->step_bytes > MAX_STEP_BYTES)
        return error_set(error, TFRD_ERROR_LIMIT, "the features' steps take more than 128 MiB\n  ask for fewer");
    for (size_t k = 0; k < column->key_count; k++) {
        if (!locate_key(planner, &column->keys[k]))
            return error_memory(error);
    }
    return TFRD_OK;
}

/* A feature list keeps its "[]" only where a context feature has the same name. */
static int add_stored_column(struct planner *planner, const struct schema_key *key, tfrd_error *error)
{
    const struct schema *schema = planner->request.schema;
    bool is_shadowed =
        key->is_list && schema_find(schema, (struct bytes){(const uint8_t *)key->name, key->name_size}, false);
    struct buffer name = {0}, expression = {0};
    bool is_written = buffer_printf(&name, "%s%s", key->name, is_shadowed ? "[]" : "") &&
                      plan_append_stored(&expression, schema, key);
    int code =
        is_written ? add_column(planner, (char *)name.data, (char *)expression.data, error) : error_memory(error);
    buffer_deinit(&name);
    buffer_deinit(&expression);
    return code;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

int plan_check_names(const struct plan *plan, tfrd_error *error)
{
    const char **names = calloc(plan->column_count + 1, sizeof *names);
    if (!names)
        return error_memory(error);
    for (size_t i = 0; i < plan->column_count; i++)
        names[i] = plan->columns[i].output.name;
    qsort(names, plan->column_count, sizeof *names, compare_names);
    int code = TFRD_OK;
    for (size_t i = 1; !code && i < plan->column_count; i++) {
        if (strcmp(names[i - 1], names[i]) == 0)
            code = error_set(error, TFRD_ERROR_USAGE, "two features are named \"%s\"\n  rename one", names[i]);
    }
    free(names);
    return code;
}

int plan_place_outputs(struct plan *plan, uint64_t batch_size, tfrd_error *error)
{
    plan->fixed_bytes = 0;
    plan->extent_count = 0;
    uint64_t guessed = 0; /* for the variable outputs */
    for (size_t i = 0; i < plan->column_count; i++) {
        struct column *column = &plan->columns[i];
        bool is_variable = output_is_variable(&column->output);
        uint64_t row_bytes = is_variable ? MIN(column->row_bytes, 8 * plan->record_bytes) + 8 : column->row_bytes;
        if (row_bytes > (MAX_SLOT_BYTES - plan->fixed_bytes - guessed) / batch_size)
            return error_set(error, TFRD_ERROR_LIMIT, "feature \"%s\": a batch would pass 64 TiB\n  lower batch_size",
                             column->output.name);
        uint64_t bytes = round_up(row_bytes * batch_size, OUTPUT_ALIGNMENT);
        if (is_variable) {
            plan->extent_count += column->output.levels + 1;
            guessed += bytes;
        } else {
            column->output.offset = plan->fixed_bytes;
            plan->fixed_bytes += bytes;
        }
    }
    plan->slot_bytes = MAX(plan->fixed_bytes + guessed, OUTPUT_ALIGNMENT);
    return TFRD_OK;
}

/* Long outputs make a chunk short, so that the next one is prepared while their writes drain. */
static void size_chunks(struct plan *plan)
{
    uint64_t in_bytes = plan->record_bytes + sizeof(struct found) * plan->locator.count + 1, out_bytes = 0;
    for (size_t i = 0; i < plan->column_count; i++) {
        if (!output_is_variable(&plan->columns[i].output))
            out_bytes += MIN(plan->columns[i].row_bytes, GiB);
    }
    size_t columns = MIN(MAX(plan->column_count, plan->locator.count), MOST_COLUMNS_COUNTED);
    uint64_t chunk_bytes = plan->decodes ? 0 : CHUNK_BYTES + columns * CHUNK_BYTES_A_COLUMN;
    plan->chunk_rows = CLAMP(chunk_bytes / (in_bytes + out_bytes), 1, CHUNK_MAX_ROWS);
    plan->checked_rows = CLAMP(CHECKED_BYTES / in_bytes, 1, CHUNK_MAX_ROWS);
}

static int lay_out(struct plan *plan, uint64_t batch_size, const struct schema *schema, tfrd_error *error)
{
    struct range size = range_is_known(schema->content.size) ? schema->content.size : (struct range){0, 0};
    uint64_t record_bytes = (uint64_t)MIN(size.min + (size.max - size.min) / 4, 4 * size.min + 1024);
    plan->record_bytes = record_bytes;
    plan->row_cost_ns = 20 + record_bytes / 10;
    for (size_t i = 0; i < plan->column_count; i++) {
        const struct column *column = &plan->columns[i];
        plan->row_cost_ns += column->cost_ns;
        plan->decodes |= column->decodes;
        plan->draws |= column->draws;
        plan->working_bytes = MAX(plan->working_bytes, column->working_bytes);
    }
    plan->working_bytes = MIN(plan->working_bytes + LEAST_WORKING_BYTES, plan->working_memory);
    size_chunks(plan);
    return plan_place_outputs(plan, batch_size, error);
}

static int compile_all(struct planner *planner, const struct plan_request *request, tfrd_error *error)
{
    const struct schema *schema = planner->request.schema;
    if (!request->feature_count && !schema->key_count)
        return error_set(error, TFRD_ERROR_USAGE,
                         "the records are not Examples, or have no features\n"
                         "  read their bytes with the features {\"record\": \"@record\"}");
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < request->feature_count; i++)
        code = add_column(planner, request->features[i].name, request->features[i].expression, error);
    for (size_t i = 0; !code && !request->feature_count && i < schema->key_count; i++)
        code = add_stored_column(planner, &schema->keys[i], error);
    if (!code && request->trace)
        code = add_column(planner, "@@index", "@index", error);
    if (!code && request->trace)
        code = add_column(planner, "@@valid", "@valid", error);
    if (!code && request->trace)
        code = add_column(planner, "@@part", "@part", error);
    if (!code)
        code = plan_check_names(planner->plan, error);
    if (code)
        return code;
    if (!locator_build(&planner->plan->locator))
        return error_memory(error);
    return lay_out(planner->plan, request->batch_size, schema, error);
}

int plan_new(struct plan **result, const struct schema *schema, const struct plan_request *request, tfrd_error *error)
{
    struct plan *plan = malloc(sizeof *plan);
    *result = plan;
    if (!plan)
        return error_memory(error);
    size_t count = request->feature_count ? request->feature_count : schema->key_count;
    *plan = (struct plan){.columns = calloc(count + TRACE_COLUMNS, sizeof *plan->columns),
                          .is_strict = schema->unparsed > 0,
                          .skip = request->skip,
                          .limits = request->limits,
                          .working_memory = request->working_memory};
    struct planner planner = {.plan = plan, .places = calloc(schema->key_count + 1, sizeof(size_t))};
    planner.request = (struct compile_request){.schema = schema,
                                               .limits = &plan->limits,
                                               .batch_size = request->batch_size,
                                               .skip = request->skip,
                                               .wants_one_value = request->wants_one_value,
                                               .is_subset = request->is_subset,
                                               .warnings = &plan->warnings};
    int code = plan->columns && planner.places ? compile_all(&planner, request, error) : error_memory(error);
    free(planner.places);
    if (code) {
        plan_free(plan);
        *result = NULL;
    }
    return code;
}

void plan_free(struct plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->column_count; i++)
        column_deinit(&plan->columns[i]);
    free(plan->columns);
    plan_free(plan->pieces);
    free(plan->pack_outputs);
    locator_deinit(&plan->locator);
    buffer_deinit(&plan->warnings);
    free(plan);
}

int plan_resize(struct plan **result, const struct plan *plan, uint64_t batch_size, tfrd_error *error)
{
    size_t size = plan->column_count * sizeof *plan->columns;
    struct plan *copy = malloc(sizeof *copy + size);
    *result = copy;
    if (!copy)
        return error_memory(error);
    *copy = *plan;
    copy->columns = memcpy(copy + 1, plan->columns, size);
    return plan_place_outputs(copy, batch_size, error);
}

uint64_t plan_memory(const struct plan *plan)
{
    uint64_t bytes = sizeof *plan + plan->warnings.capacity + locator_memory(&plan->locator);
    for (size_t i = 0; i < plan->column_count; i++)
        bytes += column_memory(&plan->columns[i]);
    return plan->pieces ? bytes + plan_memory(plan->pieces) : bytes;
}
