#include "feature/pack/fill.h"

#include <assert.h>

#include "feature/convert.h"

#define NUMBERS_AT_ONCE 1024

struct pack_pieces {
    const struct fill_row *records;
    const struct fill_cut *cuts; /* or NULL */
    const uint32_t *ends;
};

struct joiner {
    const struct plan *plan; /* of the part whose pieces are in hand */
    const struct fill_task *task;
    const struct pack_pieces *pieces;
    struct fill_workspace *workspace;
    struct pack_workspace *own;
    struct fill_result *result;
    tfrd_error *error;
    struct fill_assembly *assembly;
    struct section *section; /* NULL if every output is fixed */
    bool is_out_of_memory;

    /* The pieces in hand, filled */
    const uint8_t *slot;
    const struct extent *extents;

    /* The row in hand, in the task */
    size_t row;
    uint32_t segment;                /* its good pieces so far */
    uint32_t used[PACK_MAX_OUTPUTS]; /* of each packed output */
};

void pack_workspace_deinit(struct pack_workspace *workspace)
{
    buffer_deinit(&workspace->records);
    buffer_deinit(&workspace->cuts);
    buffer_deinit(&workspace->ends);
    buffer_deinit(&workspace->slot);
    buffer_deinit(&workspace->extents);
    fill_assembly_free(workspace->assembly);
    workspace->assembly = NULL;
}

static uint8_t *target_of(const struct joiner *joiner, const struct column *column)
{
    return joiner->task->slot + column->output.offset + (joiner->task->first + joiner->row) * column->row_bytes;
}

static const struct extent *extents_of(const struct joiner *joiner, size_t source)
{
    const struct extent *extents = joiner->extents;
    for (const struct column *column = joiner->plan->pieces->columns; source > 0; column++, source--)
        extents += output_is_variable(&column->output) ? column->output.levels + 1 : 0;
    return extents;
}

static const int64_t *offsets_at(const struct joiner *joiner, const struct extent *extent)
{
    return (const int64_t *)(joiner->slot + extent->offset);
}

/* Writes start, start + step, and so on. */
static void write_numbers(uint8_t *out, tfrd_dtype dtype, int32_t start, int32_t step, size_t count)
{
    int32_t tile[NUMBERS_AT_ONCE];
    for (size_t done = 0; done < count; done += NUMBERS_AT_ONCE) {
        int32_t part = (int32_t)MIN(count - done, NUMBERS_AT_ONCE);
        int32_t *numbers = dtype == TFRD_INT32 ? (int32_t *)out + done : tile;
        for (int32_t i = 0; i < part; i++, start += step)
            numbers[i] = start;
        if (numbers == tile)
            convert(out + done * dtype_size(dtype), dtype, tile, TFRD_INT32, (size_t)part);
    }
}

/* Once the room is spent, a builder only counts. */
static void store(struct joiner *joiner, struct buffer *buffer, const void *data, uint64_t size)
{
    struct builder_room *room = &joiner->section->room;
    room->is_spent |= size > room->bytes;
    if (room->is_spent || size == 0)
        return;
    room->bytes -= size;
    joiner->is_out_of_memory |= !buffer_append(buffer, data, size);
}

static void add_end(struct joiner *joiner, struct builder *builder, unsigned level, uint64_t end)
{
    builder->size.items[level]++;
    store(joiner, &builder->ends[level], &end, sizeof end);
}

/* Adds a piece's value, with all its levels, below the level of the rows. */
static void add_item(struct joiner *joiner, struct builder *builder, size_t source, size_t piece)
{
    const struct output *inner = &joiner->plan->pieces->columns[source].output;
    const struct extent *extent = extents_of(joiner, source);
    uint64_t first = piece, end = piece + 1;
    for (unsigned level = 0; level < inner->levels; level++, extent++) {
        const int64_t *offsets = offsets_at(joiner, extent);
        uint64_t before = builder->size.items[level + 2];
        for (uint64_t i = first; i < end; i++)
            add_end(joiner, builder, level + 1, before + (uint64_t)(offsets[i + 1] - offsets[first]));
        first = (uint64_t)offsets[first];
        end = (uint64_t)offsets[end];
    }
    uint64_t item_bytes = output_item_bytes(inner), bytes = (end - first) * item_bytes;
    const uint8_t *values = joiner->slot + (inner->levels ? extent->offset : inner->offset);
    builder->size.items[inner->levels + 1] += end - first;
    builder->size.value_bytes += bytes;
    store(joiner, &builder->values, values + first * item_bytes, bytes);
}

/* Fails if the piece does not fit what is left of its row. */
static bool add_packed(struct joiner *joiner, const struct column *column, const struct pack_output *how, size_t piece,
                       uint32_t *used)
{
    const struct column *inner = &joiner->plan->pieces->columns[how->source];
    const struct extent *extents = extents_of(joiner, how->source);
    const int64_t *offsets = offsets_at(joiner, extents) + piece;
    uint64_t start = joiner->used[how->counter], count = (uint64_t)(offsets[1] - offsets[0]);
    if (count > inner->pack_length - start)
        return false;
    used[how->counter] = (uint32_t)(start + count);
    uint64_t item_bytes = output_item_bytes(&column->output) / inner->pack_length;
    uint8_t *out = target_of(joiner, column) + start * item_bytes;
    if (how->role == PACK_VALUES)
        memcpy(out, joiner->slot + extents[1].offset + (uint64_t)offsets[0] * item_bytes, count * item_bytes);
    else if (how->role == PACK_SEGMENTS)
        write_numbers(out, column->output.dtype, (int32_t)joiner->segment + 1, 0, count);
    else
        write_numbers(out, column->output.dtype, 0, 1, count);
    return true;
}

/* Of an output with an item for each piece. A plan that has one has extents, and so a section was taken. */
static struct builder *builder_of(const struct joiner *joiner, size_t column)
{
    assert(joiner->section);
    return &joiner->section->builders[column];
}

/* What a row has only one of comes from its first good piece, or else from its last. */
static bool add_piece(struct joiner *joiner, size_t piece)
{
    const struct plan *plan = joiner->plan;
    bool is_good = joiner->slot[pack_valid_column(plan)->output.offset + piece];
    uint32_t used[PACK_MAX_OUTPUTS];
    memcpy(used, joiner->used, sizeof used);
    for (size_t c = 0; c < plan->column_count; c++) {
        const struct column *column = &plan->columns[c];
        const struct pack_output *how = &plan->pack_outputs[c];
        if (how->role == PACK_EACH_ROW) {
            uint64_t offset = plan->pieces->columns[how->source].output.offset + piece * column->row_bytes;
            if (joiner->segment == 0)
                memcpy(target_of(joiner, column), joiner->slot + offset, column->row_bytes);
        } else if (is_good && how->role == PACK_EACH_PIECE) {
            add_item(joiner, builder_of(joiner, c), how->source, piece);
        } else if (is_good && !add_packed(joiner, column, how, piece, used)) {
            return false;
        }
    }
    memcpy(joiner->used, used, sizeof used);
    joiner->segment += is_good;
    return true;
}

static void pad(struct joiner *joiner, const struct column *column, const struct pack_output *how)
{
    const struct column *inner = &joiner->plan->pieces->columns[how->source];
    tfrd_dtype dtype = column->output.dtype;
    uint64_t start = joiner->used[how->counter] * (column->row_bytes / inner->pack_length);
    uint8_t *out = target_of(joiner, column) + start;
    if (how->role == PACK_VALUES)
        elements_fill(out, &inner->pack_padding, dtype, (column->row_bytes - start) / dtype_size(dtype));
    else
        memset(out, 0, column->row_bytes - start);
}

static void end_row(struct joiner *joiner)
{
    const struct plan *plan = joiner->plan;
    for (size_t c = 0; c < plan->column_count; c++) {
        const struct pack_output *how = &plan->pack_outputs[c];
        if (how->role == PACK_EACH_PIECE)
            add_end(joiner, builder_of(joiner, c), 0, builder_of(joiner, c)->size.items[1]);
        else if (how->role != PACK_EACH_ROW)
            pad(joiner, &plan->columns[c], how);
    }
    joiner->row++;
    joiner->segment = 0;
    memset(joiner->used, 0, sizeof joiner->used);
}

/* Runs a task for pieces in the workspace's slot, which grows as they need. */
static int fill_own_slot(struct joiner *joiner, struct fill_task *task, struct fill_result *result, tfrd_error *error)
{
    const struct plan *plan = joiner->plan->pieces;
    struct pack_workspace *own = joiner->own;
    uint64_t bytes = MAX(plan->slot_bytes, own->slot.capacity - MIN(own->slot.capacity, OUTPUT_ALIGNMENT));
    for (;;) {
        if (!buffer_reserve(&own->slot, bytes + OUTPUT_ALIGNMENT) ||
            !buffer_reserve(&own->extents, plan->extent_count * sizeof(struct extent)))
            return error_memory(error);
        task->slot = own->slot.data + -(uintptr_t)own->slot.data % OUTPUT_ALIGNMENT;
        task->slot_bytes = bytes;
        task->extents = (struct extent *)own->extents.data;
        joiner->slot = task->slot;
        joiner->extents = task->extents;
        int code = fill_run(plan, joiner->workspace, task, result, error);
        if (code || result->bytes <= bytes)
            return code;
        if (result->bytes > plan->working_memory)
            return error_set(error, TFRD_ERROR_LIMIT,
                             "the outputs of a few pieces do not fit the daemon's memory\n"
                             "  make those that do not pack smaller, or raise memory in its configuration");
        bytes = result->bytes + result->bytes / 4;
    }
}

/* Takes up the next pieces of one part, and returns where they end. */
static size_t start_group(struct joiner *joiner, size_t first, struct fill_task *task)
{
    const struct fill_task *whole = joiner->task;
    const struct pack_pieces *pieces = joiner->pieces;
    const struct fill_row *records = pieces->records;
    size_t most = MIN(first + PACK_PIECES_AT_ONCE, pieces->ends[whole->count - 1]), end = first + 1;
    for (uint64_t bytes = 0; end < most && records[end].part == records[first].part; end++) {
        bytes += pieces->cuts ? pieces->cuts[end - 1].count * sizeof(int64_t) : records[end - 1].length;
        if (bytes >= PACK_BYTES_AT_ONCE)
            break;
    }
    size_t valid_rows = MIN(whole->valid_rows - MIN(whole->valid_rows, whole->first), whole->count);
    size_t valid_pieces = valid_rows ? pieces->ends[valid_rows - 1] : 0;
    *task = (struct fill_task){.rows = records + first,
                               .count = end - first,
                               .valid_rows = valid_pieces - MIN(valid_pieces, first),
                               .seed = whole->seed,
                               .epoch = whole->epoch,
                               .cache = whole->cache,
                               .counters = whole->counters,
                               .cancel = whole->cancel,
                               .working_bytes = whole->working_bytes,
                               .cuts = pieces->cuts ? pieces->cuts + first : NULL};
    if (whole->sources) {
        joiner->plan = whole->sources[records[first].part].plan;
        task->cache = whole->sources[records[first].part].cache;
    }
    return end;
}

static bool must_stop(const struct joiner *joiner)
{
    const struct fill_task *task = joiner->task;
    bool lacks_memory = task->working_bytes && joiner->result->working_bytes > task->working_bytes;
    return lacks_memory || atomic_load_explicit(task->cancel, memory_order_relaxed);
}

static int fill_group(struct joiner *joiner, size_t first, struct fill_task *task)
{
    struct fill_result *result = joiner->result, group = {.failed_row = SIZE_MAX};
    tfrd_error later; /* only the first reason for skipping is kept */
    bool has_reason = result->failed_row != SIZE_MAX;
    int code = fill_own_slot(joiner, task, &group, has_reason ? &later : joiner->error);
    if (code && has_reason)
        *joiner->error = later;
    if (code || !has_reason)
        result->failed_row = group.failed_row == SIZE_MAX ? SIZE_MAX : first + group.failed_row;
    result->skipped += group.skipped;
    result->working_bytes = MAX(result->working_bytes, group.working_bytes);
    return code;
}

static int join_rows(struct joiner *joiner)
{
    const struct fill_task *whole = joiner->task;
    for (size_t first = 0, end; joiner->row < whole->count; first = end) {
        struct fill_task task;
        end = start_group(joiner, first, &task);
        int code = fill_group(joiner, first, &task);
        if (code || must_stop(joiner))
            return code;
        if (joiner->section)
            assembly_update_room(joiner->assembly, joiner->section, whole->slot_bytes - joiner->plan->fixed_bytes);
        for (size_t piece = first; piece < end; piece++) {
            if (!add_piece(joiner, piece - first)) {
                joiner->result->failed_row = piece;
                return error_set(joiner->error, TFRD_ERROR_DATA,
                                 "the record is longer than when its row was planned\n"
                                 "  a packed length may not depend on a random step");
            }
            if (piece + 1 == joiner->pieces->ends[joiner->row])
                end_row(joiner);
        }
        if (joiner->is_out_of_memory)
            return error_memory(joiner->error);
    }
    return TFRD_OK;
}

static bool take_section(struct joiner *joiner)
{
    struct pack_workspace *own = joiner->own;
    joiner->assembly = joiner->task->assembly;
    if (!joiner->assembly) {
        if (!own->assembly)
            own->assembly = fill_assembly_new();
        if (!own->assembly)
            return false;
        joiner->assembly = own->assembly;
        fill_assembly_reset(joiner->assembly, joiner->task->count);
    }
    joiner->section = assembly_take(joiner->assembly, joiner->plan->column_count, joiner->task->first);
    return joiner->section;
}

int pack_fill(const struct plan *plan, struct fill_workspace *workspace, struct pack_workspace *own,
              const struct fill_task *task, struct fill_result *result, tfrd_error *error)
{
    assert(plan->pieces && task->count > 0 && task->slot_bytes >= plan->fixed_bytes);
    struct pack_pieces pieces = {(const struct fill_row *)own->records.data,
                                 own->cuts.size ? (const struct fill_cut *)own->cuts.data : NULL,
                                 (const uint32_t *)own->ends.data};
    struct joiner joiner = {plan, task, &pieces, workspace, own, result, error};
    *result = (struct fill_result){.bytes = plan->fixed_bytes, .failed_row = SIZE_MAX};
    if (plan->extent_count && !take_section(&joiner))
        return error_memory(error);
    int code = join_rows(&joiner);
    if (!code && joiner.row < task->count)
        *result = (struct fill_result){
            .bytes = plan->fixed_bytes, .failed_row = SIZE_MAX, .working_bytes = result->working_bytes};
    if (!joiner.section)
        return code;
    if (code || joiner.row < task->count) {
        assembly_give_up(joiner.assembly, joiner.section);
        return code;
    }
    assembly_update_room(joiner.assembly, joiner.section, task->slot_bytes - plan->fixed_bytes);
    if (assembly_hand_in(joiner.assembly, task->count))
        result->bytes =
            assembly_lay_out(joiner.assembly, plan, task->slot, task->slot_bytes, task->is_cold, task->extents);
    return TFRD_OK;
}
