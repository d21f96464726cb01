#include "feature/run/paths.h"

#include <assert.h>

#include "feature/run/lookahead.h"
#include "feature/run/piece.h"
#include "feature/run/scalars.h"
#include "feature/run/stored.h"

#define COLD_ROW_BYTES 1024       /* shorter rows do not fill enough whole cache lines */
#define MAX_RUN_BYTES (128 * KiB) /* of a chunk; with more, a cost for each cell does not matter */
#define SHORT_STRING 32           /* bytes, copied with no look at the size; at most FRAME_SLACK */

/* Points the row at `rows` rows of a fixed output, from row `i` of the chunk on. */
static inline void aim(struct row_context *row, const struct column *column, const struct destination *destination,
                       size_t i, size_t rows)
{
    scratch_reset(row->scratch);
    row->target = destination->rows ? destination->rows + i * column->row_bytes : NULL;
    row->target_bytes = rows * column->row_bytes;
    row->ahead = NULL;
    row->is_cold = destination->is_cold && column->row_bytes >= COLD_ROW_BYTES;
}

/* Every piece but the first starts a cache line. */
static void copy_to_cold_target(const struct row_context *row, const uint8_t *data)
{
    size_t step = row->ahead ? LOOKAHEAD_STEP : SIZE_MAX;
    for (size_t at = 0, size; at < row->target_bytes; at += size) {
        size = MIN(row->target_bytes - at, step - (uintptr_t)(row->target + at) % CACHE_LINE);
        row->kernels->copy_cold(row->target + at, data + at, size, lookahead_wanted(row->ahead, data + at));
        lookahead_step(row->ahead, size);
    }
}

static void reach_target(const struct row_context *row, const uint8_t *data)
{
    if (data == row->target)
        return;
    if (row->is_cold)
        copy_to_cold_target(row, data);
    else
        memcpy(row->target, data, row->target_bytes);
}

/* Takes `count` elements through the path's operations, to the target. */
static inline bool apply_flat(const struct column *column, const uint8_t *data, uint64_t count, struct row_context *row)
{
    struct value value; /* its unused axes would take longer to clear than a short row to copy */
    value.dtype = column_form_before(column, column->path_from)->dtype;
    value.axes = 0;
    value.is_absent = false;
    value.data = data;
    value_add_axis(&value, (int64_t)count, NULL);
    if (column_apply(column, column->path_from, &value, row))
        return false;
    reach_target(row, value.data);
    return true;
}

/* Writes one element for @index, @part or @valid. */
static void write_built_in(uint8_t *out, enum source_kind source, const struct chunk *chunk, size_t i)
{
    if (source == SOURCE_VALID)
        *out = chunk_is_valid(chunk, i);
    else
        store64(out, source == SOURCE_INDEX ? chunk->rows[i].index : chunk->rows[i].part);
}

static bool fill_scalars(const struct column *column, const struct chunk *chunk, const struct destination *destination,
                         struct row_context *row)
{
    size_t width = MAX(column->source_keys, 1);
    size_t size = element_size(column->stored.dtype);
    uint8_t *out = destination->rows;
    if (column->op_count) {
        aim(row, column, destination, 0, chunk->count);
        out = scratch_take(row->scratch, chunk->count * width, size);
        if (!out)
            return false;
    }
    for (size_t k = 0; k < column->source_keys; k++) {
        if (!scalars_read(&column->keys[k], chunk, out + k * size, width))
            return false;
    }
    for (size_t i = 0; !column->source_keys && i < chunk->count; i++)
        write_built_in(out + i * size, column->source, chunk, i);
    return !column->op_count || apply_flat(column, out, chunk->count * width, row);
}

static bool fill_arrays(const struct column *column, const struct chunk *chunk, const struct destination *destination,
                        struct row_context *row)
{
    struct bytes runs[CHUNK_MAX_ROWS];
    size_t bytes = column->path_count * dtype_size(column_form_before(column, column->path_from)->dtype);
    if (!scalars_find_runs(&column->keys[0], chunk, runs))
        return false;
    for (size_t i = 0; i < chunk->count; i++) {
        aim(row, column, destination, i, 1);
        row->ahead = chunk->ahead;
        if (runs[i].size != bytes || !apply_flat(column, runs[i].data, column->path_count, row))
            return false;
    }
    return true;
}

static uint64_t total_size(const struct bytes *runs, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += runs[i].size;
    return total;
}

static bool fill_strings(const struct column *column, const struct chunk *chunk, const struct destination *destination)
{
    struct bytes strings[CHUNK_MAX_ROWS];
    struct builder_rows rows = {.count = chunk->count, .item_size = 1};
    if (!scalars_read(&column->keys[0], chunk, strings, 1))
        return false;
    uint64_t total = total_size(strings, rows.count);
    if (total > destination->room->bytes || !builder_open_rows(destination->builder, &rows, total, destination->room))
        return false;
    uint8_t *out = rows.values;
    int64_t end = rows.start;
    for (size_t i = 0; i < rows.count; i++) {
        memcpy(out, strings[i].data, SHORT_STRING);
        if (unlikely(strings[i].size > SHORT_STRING))
            memcpy(out, strings[i].data, strings[i].size);
        out += strings[i].size;
        end += (int64_t)strings[i].size;
        rows.ends[i] = end;
    }
    return builder_close_rows(destination->builder, &rows, destination->room);
}

/* Puts the lists end to end at `out`, and fills the rows' ends. Their runs have `size` bytes in all. */
static bool decode_lists(const struct column *column, const struct bytes *runs, uint64_t size, uint8_t *out,
                         const struct builder_rows *rows, struct row_context *row)
{
    const struct column_key *key = &column->keys[0];
    uint64_t most = column->path_count;
    if (most == UINT64_MAX)
        return stored_join_runs(key->kind, runs, rows->count, size, out, rows->ends, rows->start, row);
    int64_t end = rows->start;
    for (size_t i = 0; i < rows->count; i++) {
        uint64_t count = runs[i].size / sizeof(float);
        if (runs[i].size && key->kind == EXAMPLE_FLOAT)
            memcpy(out, runs[i].data, MIN(count, most) * sizeof(float));
        else if (runs[i].size)
            count = row->kernels->varints((int64_t *)out, runs[i].size, runs[i]);
        if (count == SIZE_MAX)
            return false;
        out += MIN(count, most) * dtype_size(key->form.dtype);
        end += (int64_t)MIN(count, most);
        rows->ends[i] = end;
    }
    return true;
}

static bool fill_lists(const struct column *column, const struct chunk *chunk, const struct destination *destination,
                       struct row_context *row)
{
    const struct column_key *key = &column->keys[0];
    struct bytes runs[CHUNK_MAX_ROWS];
    struct builder_rows rows = {.count = chunk->count, .item_size = dtype_size(column->output.dtype)};
    if (!scalars_find_runs(key, chunk, runs))
        return false;
    uint64_t total = total_size(runs, rows.count);
    uint64_t capacity = key->kind == EXAMPLE_FLOAT ? total / sizeof(float) : total;
    if (total > MAX_RUN_BYTES || !builder_open_rows(destination->builder, &rows, capacity, destination->room))
        return false;

    scratch_reset(row->scratch);
    bool has_ops = column->path_from < column->op_count;
    uint8_t *stored = has_ops ? scratch_take(row->scratch, capacity, dtype_size(key->form.dtype)) : rows.values;
    if (!stored || !decode_lists(column, runs, total, stored, &rows, row))
        return false;
    uint64_t count = (uint64_t)(rows.ends[rows.count - 1] - rows.start);
    row->target = rows.values;
    row->target_bytes = count * rows.item_size;
    row->is_cold = false;
    if (has_ops && !apply_flat(column, stored, count, row))
        return false;
    return builder_close_rows(destination->builder, &rows, destination->room);
}

bool path_fill_chunk(const struct column *column, const struct chunk *chunk, const struct destination *destination,
                     struct row_context *row)
{
    if (chunk->fillers)
        return false;
    switch (column->path) {
    case PATH_SCALARS:
        return fill_scalars(column, chunk, destination, row);
    case PATH_ARRAYS:
        return fill_arrays(column, chunk, destination, row);
    case PATH_LISTS:
        return fill_lists(column, chunk, destination, row);
    case PATH_STRINGS:
        return fill_strings(column, chunk, destination);
    default:
        return false;
    }
}

static int read_source(const struct column *column, const struct chunk *chunk, size_t i, struct value *value,
                       struct row_context *row)
{
    bool is_final = column->op_count == 0 || (column->op_count == 1 && op_is_view(&column->ops[0]));
    if (column->source == SOURCE_KEY)
        return stored_read(&column->keys[0], is_final, value, row);
    if (column->source == SOURCE_STACK)
        return stored_read_stack(column, is_final, value, row);

    /* The row's string has room for any one element. */
    *value = (struct value){.dtype = column->stored.dtype, .data = (const uint8_t *)&row->string};
    if (column->source == SOURCE_RECORD)
        row->string = row->payload;
    else
        write_built_in((uint8_t *)&row->string, column->source, chunk, i);
    return TFRD_OK;
}

/* Reads the source, and runs all the operations. */
static int make_value(const struct column *column, const struct chunk *chunk, size_t i, struct value *value,
                      struct row_context *row)
{
    bool is_piece = piece_is_partial(column, row);
    if (is_piece && piece_read(column, value, row))
        return column_apply(column, 0, value, row);
    int code = read_source(column, chunk, i, value, row);
    if (code)
        return code;
    if (!is_piece)
        return column_apply(column, 0, value, row);
    code = column_apply_range(column, 0, column->piece.first_op, value, row);
    if (code)
        return code;
    piece_narrow(column, value, row);
    return column_apply(column, column->piece.first_op, value, row);
}

/* Whether the axes that the output fixes are as it says. They are, unless the schema is wrong. */
static bool has_shape(const struct value *value, const struct column *column)
{
    const struct output *output = &column->output;
    if (value->axes != column->form.axes)
        return false;
    for (unsigned a = 0; a < output->axes; a++) {
        unsigned axis = output->levels + a;
        if (value->splits[axis] || (output->shape[a] >= 0 && value->shape[axis] != output->shape[a]))
            return false;
    }
    return true;
}

int path_fill_cell(const struct column *column, const struct chunk *chunk, size_t i,
                   const struct destination *destination, struct row_context *row)
{
    assert(i < chunk->count);
    aim(row, column, destination, i, 1);
    row->column = column;
    row->index = chunk->rows[i].index;
    row->payload = fill_row_payload(&chunk->rows[i]);
    row->found = chunk->found + i * chunk->stride;

    bool reads_record = column->key_count || column->source == SOURCE_RECORD;
    if (reads_record && chunk_is_filler(chunk, i)) {
        if (!row->target)
            return builder_add(destination->builder, column, NULL, destination->room, row);
        memset(row->target, 0, row->target_bytes);
        return TFRD_OK;
    }
    struct value value;
    int code = make_value(column, chunk, i, &value, row);
    if (code)
        return code;
    if (unlikely(value.is_absent))
        return row_fail(row, "the record has no value for the key\n  put default(v) after the key");
    if (unlikely(!has_shape(&value, column)))
        return row_fail(row, "the record's value has another shape than the others");
    if (!row->target)
        return builder_add(destination->builder, column, &value, destination->room, row);
    reach_target(row, value.data);
    return TFRD_OK;
}
