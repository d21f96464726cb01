#include "dataset/chosen_source.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cpu.h"
#include "record/frame.h"
#include "shard/block.h"
#include "storage/settings.h"

#define PROGRESS_MS 100

struct waiting {
    struct chosen_source *source;
    const struct chosen_request *request;
    struct open_task *task; /* NULL once it is over */
    uv_timer_t timer;
    int code;
    tfrd_error *error;
};

int choice_flags_add_where(struct choice_flags *flags, const char *condition, tfrd_error *error)
{
    if (flags->where_count == CHOICE_MAX_CONDITIONS)
        return error_set(error, TFRD_ERROR_USAGE, "--where may be given %d times at most", CHOICE_MAX_CONDITIONS);
    flags->where[flags->where_count++] = condition;
    return TFRD_OK;
}

static bool copy_request(struct open_request *copy, const struct chosen_request *request)
{
    const struct choice_flags *flags = request->flags;
    char here[PATH_MAX];
    copy->folder = strdup(getcwd(here, sizeof here) ? here : "/");
    copy->entries = calloc(request->entry_count + 1, sizeof *copy->entries);
    copy->choice.split = flags->split ? strdup(flags->split) : NULL;
    bool ok = copy->folder && copy->entries && (copy->choice.split || !flags->split);
    ok = ok && settings_add_own_environment(&copy->storage_settings) &&
         settings_add(&copy->storage_settings, SETTING_FOLDER, copy->folder);
    for (; ok && copy->entry_count < request->entry_count; copy->entry_count++) {
        copy->entries[copy->entry_count] = strdup(request->entries[copy->entry_count]);
        ok = copy->entries[copy->entry_count] != NULL;
    }
    for (size_t i = 0; ok && i < flags->where_count; i++) {
        copy->choice.where[copy->choice.where_count++] = strdup(flags->where[i]);
        ok = copy->choice.where[i] != NULL;
    }
    return ok;
}

static void on_opened(void *context, struct opened *opened, const tfrd_error *error)
{
    struct waiting *waiting = context;
    waiting->task = NULL;
    if (!opened) {
        *waiting->error = *error;
        waiting->code = error->code;
        return;
    }
    waiting->source->dataset = opened->dataset;
    waiting->source->rows = rows_ref(opened->rows);
    waiting->source->is_subset = opened->is_subset;
    for (char *lines = (char *)opened->warnings.data; lines;) {
        const char *line = strsep(&lines, "\n");
        if (line[0])
            waiting->request->on_warning(waiting->request->context, line);
    }
}

static void on_timer(uv_timer_t *timer)
{
    struct waiting *waiting = container_of(timer, struct waiting, timer);
    uint64_t done, total;
    if (waiting->task && waiting->request->on_progress) {
        open_progress(waiting->task, &done, &total);
        waiting->request->on_progress(waiting->request->context, done, total);
    }
}

static int start_workers(struct chosen_source *source, const struct chosen_request *request, tfrd_error *error)
{
    int failure = -uv_loop_init(&source->loop);
    if (!failure)
        failure = workers_init(&source->workers, &source->loop, cpu_count());
    if (failure)
        return error_system(error, failure, "cannot start the workers");
    source->has_workers = true;
    memory_init(&source->memory, &source->workers, uv_get_total_memory() / 2);
    catalogue_init(&source->catalogue, &source->memory, request->limits, request->cache_folder);
    datasets_offer_idle(&source->catalogue);
    return TFRD_OK;
}

int chosen_source_open(struct chosen_source *source, const struct chosen_request *request, tfrd_error *error)
{
    *source = (struct chosen_source){0};
    int code = start_workers(source, request, error);
    if (code)
        return code;
    struct waiting waiting = {source, request, .error = error};
    struct open_request copy = {
        .batch_size = 1, .skip = request->skip, .defers_plan = true, .working_memory = source->memory.budget.limit / 2};
    if (copy_request(&copy, request))
        waiting.task = open_start(&source->catalogue, &copy, on_opened, &waiting);
    open_request_deinit(&copy);
    if (!waiting.task)
        return error_memory(error);
    uv_timer_init(&source->loop, &waiting.timer);
    uv_timer_start(&waiting.timer, on_timer, PROGRESS_MS, PROGRESS_MS);
    while (waiting.task)
        uv_run(&source->loop, UV_RUN_ONCE);
    uv_close((uv_handle_t *)&waiting.timer, NULL);
    uv_run(&source->loop, UV_RUN_NOWAIT);
    return waiting.code;
}

static bool wind_down(struct chosen_source *source)
{
    workers_run_deferred(&source->workers);
    memory_wind_down(&source->memory);
    size_t pending = 0;
    for (enum work_kind kind = 0; kind < WORK_KINDS; kind++)
        pending += workers_pending(&source->workers, kind);
    return pending == 0;
}

void chosen_source_close(struct chosen_source *source)
{
    if (!source->has_workers)
        return;
    rows_unref(source->rows);
    dataset_unref(source->dataset);
    while (!wind_down(source))
        uv_run(&source->loop, UV_RUN_ONCE);
    workers_deinit(&source->workers);
    catalogue_deinit(&source->catalogue);
    memory_deinit(&source->memory);
    uv_run(&source->loop, UV_RUN_DEFAULT);
    uv_loop_close(&source->loop);
}

struct reading {
    const struct chosen_source *source;
    chosen_visit *visit;
    void *context;
    struct buffer bytes, records;
};

static int read_block(struct reading *reading, const struct chosen_block *chosen, tfrd_error *error)
{
    const struct dataset *dataset = reading->source->dataset;
    uint32_t number = dataset->shard_of_block[chosen->block];
    const struct shard *shard = dataset->shards[number];
    struct block_request request = {shard_index_request(shard), shard->index,
                                    chosen->block - dataset->first_block[number]};
    const struct index_block *facts = &shard->index->blocks[request.block];
    if (!buffer_reserve(&reading->bytes, facts->bytes + FRAME_SLACK) ||
        !buffer_reserve(&reading->records, (facts->records + 1) * sizeof *request.records))
        return error_memory(error);
    request.copy = reading->bytes.data;
    request.records = (struct block_record *)reading->records.data;
    int code = block_load(&request, error);
    for (uint32_t row = 0; !code && row < chosen->count; row++) {
        uint32_t at = rows_record(reading->source->rows, chosen, row).record;
        const struct block_record *record = &request.records[at];
        struct bytes payload = {request.copy + record->offset + FRAME_HEADER,
                                record[1].offset - record->offset - FRAME_OVERHEAD};
        if (crc_payload(payload.data, payload.size) != record->crc)
            return error_data(error, shard->file.path, (int64_t)(facts->first_number + at),
                              (int64_t)(facts->offset + record->offset),
                              "the record's CRC has gone wrong since the shard was scanned\n"
                              "  `tfrd verify` lists all damage");
        code = reading->visit(reading->context, payload, error);
    }
    return code;
}

int chosen_source_read(const struct chosen_source *source, chosen_visit *visit, void *context, tfrd_error *error)
{
    struct reading reading = {source, visit, context};
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < source->rows->block_count; i++)
        code = read_block(&reading, &source->rows->blocks[i], error);
    buffer_deinit(&reading.bytes);
    buffer_deinit(&reading.records);
    return code == TFRD_END ? TFRD_OK : code;
}
