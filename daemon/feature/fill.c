/* Rows go by in chunks. A chunk's records are checked and their keys found while the next chunk's are fetched from
 * memory; then it is written a column at a time. */
#include "feature/fill.h"

#include <stdlib.h>

#include "base/guard.h"
#include "base/random.h"
#include "feature/run/builder.h"
#include "feature/run/stored.h"
#include "record/frame.h"

#define PREFETCH_BYTES 2048 /* of a record; the CPU's own prefetcher follows longer ones */
#define TOUCHED_AT_ONCE 8
#define COLD_ROW_BYTES 1024 /* shorter rows do not fill enough whole cache lines */
#define SKIP_HINT "\n  on_error=\"skip\" turns such records into filler rows"

struct fill_workspace {
    struct scratch scratch;
    struct buffer found, builders, marks;
    tfrd_error error;
};

struct filling {
    const struct plan *plan;
    const struct fill_task *task;
    struct fill_result *result;
    tfrd_error *error;
    int code;
    struct row_context row;
    struct found *found; /* for each row of the chunk */
    struct builder *builders;
    struct builder_mark *marks;
    struct builder_room room;

    /* The chunk */
    size_t first, count;
    uint64_t fillers; /* a bit for each row */
    size_t current;   /* the row being read, in the task */
    const uint8_t *payloads[PLAN_MAX_CHUNK_ROWS];
};

struct fill_workspace *fill_workspace_new(void)
{
    return calloc(1, sizeof(struct fill_workspace));
}

void fill_workspace_free(struct fill_workspace *workspace)
{
    for (size_t at = 0; at < workspace->builders.size; at += sizeof(struct builder))
        builder_deinit((struct builder *)(workspace->builders.data + at));
    buffer_deinit(&workspace->builders);
    buffer_deinit(&workspace->marks);
    buffer_deinit(&workspace->found);
    scratch_deinit(&workspace->scratch);
    free(workspace);
}

/* Makes the current row a filler if that is allowed, and says whether it was. The reason is in the row's error. */
static bool excuse(struct filling *filling, bool is_excusable)
{
    struct fill_result *result = filling->result;
    bool is_excused = is_excusable && filling->plan->skip;
    if (!is_excused || result->failed_row == SIZE_MAX) {
        *filling->error = *filling->row.error;
        result->failed_row = filling->current;
    }
    if (!is_excused) {
        filling->code = filling->error->code;
        if (is_excusable)
            error_append(filling->error, SKIP_HINT);
        return false;
    }
    filling->fillers |= UINT64_C(1) << (filling->current - filling->first);
    result->skipped += filling->task->first + filling->current < filling->task->valid_rows;
    return true;
}

static bool explain_crc(struct filling *filling, const struct fill_row *row)
{
    const uint8_t *payload = row->frame + FRAME_HEADER;
    bool is_another =
        load64(row->frame) != row->length || crc_payload(payload, row->length) == load32(payload + row->length);
    if (is_another)
        (void)row_fail(&filling->row, "the shard was rewritten or cut after the loader opened\n"
                                      "  leave shards as they are while they are read");
    else
        (void)row_fail(&filling->row, "the record's CRC has gone wrong since the shard was scanned\n"
                                      "  `tfrd verify` lists all damage");
    return excuse(filling, !is_another);
}

/* Nearly every shuffled record misses the TLB, and the CPU overlaps only page walks that come close together. So the
 * first lines of several records are asked for in one burst, some time before the rest of each. */
static inline __attribute__((always_inline)) void prefetch(const struct fill_task *task, size_t number)
{
    if (number >= task->count)
        return;
    if (number % TOUCHED_AT_ONCE == 0) {
        for (size_t i = number + TOUCHED_AT_ONCE; i < MIN(number + 2 * TOUCHED_AT_ONCE, task->count); i++)
            __builtin_prefetch(task->rows[i].frame + FRAME_HEADER);
    }
    const uint8_t *payload = task->rows[number].frame + FRAME_HEADER;
    size_t size = MIN(task->rows[number].length, PREFETCH_BYTES);
    for (size_t at = 0; at < size; at += 64)
        __builtin_prefetch(payload + at);
    __builtin_prefetch(payload + size);
}

static bool check_and_locate(struct filling *filling)
{
    const struct plan *plan = filling->plan;
    const struct fill_row *rows = filling->task->rows;
    size_t stride = plan->locator.count + 1;
    for (size_t i = 0; i < filling->count; i++) {
        const struct fill_row *row = &rows[filling->current = filling->first + i];
        struct bytes payload = {filling->payloads[i] = row->frame + FRAME_HEADER, row->length};
        prefetch(filling->task, filling->current + plan->chunk_rows);
        if (unlikely(crc_payload(payload.data, payload.size) != row->crc)) {
            if (!explain_crc(filling, row))
                return false;
        } else if (stride > 1 &&
                   unlikely(!locator_find(&plan->locator, payload, plan->is_strict, filling->found + i * stride))) {
            (void)row_fail(&filling->row, "the record is not an Example\n  @record gives its bytes");
            if (!excuse(filling, true))
                return false;
        }
    }
    return true;
}

static bool is_valid(const struct filling *filling, size_t i)
{
    return filling->task->first + filling->first + i < filling->task->valid_rows && !(filling->fillers >> i & 1);
}

/* For a fixed output. */
static uint8_t *target_of(const struct filling *filling, const struct column *column, size_t i)
{
    const struct fill_task *task = filling->task;
    return task->slot + column->output.offset + (task->first + filling->first + i) * column->row_bytes;
}

static inline void aim(struct filling *filling, const struct column *column, size_t i, size_t rows)
{
    struct row_context *row = &filling->row;
    scratch_reset(row->scratch);
    row->target = output_is_variable(&column->output) ? NULL : target_of(filling, column, i);
    row->target_bytes = rows * column->row_bytes;
    row->is_cold = filling->task->is_cold && column->row_bytes >= COLD_ROW_BYTES;
}

/* The whole chunk at once. On any trouble it fails, and the rows are then taken one by one. */
static bool fill_scalars(struct filling *filling, const struct column *column)
{
    struct row_context *row = &filling->row;
    _Alignas(64) uint8_t tile[PLAN_MAX_CHUNK_ROWS * sizeof(int64_t)];
    size_t count = filling->count, stride = filling->plan->locator.count + 1;
    uint8_t *out = column->op_count ? tile : target_of(filling, column, 0);
    const struct found *found = filling->found + column->key;
    if (column->source == SOURCE_KEY) {
        if (!(column->kind == EXAMPLE_FLOAT
                  ? stored_read_floats(column, filling->payloads, found, stride, count, (float *)out)
                  : stored_read_integers(column, filling->payloads, found, stride, count, (int64_t *)out)))
            return false;
    } else {
        for (size_t i = 0; i < count; i++) {
            if (column->source == SOURCE_INDEX)
                store64(out + i * sizeof(int64_t), filling->task->rows[filling->first + i].index);
            else
                out[i] = is_valid(filling, i);
        }
    }
    if (!column->op_count)
        return true;
    aim(filling, column, 0, count);
    struct value value = {.dtype = column->stored.dtype, .data = tile, .axes = 1, .shape = {(int64_t)count}};
    return column_apply(column, 0, &value, row) == TFRD_OK && value.data == row->target;
}

static void reach_target(const struct row_context *row, const uint8_t *data)
{
    if (data != row->target && row->is_cold)
        row->kernels->copy_cold(row->target, data, row->target_bytes);
    else if (data != row->target)
        memcpy(row->target, data, row->target_bytes);
}

/* Like fill_scalars, for a column with an `array_count`. */
static bool fill_arrays(struct filling *filling, const struct column *column)
{
    struct row_context *row = &filling->row;
    const struct found *found = filling->found + column->key;
    for (size_t i = 0; i < filling->count; i++, found += filling->plan->locator.count + 1) {
        struct value value; /* its unused axes would take longer to clear than a short row to copy */
        value.dtype = column->array_dtype;
        value.axes = 0;
        value.is_absent = false;
        value.data = stored_find_array(column, filling->payloads[i], *found);
        value_add_axis(&value, (int64_t)column->array_count, NULL);
        aim(filling, column, i, 1);
        if (!value.data || column_apply(column, column->array_from, &value, row))
            return false;
        reach_target(row, value.data);
    }
    return true;
}

static int read_source(struct filling *filling, const struct column *column, size_t i, struct value *value)
{
    struct row_context *row = &filling->row;
    const struct locator *locator = &filling->plan->locator;
    struct bytes payload = {filling->payloads[i], filling->task->rows[filling->current].length};
    if (column->source == SOURCE_KEY) {
        bool is_final = column->op_count == 0 || (column->op_count == 1 && column->ops[0].is_view);
        struct stored stored = {locator, payload, filling->found[i * (locator->count + 1) + column->key]};
        return stored_read(column, stored, is_final, value, row);
    }
    static const uint8_t truth[] = {false, true};
    row->string = payload;
    *value = (struct value){.dtype = column->stored.dtype,
                            .data = column->source == SOURCE_INDEX   ? (const uint8_t *)&row->index
                                    : column->source == SOURCE_VALID ? &truth[is_valid(filling, i)]
                                                                     : (const uint8_t *)&row->string};
    return TFRD_OK;
}

/* Whether the axes that the output fixes are as it says. They are, unless the schema is wrong. */
static bool has_shape(const struct value *value, const struct column *column)
{
    const struct output *output = &column->output;
    if (value->is_absent || value->axes != column->form.axes)
        return false;
    for (unsigned a = 0; a < output->axes; a++) {
        unsigned axis = output->levels + a;
        if (value->splits[axis] || (output->shape[a] >= 0 && value->shape[axis] != output->shape[a]))
            return false;
    }
    return true;
}

static int fill_cell(struct filling *filling, const struct column *column, struct builder *builder, size_t i)
{
    struct row_context *row = &filling->row;
    aim(filling, column, i, 1);
    row->index = filling->task->rows[filling->current = filling->first + i].index;
    if (filling->fillers >> i & 1 && (column->source == SOURCE_KEY || column->source == SOURCE_RECORD)) {
        if (row->target)
            memset(row->target, 0, row->target_bytes);
        return row->target ? TFRD_OK : builder_add(builder, column, NULL, &filling->room, row);
    }
    struct value value;
    int code = read_source(filling, column, i, &value);
    if (code || (code = column_apply(column, 0, &value, row)))
        return code;
    if (unlikely(!has_shape(&value, column)))
        return row_fail(row, "the record's value has another shape than the others");
    if (!row->target)
        return builder_add(builder, column, &value, &filling->room, row);
    reach_target(row, value.data);
    return TFRD_OK;
}

static void release_held(struct row_context *row)
{
    if (row->held)
        cache_entry_release(row->held);
    row->held = NULL;
}

/* Stops at the first row that fails. */
static bool fill_columns(struct filling *filling)
{
    const struct plan *plan = filling->plan;
    for (size_t c = 0; c < plan->column_count; c++) {
        const struct column *column = &plan->columns[c];
        if (!filling->fillers &&
            (column->is_scalar ? fill_scalars(filling, column) : column->array_count && fill_arrays(filling, column)))
            continue;
        for (size_t i = 0; i < filling->count; i++) {
            int code = fill_cell(filling, column, plan->extent_count ? &filling->builders[c] : NULL, i);
            release_held(&filling->row);
            if (code) {
                error_prepend(filling->row.error, "feature \"%s\": ", column->output.name);
                return false;
            }
        }
    }
    return true;
}

/* A row that is excused has left part of itself behind, so the chunk is done again with it as a filler. */
static void fill_chunk(struct filling *filling)
{
    const struct plan *plan = filling->plan;
    size_t builders = plan->skip && plan->extent_count ? plan->column_count : 0;
    struct builder_room room = filling->room;
    for (size_t c = 0; c < builders; c++)
        filling->marks[c] = filling->builders[c].size;
    filling->fillers = 0;
    if (!check_and_locate(filling))
        return;
    while (!fill_columns(filling)) {
        bool is_filler = filling->fillers >> (filling->current - filling->first) & 1;
        /* Want of memory is no property of the record, and must not decide what a batch holds. */
        bool is_records_fault = filling->row.error->code == TFRD_ERROR_DATA || filling->row.is_too_large;
        filling->row.is_too_large = false;
        if (!excuse(filling, !is_filler && is_records_fault))
            return;
        for (size_t c = 0; c < builders; c++)
            builder_rewind(&filling->builders[c], &filling->marks[c]);
        filling->room = room;
    }
}

static bool is_cancelled(const struct fill_task *task)
{
    return atomic_load_explicit(task->cancel, memory_order_relaxed);
}

static void fill_rows(void *context)
{
    struct filling *filling = context;
    const struct fill_task *task = filling->task;
    size_t chunk_rows = filling->plan->chunk_rows;
    for (size_t i = 0; i < chunk_rows; i++)
        prefetch(task, i);
    for (; filling->first < task->count && !filling->code && !is_cancelled(task); filling->first += filling->count) {
        filling->count = MIN(task->count - filling->first, chunk_rows);
        fill_chunk(filling);
    }
}

/* With no `slot`, only finds the size. */
static int lay_out(struct filling *filling, uint8_t *slot)
{
    const struct plan *plan = filling->plan;
    struct builder_layout layout = {slot, plan->fixed_bytes, filling->task->extents};
    filling->row.target = NULL;
    for (size_t c = 0; c < plan->column_count; c++) {
        const struct column *column = &plan->columns[c];
        scratch_reset(filling->row.scratch);
        if (output_is_variable(&column->output) &&
            builder_lay_out(&filling->builders[c], column, &layout, &filling->row)) {
            *filling->error = *filling->row.error;
            error_prepend(filling->error, "feature \"%s\": the padding: ", column->output.name);
            filling->result->failed_row = SIZE_MAX;
            return filling->error->code;
        }
    }
    filling->result->bytes = MAX(layout.used, filling->room.is_spent ? filling->task->slot_bytes + 1 : 0);
    return TFRD_OK;
}

/* Whole columns are read at once, so only the address tells which row faulted. */
static size_t row_at(const struct filling *filling, const uint8_t *address)
{
    for (size_t i = filling->first; i < filling->first + filling->count; i++) {
        const struct fill_row *row = &filling->task->rows[i];
        if ((uintptr_t)address - (uintptr_t)row->frame < (uintptr_t)row->length + FRAME_OVERHEAD + FRAME_SLACK)
            return i;
    }
    return filling->current;
}

static bool prepare(struct filling *filling, struct fill_workspace *workspace)
{
    const struct plan *plan = filling->plan;
    size_t builders = plan->extent_count ? plan->column_count : 0, had = workspace->builders.size;
    if (builders * sizeof(struct builder) > had) {
        if (!buffer_extend(&workspace->builders, builders * sizeof(struct builder) - had))
            return false;
        memset(workspace->builders.data + had, 0, workspace->builders.size - had);
    }
    if (!buffer_reserve(&workspace->marks, builders * sizeof(struct builder_mark)) ||
        !buffer_reserve(&workspace->found, plan->chunk_rows * (plan->locator.count + 1) * sizeof(struct found)))
        return false;
    filling->builders = (struct builder *)workspace->builders.data;
    filling->marks = (struct builder_mark *)workspace->marks.data;
    filling->found = (struct found *)workspace->found.data;
    workspace->scratch.limit = plan->working_memory;
    return true;
}

int fill_run(const struct plan *plan, struct fill_workspace *workspace, const struct fill_task *task,
             struct fill_result *result, tfrd_error *error)
{
    struct filling filling = {plan, task, result, error, .room = {task->slot_bytes - plan->fixed_bytes}};
    filling.row = (struct row_context){kernels_best(),
                                       &plan->limits,
                                       &workspace->scratch,
                                       &workspace->error,
                                       .epoch_key = random_derive(random_derive(0, task->seed), task->epoch),
                                       .cache = task->cache,
                                       .counters = task->counters};
    *result = (struct fill_result){.bytes = plan->fixed_bytes, .failed_row = SIZE_MAX};
    if (!prepare(&filling, workspace))
        return error_memory(error);

    const uint8_t *fault = guard_call(fill_rows, &filling);
    if (fault) {
        release_held(&filling.row);
        result->failed_row = row_at(&filling, fault);
        filling.code = error_set(error, TFRD_ERROR_DATA,
                                 "the shard was cut after the loader opened, or its disk has failed\n"
                                 "  leave shards as they are while they are read");
    }
    if (task->is_cold)
        filling.row.kernels->finish_cold();
    if (plan->extent_count && !filling.code && !is_cancelled(task) && !(filling.code = lay_out(&filling, NULL)) &&
        result->bytes <= task->slot_bytes)
        filling.code = lay_out(&filling, task->slot);
    for (size_t c = 0; plan->extent_count && c < plan->column_count; c++)
        builder_rewind(&filling.builders[c], &(struct builder_mark){0});
    scratch_reset(&workspace->scratch);
    return filling.code;
}
