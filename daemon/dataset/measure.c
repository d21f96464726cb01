#include "dataset/measure.h"

#include <math.h>
#include <stdlib.h>

#include "base/guard.h"
#include "base/io.h"
#include "feature/convert.h"
#include "record/frame.h"
#include "shard/block.h"

#define ROWS_AT_ONCE 256
#define CHECKED_AT_ONCE 8 /* an output may be large */
#define RUN_BLOCKS 32     /* that are read from far away in one request */
#define RUN_BYTES (4 * MiB)
#define FIRST_SCRATCH (2 * MiB) /* at most: the plan's guess may be far too high */
#define VALID_NAME "@valid"

enum { VALUE_COLUMN, VALID_COLUMN };

static size_t rows_at_once(const struct measure *measure)
{
    return measure->kind == MEASURE_CHECK ? CHECKED_AT_ONCE : ROWS_AT_ONCE;
}

static bool is_option(const struct measure *measure)
{
    return measure->kind == MEASURE_CONDITION || measure->kind == MEASURE_BUCKET;
}

/* The compiler speaks of features, and an option is none. */
static const char *after_feature_name(const struct measure *measure, const char *message)
{
    char *start = io_format("feature \"%s\": ", measure->name);
    if (start && strncmp(message, start, strlen(start)) == 0)
        message += strlen(start);
    free(start);
    return message;
}

static void name_option(const struct measure *measure, tfrd_error *error)
{
    if (!is_option(measure))
        return;
    const char *rest = after_feature_name(measure, error->message);
    memmove(error->message, rest, strlen(rest) + 1);
    error_prepend(error, "%s: ", measure->name);
}

void measure_warn(const struct measure *measure, struct buffer *warnings)
{
    const struct buffer *lines = &measure->plan->warnings;
    const char *line = is_option(measure) && lines->size ? (const char *)lines->data : "";
    while (*line) {
        line = after_feature_name(measure, line);
        size_t length = strcspn(line, "\n");
        buffer_printf(warnings, "%s: %.*s\n", measure->name, (int)length, line);
        line += length + (line[length] == '\n');
    }
}

static int check_value(const struct measure *measure, const char *expression, tfrd_error *error)
{
    const struct column *column = &measure->plan->columns[VALUE_COLUMN];
    const struct output *output = &column->output;
    bool is_single = output->levels == (output->dtype == TFRD_BYTES);
    for (unsigned a = 0; a < output->axes; a++)
        is_single &= output->shape[a] == 1;
    if (!is_single)
        error_write(error, TFRD_ERROR_USAGE,
                    "the expression gives several values a record, and one is needed\n"
                    "  add a step that gives one, such as length");
    else if (measure->kind == MEASURE_BUCKET && output->dtype == TFRD_BYTES)
        error_write(error, TFRD_ERROR_USAGE,
                    "the expression gives a string, and a number is needed\n"
                    "  add raw(uint8) | length for its size");
    else if (measure->kind != MEASURE_LENGTH && column->draws)
        error_write(error, TFRD_ERROR_USAGE,
                    "the expression has a random step, and is settled once for all epochs\n"
                    "  leave that step out");
    else if (measure->kind == MEASURE_CONDITION && column->source == SOURCE_PART)
        error_write(error, TFRD_ERROR_USAGE,
                    "@part is not known yet, since each part chooses its records by itself\n"
                    "  give a Part its own where, or a weight of 0 to leave it out");
    else
        return TFRD_OK;
    expression_point(measure->text, measure->text + strlen(expression), error);
    return TFRD_ERROR_USAGE;
}

static int compile(struct measure *measure, const struct measure_request *request, tfrd_error *error)
{
    bool is_condition = measure->kind == MEASURE_CONDITION;
    int code = is_condition ? condition_parse(&measure->condition, measure->text, error) : TFRD_OK;
    if (code)
        return code;
    const char *expression = is_condition ? measure->condition.expression : measure->text;
    const char *valid_name = strcmp(measure->name, VALID_NAME) == 0 ? "" : VALID_NAME;
    struct plan_feature features[] = {
        [VALUE_COLUMN] = {measure->name, expression}, [VALID_COLUMN] = {valid_name, "@valid"}};
    struct plan_request plan_request = {.features = features,
                                        .feature_count = ARRAY_SIZE(features),
                                        .batch_size = rows_at_once(measure),
                                        .skip = true,
                                        .limits = request->limits,
                                        .working_memory = request->working_memory,
                                        .is_subset = true,
                                        .wants_one_value = is_option(measure)};
    code = plan_new(&measure->plan, &request->dataset->schema, &plan_request, error);
    if (!code && measure->kind != MEASURE_CHECK)
        code = check_value(measure, expression, error);
    if (!code && is_condition)
        code = condition_bind(&measure->condition, measure->plan->columns[VALUE_COLUMN].output.dtype, error);
    return code;
}

int measure_init(struct measure *measure, const struct measure_request *request, tfrd_error *error)
{
    *measure = (struct measure){request->kind, strdup(request->name), strdup(request->text)};
    if (!measure->name || !measure->text)
        return error_memory(error);
    int code = compile(measure, request, error);
    if (code) {
        name_option(measure, error);
        return code;
    }
    /* What an expression means can depend on the schema, and so on all the shards. */
    uint64_t facts[] = {request->kind, request->dataset->fingerprint, request->limits.record_bytes,
                        request->limits.pixels, XXH3_64bits(TFRD_BUILD_VERSION, sizeof TFRD_BUILD_VERSION)};
    measure->key = XXH3_128bits_withSeed(measure->text, strlen(measure->text), XXH3_64bits(facts, sizeof facts));
    return TFRD_OK;
}

void measure_deinit(struct measure *measure)
{
    condition_deinit(&measure->condition);
    plan_free(measure->plan);
    free(measure->name);
    free(measure->text);
}

uint64_t measurer_memory(uint64_t block_bytes, uint64_t block_records, bool is_remote)
{
    uint64_t blocks = is_remote ? 1 + RUN_BYTES / MAX(block_bytes, RUN_BYTES / RUN_BLOCKS) : 1;
    return blocks * (block_bytes + block_records * sizeof(struct block_record)) + block_bytes + BLOCK_LOAD_MEMORY;
}

bool measurer_init(struct measurer *measurer, const struct dataset *dataset, const struct measure *measures,
                   size_t count, const struct index_request *shard_request)
{
    *measurer = (struct measurer){dataset, measures, count, *shard_request, .shard = UINT32_MAX};
    measurer->shard_request.progress = NULL;
    measurer->files = calloc(count + 1, sizeof *measurer->files);
    measurer->workspace = fill_workspace_new();
    return measurer->files && measurer->workspace;
}

static void unmap(struct measurer *measurer)
{
    if (measurer->mapping)
        file_unmap(measurer->shard_request.file, measurer->mapping);
    measurer->mapping = NULL;
}

void measurer_deinit(struct measurer *measurer)
{
    unmap(measurer);
    for (size_t m = 0; measurer->files && m < measurer->measure_count; m++)
        measure_file_close(&measurer->files[m]);
    free(measurer->files);
    if (measurer->workspace)
        fill_workspace_free(measurer->workspace);
    buffer_deinit(&measurer->bytes);
    buffer_deinit(&measurer->records);
    buffer_deinit(&measurer->slot);
}

void measurer_move(struct measurer *measurer, uint32_t block)
{
    const struct dataset *dataset = measurer->dataset;
    uint32_t number = dataset->shard_of_block[block];
    const struct shard *shard = dataset->shards[number];
    for (size_t m = 0; number != measurer->shard && m < measurer->measure_count; m++) {
        XXH128_hash_t key = measurer->measures[m].key;
        key.low64 += dataset->first_index[number]; /* for @index, since a source may have one file twice */
        enum measure_kind kind = measurer->measures[m].kind;
        size_t width = kind == MEASURE_LENGTH || kind == MEASURE_BUCKET ? sizeof(uint32_t) : 1;
        measure_file_close(&measurer->files[m]);
        measure_file_open(&measurer->files[m], measurer->shard_request.cache_folder, shard->file.path, key, width);
    }
    if (number != measurer->shard)
        unmap(measurer);
    measurer->shard = number;
    measurer->shard_request.file = &shard->file;
    measurer->block = block;
    measurer->facts = &shard->index->blocks[block - dataset->first_block[number]];
}

static int refuse_memory(tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_LIMIT,
                     "the values of a few records do not fit the daemon's memory\n"
                     "  raise memory in its configuration, or `tfrd serve --memory`");
}

/* Raises one part of its grant to `bytes`, and may wait for that. */
static int reserve(struct measurer *measurer, uint64_t *granted, uint64_t bytes, tfrd_error *error)
{
    if (bytes > *granted && !scan_grant_reserve(measurer->grant, bytes - *granted))
        return refuse_memory(error);
    *granted = MAX(*granted, bytes);
    return TFRD_OK;
}

static bool is_read(const struct measurer *measurer)
{
    return measurer->first_read <= measurer->block && measurer->block < measurer->end_read;
}

/* Where a block that is read lies. */
static struct block_request request_for(const struct measurer *measurer, uint32_t block)
{
    const struct dataset *dataset = measurer->dataset;
    const struct rows *all = dataset->rows;
    uint32_t first = measurer->first_read;
    uint64_t entries = all->unit_rows[block] - all->unit_rows[first] + (block - first);
    uint64_t copied = all->unit_bytes[block] - all->unit_bytes[first];
    return (struct block_request){.shard = measurer->shard_request,
                                  .index = dataset->shards[measurer->shard]->index,
                                  .block = block - dataset->first_block[measurer->shard],
                                  .mapping = measurer->mapping,
                                  .copy = measurer->mapping ? NULL : measurer->bytes.data + copied,
                                  .records = (struct block_record *)measurer->records.data + entries};
}

static int read_blocks(struct measurer *measurer, uint32_t end_wanted, tfrd_error *error)
{
    const struct rows *all = measurer->dataset->rows;
    uint32_t first = measurer->block, end = first + 1;
    end_wanted = MIN(end_wanted, measurer->dataset->first_block[measurer->shard + 1]);
    while (measurer->shard_request.file->is_remote && end < end_wanted && end - first < RUN_BLOCKS &&
           all->unit_bytes[end + 1] - all->unit_bytes[first] <= RUN_BYTES)
        end++;
    uint64_t entries = all->unit_rows[end] - all->unit_rows[first] + (end - first);
    measurer->first_read = measurer->end_read = first;
    if (reserve(measurer, &measurer->granted_reading, measurer->reading_memory, error))
        return error->code;
    tfrd_error ignored; /* the blocks are then copied */
    if (!measurer->mapping && !shard_is_copied(measurer->dataset->shards[measurer->shard]) &&
        file_map(measurer->shard_request.file, &measurer->mapping, &ignored))
        measurer->mapping = NULL;
    uint64_t bytes = measurer->mapping ? 0 : all->unit_bytes[end] - all->unit_bytes[first];
    if (!buffer_reserve(&measurer->bytes, bytes + FRAME_SLACK) ||
        !buffer_reserve(&measurer->records, entries * sizeof(struct block_record)))
        return error_memory(error);
    struct block_request requests[RUN_BLOCKS];
    for (uint32_t block = first; block < end; block++)
        requests[block - first] = request_for(measurer, block);
    measurer->end_read += (uint32_t)block_load_run(requests, end - first, error);
    return is_read(measurer) ? TFRD_OK : error->code;
}

static void list_rows(const struct measurer *measurer, uint32_t first, size_t count, struct fill_row *rows)
{
    struct block_request block = request_for(measurer, measurer->block);
    const struct block_record *records = block.records + first;
    const uint8_t *data = block.mapping ? block.mapping + measurer->facts->offset : block.copy;
    uint64_t index = dataset_block_index(measurer->dataset, measurer->block) + first;
    for (size_t i = 0; i < count; i++) {
        uint32_t length = records[i + 1].offset - records[i].offset - FRAME_OVERHEAD;
        rows[i] = (struct fill_row){data + records[i].offset, length, records[i].crc, index + i};
    }
}

struct filled {
    struct extent extents[TFRD_MAX_AXES + 1];
    struct fill_result result;
};

static int fill(struct measurer *measurer, const struct plan *plan, const struct fill_row *rows, size_t count,
                struct filled *filled, tfrd_error *error)
{
    static const atomic_bool never;
    struct cache_counters counters = {0};
    uint64_t bytes = MAX(measurer->granted_slot, plan->slot_bytes);
    uint64_t scratch = MIN(plan->working_bytes, FIRST_SCRATCH);
    for (;;) {
        if (bytes > MAX(MAX(plan->working_memory, plan->slot_bytes), measurer->granted_slot))
            return refuse_memory(error);
        if (reserve(measurer, &measurer->granted_slot, bytes, error) ||
            reserve(measurer, &measurer->granted_scratch, scratch, error))
            return error->code;
        if (!buffer_reserve(&measurer->slot, bytes))
            return error_memory(error);
        struct fill_task task = {.rows = rows,
                                 .count = count,
                                 .valid_rows = count,
                                 .slot = measurer->slot.data,
                                 .slot_bytes = bytes,
                                 .extents = filled->extents,
                                 .counters = &counters,
                                 .cancel = &never,
                                 .working_bytes = measurer->granted_scratch};
        int code = fill_run(plan, measurer->workspace, &task, &filled->result, error);
        bool lacks_scratch = filled->result.working_bytes > measurer->granted_scratch;
        if (code || (filled->result.bytes <= bytes && !lacks_scratch))
            return code;
        bytes = MAX(bytes, filled->result.bytes);
        if (lacks_scratch)
            scratch = filled->result.working_bytes + filled->result.working_bytes / 4;
    }
}

static uint32_t size_of(double value, enum measure_kind kind)
{
    if (isnan(value))
        return NO_VALUE;
    if (kind == MEASURE_LENGTH)
        return (uint32_t)CLAMP(value, 0, NO_VALUE - 1);
    float narrow = (float)value + 0.0f; /* so that -0 sorts as 0 */
    return load32(&narrow);
}

static void take_numbers(const struct measure *measure, const uint8_t *slot, const struct filled *filled, size_t count,
                         uint32_t *numbers)
{
    const struct output *output = &measure->plan->columns[VALUE_COLUMN].output;
    if (measure->kind == MEASURE_CHECK) {
        for (size_t i = 0; i < count; i++)
            numbers[i] = 1;
    } else if (output->dtype == TFRD_BYTES) {
        const int64_t *offsets = (const int64_t *)(slot + filled->extents[0].offset);
        for (size_t i = 0; i < count; i++) {
            struct bytes string = {slot + filled->extents[1].offset + offsets[i],
                                   (size_t)(offsets[i + 1] - offsets[i])};
            numbers[i] = condition_holds_for_string(&measure->condition, string);
        }
    } else if (measure->kind == MEASURE_CONDITION) {
        condition_test_numbers(&measure->condition, slot + output->offset, output->dtype, count, numbers);
    } else {
        double values[ROWS_AT_ONCE];
        convert(values, TFRD_FLOAT64, slot + output->offset, output->dtype, count);
        for (size_t i = 0; i < count; i++)
            numbers[i] = size_of(values[i], measure->kind);
    }
}

static void subtract_crc(void *context)
{
    struct fill_row *row = context;
    row->crc -= crc_payload(row->frame + FRAME_HEADER, row->length);
}

static bool is_intact(struct fill_row row)
{
    return !guard_call(subtract_crc, &row) && row.crc == 0;
}

/* A wrong CRC may be a fault that passes, so such a block is not worth keeping. */
static int work_out(struct measurer *measurer, const struct measure *measure, uint32_t *numbers, bool *is_sound,
                    tfrd_error *error)
{
    for (uint32_t first = 0; first < measurer->facts->records; first += (uint32_t)rows_at_once(measure)) {
        size_t count = MIN(measurer->facts->records - first, rows_at_once(measure));
        struct fill_row rows[ROWS_AT_ONCE];
        struct filled filled = {.result.failed_row = SIZE_MAX};
        list_rows(measurer, first, count, rows);
        int code = fill(measurer, measure->plan, rows, count, &filled, error);
        if (code) {
            name_option(measure, error);
            if (filled.result.failed_row < count)
                measurer_blame(measurer, first + (uint32_t)filled.result.failed_row, error);
            return code;
        }
        take_numbers(measure, measurer->slot.data, &filled, count, numbers + first);
        const uint8_t *valid = measurer->slot.data + measure->plan->columns[VALID_COLUMN].output.offset;
        for (size_t i = 0; filled.result.skipped && i < count; i++) {
            if (!valid[i]) {
                numbers[first + i] = NO_VALUE;
                *is_sound &= is_intact(rows[i]);
            }
        }
    }
    return TFRD_OK;
}

int measurer_run(struct measurer *measurer, size_t measure, uint32_t end_wanted, uint32_t *numbers, tfrd_error *error)
{
    const uint64_t *records_before = measurer->dataset->rows->unit_rows;
    uint32_t first = measurer->dataset->first_block[measurer->shard];
    struct measure_place place = {measurer->block - first, records_before[measurer->block] - records_before[first],
                                  measurer->facts->records};
    if (measure_file_read(&measurer->files[measure], place, numbers))
        return TFRD_OK;
    bool is_sound = true;
    int code = is_read(measurer) ? TFRD_OK : read_blocks(measurer, end_wanted, error);
    if (!code)
        code = work_out(measurer, &measurer->measures[measure], numbers, &is_sound, error);
    if (!code && is_sound)
        measure_file_write(&measurer->files[measure], place, numbers);
    return code;
}

void measurer_blame(struct measurer *measurer, uint32_t record, tfrd_error *error)
{
    tfrd_error ignored;
    int64_t offset = -1;
    if (is_read(measurer) || (!measurer->spares_reading && read_blocks(measurer, 0, &ignored) == TFRD_OK))
        offset = (int64_t)(measurer->facts->offset + request_for(measurer, measurer->block).records[record].offset);
    error_locate(error, measurer->shard_request.file->path, (int64_t)(measurer->facts->first_number + record), offset);
}

void measurer_explain(struct measurer *measurer, size_t number, uint32_t record, tfrd_error *error)
{
    const struct measure *measure = &measurer->measures[number];
    bool is_explained = false;
    if (is_read(measurer) || (!measurer->spares_reading && read_blocks(measurer, 0, error) == TFRD_OK)) {
        struct fill_row row;
        struct filled filled = {0};
        list_rows(measurer, record, 1, &row);
        is_explained = fill(measurer, measure->plan, &row, 1, &filled, error) || filled.result.skipped;
    }
    if (!is_explained)
        error_write(error, TFRD_ERROR_DATA, "feature \"%s\": the record has no value for %s", measure->name,
                    measure->text);
    name_option(measure, error);
    measurer_blame(measurer, record, error);
}
