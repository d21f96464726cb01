#include "dataset/chosen_source.h"

#include <stdlib.h>

#include "dataset/open.h"
#include "record/frame.h"
#include "shard/block.h"

struct waiting {
    struct chosen_source *source;
    const struct chosen_request *request;
    struct open_task *task; /* NULL once it is over */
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
    const struct source_request *source = request->source;
    copy->folder = strdup(source->folder);
    copy->entries = calloc(source->entry_count + 1, sizeof *copy->entries);
    copy->choice.split = flags->split ? strdup(flags->split) : NULL;
    bool ok = copy->folder && copy->entries && (copy->choice.split || !flags->split);
    copy->index_place = source->index_place ? strdup(source->index_place) : NULL;
    ok = ok && (copy->index_place || !source->index_place);
    if (ok && source->settings.size)
        ok = buffer_append(&copy->storage_settings, source->settings.data, source->settings.size);
    for (; ok && copy->entry_count < source->entry_count; copy->entry_count++) {
        copy->entries[copy->entry_count] = strdup(source->entries[copy->entry_count]);
        ok = copy->entries[copy->entry_count] != NULL;
    }
    copy->choice.where_count = flags->where_count;
    for (size_t i = 0; ok && i < flags->where_count; i++) {
        copy->choice.where[i] = strdup(flags->where[i]);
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

int chosen_source_open(struct chosen_source *source, struct catalogue *catalogue, const struct chosen_request *request,
                       tfrd_error *error)
{
    *source = (struct chosen_source){0};
    struct waiting waiting = {source, request, .error = error};
    struct open_request copy = {
        .batch_size = 1, .skip = request->skip, .defers_plan = true, .working_memory = uv_get_total_memory() / 4};
    if (copy_request(&copy, request))
        waiting.task = open_start(catalogue, &copy, on_opened, &waiting);
    open_request_deinit(&copy);
    if (!waiting.task)
        return error_memory(error);
    while (waiting.task) {
        uint64_t done, total;
        open_progress(waiting.task, &done, &total);
        request->on_progress(request->context, done, total);
        uv_run(catalogue->workers->loop, UV_RUN_ONCE);
    }
    return waiting.code;
}

void chosen_source_close(struct chosen_source *source)
{
    rows_unref(source->rows);
    dataset_unref(source->dataset);
    *source = (struct chosen_source){0};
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

/* The place in the table of the first chosen block that is not before `block`. */
static size_t find_block(const struct rows *rows, uint32_t block)
{
    size_t low = 0, high = rows->block_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (rows->blocks[middle].block < block)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int chosen_source_read(const struct chosen_source *source, size_t shard, chosen_visit *visit, void *context,
                       tfrd_error *error)
{
    struct reading reading = {source, visit, context};
    const uint32_t *first_block = source->dataset->first_block + shard;
    size_t end = find_block(source->rows, first_block[1]);
    int code = TFRD_OK;
    for (size_t i = find_block(source->rows, first_block[0]); !code && i < end; i++)
        code = read_block(&reading, &source->rows->blocks[i], error);
    buffer_deinit(&reading.bytes);
    buffer_deinit(&reading.records);
    return code;
}
