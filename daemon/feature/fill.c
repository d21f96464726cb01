/* Rows go by in chunks. A chunk's records are checked and their keys found while the next chunk's are fetched from
 * memory; then it is written a column at a time. */
#include "feature/fill.h"

#include <assert.h>
#include <stdlib.h>

#include "base/guard.h"
#include "base/random.h"
#include "feature/run/lookahead.h"
#include "feature/run/paths.h"
#include "record/frame.h"

#define FIRST_SCRATCH_LIMIT (256 * MiB) /* of address space; a run that needs more starts again */
#define MAX_PUT_OFF 64
#define SKIP_HINT "\n  on_error=\"skip\" turns such records into filler rows"

struct fill_workspace {
    struct scratch scratch;
    struct buffer found;
    struct fill_assembly *assembly; /* for tasks that are whole batches; or NULL */
    tfrd_error error;
};

/* One attempt at a task. */
struct run {
    const struct plan *plan; /* of the chunk in hand */
    const struct fill_task *task;
    struct fill_workspace *workspace;
    struct fill_result *result;
    tfrd_error *error;
    int code;
    uint64_t epoch_key;
    struct row_context row;
    struct cache_counters counted; /* apart from the task's, which all workers share */

    struct fill_assembly *assembly;
    struct section *section; /* NULL if every output is fixed */

    struct lookahead ahead;
    struct chunk chunk;
    size_t first;   /* the chunk's first row, in the task */
    size_t current; /* the row being read, in the chunk */

    /* Rows whose image another worker was decoding. They are filled last, and only then waited for. */
    size_t put_off[MAX_PUT_OFF], put_off_count;
};

struct fill_workspace *fill_workspace_new(void)
{
    return calloc(1, sizeof(struct fill_workspace));
}

uint64_t fill_workspace_size(const struct fill_workspace *workspace)
{
    uint64_t bytes = scratch_size(&workspace->scratch) + workspace->found.capacity;
    return workspace->assembly ? bytes + fill_assembly_size(workspace->assembly) : bytes;
}

void fill_workspace_trim(struct fill_workspace *workspace)
{
    scratch_deinit(&workspace->scratch);
    buffer_deinit(&workspace->found);
    fill_assembly_free(workspace->assembly);
    workspace->assembly = NULL;
}

void fill_workspace_free(struct fill_workspace *workspace)
{
    fill_workspace_trim(workspace);
    free(workspace);
}

/* Makes the current row a filler if that is allowed, and says whether it was. The reason is in the row's error. */
static bool skip_row(struct run *run, bool is_records_fault)
{
    struct fill_result *result = run->result;
    bool is_skipped = is_records_fault && run->plan->skip;
    if (!is_skipped || result->failed_row == SIZE_MAX) {
        *run->error = *run->row.error;
        result->failed_row = run->first + run->current;
    }
    if (!is_skipped) {
        run->code = run->error->code;
        if (is_records_fault)
            error_append(run->error, SKIP_HINT);
        return false;
    }
    result->skipped += chunk_is_valid(&run->chunk, run->current);
    run->chunk.fillers |= UINT64_C(1) << run->current;
    return true;
}

static bool fail_for_change(struct run *run)
{
    (void)row_fail(&run->row, "the shard was rewritten or cut after the loader opened\n"
                              "  leave shards as they are while they are read; `tfrd verify` lists any damage");
    return skip_row(run, false);
}

static bool skip_wrong_crc(struct run *run, const struct fill_row *row)
{
    const uint8_t *payload = row->frame + FRAME_HEADER;
    uint32_t stored_crc = load32(payload + row->length);
    /* After a cut, the rest of the file's last page reads as zeros, with no SIGBUS. */
    bool is_cut = stored_crc == 0 && row->crc != 0;
    if (is_cut || load64(row->frame) != row->length || crc_payload(payload, row->length) == stored_crc)
        return fail_for_change(run);
    (void)row_fail(&run->row, "the record's CRC has gone wrong since the shard was scanned\n"
                              "  `tfrd verify` lists all damage");
    return skip_row(run, true);
}

/* A shard can change between a record's check and the reading of its values. The CRC that is stored after the record
 * then changes too. */
static void check_for_change(struct run *run)
{
    const struct chunk *chunk = &run->chunk;
    for (size_t i = 0; i < chunk->count; i++) {
        struct bytes payload = fill_row_payload(&chunk->rows[i]);
        uint32_t crc = chunk->rows[i].crc;
        if (unlikely(load32(payload.data + payload.size) != crc) && !chunk_is_filler(chunk, i) &&
            crc_payload(payload.data, payload.size) != crc) {
            run->current = i;
            fail_for_change(run);
            return;
        }
    }
}

/* Finds the keys of the chunk's rows from `first` to before `end`. */
static bool locate(struct run *run, size_t first, size_t end)
{
    const struct plan *plan = run->plan;
    struct chunk *chunk = &run->chunk;
    for (size_t i = first; plan->locator.count && i < end; i++) {
        i += locator_find(&plan->locator, chunk->rows + i, end - i, plan->is_strict, chunk->found + i * chunk->stride);
        if (likely(i == end))
            break;
        run->current = i;
        (void)row_fail(&run->row, "the record is not an Example\n  @record gives its bytes");
        if (!skip_row(run, true))
            return false;
    }
    return true;
}

/* A few rows at a time, so that memory fetches later ones all the while. */
static bool check_and_locate(struct run *run)
{
    struct chunk *chunk = &run->chunk;
    for (size_t i = 0; i < chunk->count;) {
        size_t count = MIN(chunk->count - i, run->plan->checked_rows);
        size_t good = lookahead_check(&run->ahead, count);
        if (!locate(run, i, i + good))
            return false;
        i += good;
        if (unlikely(good < count)) {
            run->current = i++;
            if (!skip_wrong_crc(run, &chunk->rows[run->current]))
                return false;
        }
    }
    return true;
}

static void release_held(struct row_context *row)
{
    if (row->held)
        cache_entry_release(row->held);
    row->held = NULL;
}

static struct destination destination_of(const struct run *run, size_t c)
{
    const struct column *column = &run->plan->columns[c];
    const struct fill_task *task = run->task;
    if (output_is_variable(&column->output))
        return (struct destination){.builder = &run->section->builders[c], .room = &run->section->room};
    uint8_t *rows = task->slot + column->output.offset + (task->first + run->first) * column->row_bytes;
    return (struct destination){.rows = rows, .is_cold = task->is_cold};
}

/* Stops at the first row that fails, which is then the current one. */
static bool fill_columns(struct run *run)
{
    for (size_t c = 0; c < run->plan->column_count; c++) {
        const struct column *column = &run->plan->columns[c];
        struct destination destination = destination_of(run, c);
        if (path_fill_chunk(column, &run->chunk, &destination, &run->row))
            continue;
        for (run->current = 0; run->current < run->chunk.count; run->current++) {
            uint32_t repeat = run->chunk.rows[run->current].repeat;
            run->row.epoch_key = repeat ? random_derive(~run->epoch_key, repeat) : run->epoch_key;
            run->row.cut = run->task->cuts ? &run->task->cuts[run->first + run->current] : NULL;
            run->row.is_too_large = false;
            int code = path_fill_cell(column, &run->chunk, run->current, &destination, &run->row);
            release_held(&run->row);
            if (unlikely(run->row.mending) && !run->result->mending) {
                run->result->mending = run->row.mending;
                run->result->mended_row = run->first + run->current;
            }
            if (unlikely(code == TFRD_AGAIN)) {
                assert(run->row.may_put_off && run->chunk.count == 1);
                run->put_off[run->put_off_count++] = run->first;
                return true;
            }
            if (code) {
                error_prepend(run->row.error, "feature \"%s\": ", column->output.name);
                return false;
            }
        }
    }
    return true;
}

/* A row that is skipped has left part of itself behind, so the chunk is done again with it as a filler. */
static void fill_chunk(struct run *run)
{
    struct section *section = run->section;
    size_t marks = section && run->plan->skip ? run->plan->column_count : 0;
    struct builder_room room = section ? section->room : (struct builder_room){0};
    for (size_t c = 0; c < marks; c++)
        section->marks[c] = section->builders[c].size;
    if (!check_and_locate(run))
        return;
    while (!fill_columns(run)) {
        /* Want of memory is no property of the record, and must not decide what a batch holds. */
        bool is_records_fault = run->row.error->code == TFRD_ERROR_DATA || run->row.is_too_large;
        if (!skip_row(run, is_records_fault && !chunk_is_filler(&run->chunk, run->current)))
            return;
        for (size_t c = 0; c < marks; c++)
            builder_rewind(&section->builders[c], &section->marks[c]);
        if (section)
            section->room = room;
    }
    check_for_change(run);
}

/* Takes up the next rows that have one plan and one cache. */
static bool start_chunk(struct run *run)
{
    const struct fill_task *task = run->task;
    struct chunk *chunk = &run->chunk;
    chunk->rows = task->rows + run->first;
    const struct fill_source *source = task->sources ? &task->sources[chunk->rows[0].part] : NULL;
    if (source) {
        assert(source->plan->column_count == run->plan->column_count);
        assert(source->plan->fixed_bytes == run->plan->fixed_bytes);
        run->plan = source->plan;
        run->row.cache = source->cache;
    }
    chunk->count = MIN(task->count - run->first, run->plan->chunk_rows);
    for (size_t i = 1; source && i < chunk->count; i++) {
        const struct fill_source *next = &task->sources[chunk->rows[i].part];
        if (next->plan != source->plan || next->cache != source->cache)
            chunk->count = i;
    }
    chunk->valid_rows = task->valid_rows - MIN(task->valid_rows, task->first + run->first);
    chunk->ahead = &run->ahead;
    chunk->fillers = 0;
    chunk->stride = run->plan->locator.count + 1;
    run->row.locator = &run->plan->locator;
    if (run->section)
        assembly_update_room(run->assembly, run->section, task->slot_bytes - run->plan->fixed_bytes);
    if (!buffer_reserve(&run->workspace->found, chunk->count * chunk->stride * sizeof(struct found)))
        return false;
    chunk->found = (struct found *)run->workspace->found.data;
    return true;
}

/* Says whether to go on. */
static bool fill_next_chunk(struct run *run, bool is_last_chance)
{
    if (atomic_load_explicit(run->task->cancel, memory_order_relaxed))
        return false;
    if (!start_chunk(run)) {
        run->code = error_memory(run->error);
        return false;
    }
    /* Variable outputs are built in the order of their rows. */
    run->row.may_put_off =
        !is_last_chance && !run->section && run->chunk.count == 1 && run->put_off_count < MAX_PUT_OFF;
    fill_chunk(run);
    return run->code == TFRD_OK;
}

static void fill_rows(void *context)
{
    struct run *run = context;
    const struct fill_task *task = run->task;
    lookahead_init(&run->ahead, task->rows, task->count, run->plan->chunk_rows);
    for (; run->first < task->count; run->first += run->chunk.count) {
        if (!fill_next_chunk(run, false))
            return;
    }
    for (size_t i = 0; i < run->put_off_count; i++) {
        run->first = run->put_off[i];
        lookahead_init(&run->ahead, task->rows + run->first, 1, 1);
        if (!fill_next_chunk(run, true))
            return;
    }
}

/* The first row still in hand whose frame, with `slack` after it, holds the address; or SIZE_MAX. */
static size_t row_holding(const struct run *run, const uint8_t *address, size_t slack)
{
    for (size_t i = run->first; i < run->task->count; i++) {
        const struct fill_row *row = &run->task->rows[i];
        if ((uintptr_t)address - (uintptr_t)row->frame < (uintptr_t)row->length + FRAME_OVERHEAD + slack)
            return i;
    }
    return SIZE_MAX;
}

/* Whole columns are read at once, and later rows on the way, so only the address tells which row faulted. */
static size_t row_at(const struct run *run, const uint8_t *address)
{
    size_t row = row_holding(run, address, 0);
    if (row == SIZE_MAX)
        row = row_holding(run, address, FRAME_SLACK);
    return row == SIZE_MAX ? run->first : row;
}

static bool take_section(struct run *run)
{
    struct fill_workspace *workspace = run->workspace;
    run->assembly = run->task->assembly;
    if (!run->assembly) {
        if (!workspace->assembly)
            workspace->assembly = fill_assembly_new();
        if (!workspace->assembly)
            return false;
        run->assembly = workspace->assembly;
        fill_assembly_reset(run->assembly, run->task->count);
    }
    run->section = assembly_take(run->assembly, run->plan->column_count, run->task->first);
    return run->section;
}

static void finish_section(struct run *run, const struct plan *plan)
{
    const struct fill_task *task = run->task;
    if (run->first < task->count) {
        assembly_give_up(run->assembly, run->section);
        return;
    }
    assembly_update_room(run->assembly, run->section, task->slot_bytes - plan->fixed_bytes);
    if (assembly_hand_in(run->assembly, task->count))
        run->result->bytes =
            assembly_lay_out(run->assembly, plan, task->slot, task->slot_bytes, task->is_cold, task->extents);
}

/* Runs the task with the scratch as it has been prepared. */
static int attempt(const struct plan *plan, struct fill_workspace *workspace, const struct fill_task *task,
                   struct fill_result *result, tfrd_error *error)
{
    struct run run = {.plan = plan, .task = task, .workspace = workspace, .result = result, .error = error};
    run.epoch_key = random_derive(random_derive(0, task->seed), task->epoch);
    run.row = (struct row_context){.kernels = kernels_best(),
                                   .limits = &plan->limits,
                                   .scratch = &workspace->scratch,
                                   .error = &workspace->error,
                                   .cache = task->cache,
                                   .counters = &run.counted};
    if (plan->extent_count && !take_section(&run))
        return error_memory(error);

    const uint8_t *fault = guard_call(fill_rows, &run);
    if (fault) {
        release_held(&run.row);
        result->failed_row = row_at(&run, fault);
        run.code = error_set(error, TFRD_ERROR_DATA,
                             "the shard was cut after the loader opened, or its disk has failed\n"
                             "  leave shards as they are while they are read");
    }
    if (run.counted.hits || run.counted.decodes) {
        task->counters->hits += run.counted.hits;
        task->counters->decodes += run.counted.decodes;
    }
    if (run.section)
        finish_section(&run, plan);
    if (task->is_cold)
        run.row.kernels->finish_cold();
    return run.code;
}

int fill_run(const struct plan *plan, struct fill_workspace *workspace, const struct fill_task *task,
             struct fill_result *result, tfrd_error *error)
{
    assert(task->slot_bytes >= plan->fixed_bytes);
    struct scratch *scratch = &workspace->scratch;
    const struct fill_result nothing = {.bytes = plan->fixed_bytes, .failed_row = SIZE_MAX};
    uint64_t allowed = task->working_bytes ? MIN(task->working_bytes, plan->working_memory) : plan->working_memory;
    uint64_t limit = MIN(allowed, MAX(scratch->mapped, FIRST_SCRATCH_LIMIT));
    for (;;) {
        *result = nothing;
        if (!scratch_prepare(scratch, limit, plan->working_memory))
            return error_memory(error);
        int code = attempt(plan, workspace, task, result, error);
        uint64_t wanted = code == TFRD_ERROR_LIMIT ? scratch->wanted : 0;
        scratch_reset(scratch);
        result->working_bytes = scratch->peak;
        if (wanted == 0 || wanted > plan->working_memory)
            return code;
        if (wanted > allowed) {
            *result = nothing;
            result->working_bytes = wanted;
            return TFRD_OK;
        }
        limit = MIN(allowed, 2 * wanted);
    }
}
