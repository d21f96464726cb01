#include "dataset/open.h"

#include <inttypes.h>
#include <stdlib.h>

#include "dataset/pins.h"

#define MAX_SCANS 64 /* at a time, for one open */

struct pending_scan {
    struct shard_waiter waiter;
    struct open_task *task;
    size_t place; /* of the shard that it waits for */
    bool is_busy;
};

struct open_task {
    struct job job;
    struct catalogue *catalogue;
    struct open_request request;
    struct limits limits;
    open_callback *callback; /* NULL once cancelled */
    void *context;
    bool is_in_job;
    int code;
    tfrd_error error;

    struct source source;
    struct shard **shards;
    size_t shard_count, next_shard;
    size_t failed_shard; /* the first that is known to fail the open, or SIZE_MAX */
    uint64_t done_bytes, total_bytes;
    struct pending_scan scans[MAX_SCANS];

    bool is_assembled;
    struct opened opened;
};

static void free_strings(char **strings)
{
    for (char **at = strings; at && *at; at++)
        free(*at);
    free(strings);
}

void open_request_deinit(struct open_request *request)
{
    free_strings(request->entries);
    free_strings(request->roots);
    free(request->folder);
    for (size_t i = 0; i < request->feature_count; i++) {
        free((char *)request->features[i].name);
        free((char *)request->features[i].expression);
    }
    free(request->features);
    buffer_deinit(&request->pins);
    *request = (struct open_request){0};
}

static struct bytes pins_of(const struct open_task *task)
{
    return (struct bytes){task->request.pins.data, task->request.pins.size};
}

static void finish(struct open_task *task)
{
    for (size_t i = 0; i < MAX_SCANS; i++) {
        if (task->scans[i].is_busy)
            shard_stop_waiting(&task->scans[i].waiter);
    }
    if (task->callback)
        task->callback(task->context, task->code ? NULL : &task->opened, &task->error);
    if (!task->callback || task->code) {
        dataset_unref(task->opened.dataset);
        plan_free(task->opened.plan);
    }
    for (size_t i = 0; i < task->shard_count; i++)
        shard_unref(task->shards[i]);
    free(task->shards);
    buffer_deinit(&task->opened.pins);
    buffer_deinit(&task->opened.warnings);
    source_deinit(&task->source);
    open_request_deinit(&task->request);
    free(task);
}

static void submit(struct open_task *task, void (*run)(struct job *, void **), void (*done)(struct job *))
{
    task->job = (struct job){.run = run, .done = done};
    task->is_in_job = true;
    workers_submit(task->catalogue->workers, WORK_SCAN, &task->job);
}

static int refuse_emptiness(const struct open_task *task, tfrd_error *error)
{
    const struct dataset *dataset = task->opened.dataset;
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct damage *damage = &dataset->shards[i]->index->totals.first_damage;
        if (dataset->shards[i]->index->totals.skipped)
            return error_data(error, dataset->shards[i]->file.path, (int64_t)damage->number, (int64_t)damage->offset,
                              "%s\n  every record of the source is damaged, so there is nothing to read",
                              damage->reason);
    }
    return error_data(error, dataset->shards[0]->file.path, -1, -1,
                      "the source holds no records: %s empty\n"
                      "  was its writer closed?",
                      dataset->shard_count > 1 ? "all its shards are" : "this shard is");
}

static int refuse_unparsed(const struct dataset *dataset, tfrd_error *error)
{
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct index_totals *totals = &dataset->shards[i]->index->totals;
        if (totals->unparsed_number >= 0)
            return error_data(error, dataset->shards[i]->file.path, totals->unparsed_number, totals->unparsed_offset,
                              "the record is not an Example, like %" PRIu64 " of the %" PRIu64 "\n"
                              "  @record gives any record's bytes; on_error=\"skip\" turns these into filler rows",
                              dataset->schema.unparsed, dataset->records);
    }
    return TFRD_OK;
}

static void gather_warnings(struct open_task *task)
{
    const struct dataset *dataset = task->opened.dataset;
    struct buffer *warnings = &task->opened.warnings;
    if (task->source.warning)
        buffer_printf(warnings, "%s\n", task->source.warning);
    if (task->opened.plan->warnings.size)
        buffer_printf(warnings, "%s", (const char *)task->opened.plan->warnings.data);
    for (size_t i = 0; dataset->skipped && i < dataset->shard_count; i++) {
        const struct index_totals *totals = &dataset->shards[i]->index->totals;
        if (!totals->skipped)
            continue;
        const struct damage *damage = &totals->first_damage;
        buffer_printf(warnings,
                      "skipped %" PRIu64
                      " damaged record%s, which `tfrd verify` lists; the first is %s: record %" PRIu64
                      " at byte %" PRIu64 ": %.*s\n",
                      dataset->skipped, dataset->skipped == 1 ? "" : "s", dataset->shards[i]->file.path, damage->number,
                      damage->offset, (int)strcspn(damage->reason, "\n"), damage->reason);
        break;
    }
    const char *folder = task->catalogue->cache_folder;
    if (dataset->has_unsaved_index)
        buffer_printf(warnings,
                      "the index cannot be saved in %s, so it is kept in memory and the next daemon scans again; "
                      "set XDG_CACHE_HOME to a folder that can be written, or run `tfrd index --beside`\n",
                      folder ? folder : "the cache");
}

static int prepare(struct open_task *task, tfrd_error *error)
{
    const struct open_request *request = &task->request;
    struct dataset *dataset = task->opened.dataset;
    int code = task->is_assembled ? TFRD_OK : dataset_assemble(dataset, &task->limits, error);
    if (code || !request->batch_size)
        return code;
    if (dataset->records == 0)
        return refuse_emptiness(task, error);
    struct plan_request plan_request = {request->features, request->feature_count, request->batch_size,
                                        request->skip,     task->limits,           request->working_memory};
    plan_request.trace = request->trace;
    if ((code = plan_new(&task->opened.plan, &dataset->schema, &plan_request, error)))
        return code;
    if (task->opened.plan->locator.count && !request->skip && (code = refuse_unparsed(dataset, error)))
        return code;
    if (request->pins.size)
        return TFRD_OK;
    gather_warnings(task);
    return pins_pack(dataset, &task->opened.pins) ? TFRD_OK : error_memory(error);
}

static void run_prepare(struct job *job, void **local)
{
    (void)local;
    struct open_task *task = container_of(job, struct open_task, job);
    task->code = prepare(task, &task->error);
}

static void on_prepared(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    if (!task->code && !task->is_assembled)
        task->opened.dataset = dataset_publish(task->opened.dataset);
    task->opened.rows = task->opened.dataset->rows;
    finish(task);
}

static void start_preparing(struct open_task *task)
{
    struct catalogue *catalogue = task->catalogue;
    if (!task->code)
        task->code = pins_check(pins_of(task), task->shards, task->shard_count, &task->error);
    if (!task->code) {
        task->is_assembled = (task->opened.dataset = dataset_find(catalogue, task->shards, task->shard_count));
        if (!task->is_assembled)
            task->code = dataset_new(&task->opened.dataset, catalogue, task->shards, task->shard_count, &task->error);
    }
    if (task->code)
        finish(task);
    else
        submit(task, run_prepare, on_prepared);
}

/* Of several bad shards the first is reported, whichever scan ends first. */
static void note_shard(struct open_task *task, size_t place, const tfrd_error *error)
{
    const struct shard *shard = task->shards[place];
    task->done_bytes += shard->file.identity.size;
    if (place > task->failed_shard || (!error && (task->request.skip || !shard->index->totals.skipped)))
        return;
    if (error)
        task->error = *error;
    else
        damage_report(&shard->index->totals.first_damage, shard->file.path, &task->error);
    task->code = task->error.code;
    task->failed_shard = place;
}

static void on_shard(struct shard_waiter *waiter, const tfrd_error *error);

static void scan_more(struct open_task *task)
{
    size_t most = MIN(task->catalogue->workers->threads + 1, MAX_SCANS);
    bool is_waiting = false;
    for (struct pending_scan *scan = task->scans; scan < task->scans + most; scan++) {
        while (!scan->is_busy && !task->code && task->next_shard < task->shard_count) {
            *scan = (struct pending_scan){{.done = on_shard}, task, task->next_shard++};
            struct shard *shard = task->shards[scan->place];
            if (shard->index)
                note_shard(task, scan->place, NULL);
            else if (!(scan->is_busy = shard_await(shard, &scan->waiter)))
                task->code = error_memory(&task->error);
        }
        is_waiting |= scan->is_busy && scan->place < task->failed_shard;
    }
    if (!is_waiting)
        start_preparing(task);
}

static void on_shard(struct shard_waiter *waiter, const tfrd_error *error)
{
    struct pending_scan *scan = container_of(waiter, struct pending_scan, waiter);
    scan->is_busy = false;
    note_shard(scan->task, scan->place, error);
    scan_more(scan->task);
}

static void run_find(struct job *job, void **local)
{
    (void)local;
    struct open_task *task = container_of(job, struct open_task, job);
    const struct open_request *request = &task->request;
    struct source_request source_request = {
        (const char *const *)request->entries, request->entry_count,   request->folder,
        (const char *const *)request->roots,   request->pins.size > 0, task->limits};
    task->code = source_init(&task->source, &source_request, &task->error);
    if (!task->code && request->pins.size)
        task->code = pins_apply(pins_of(task), &task->source, &task->error);
}

static int acquire_shards(struct open_task *task)
{
    const struct source *source = &task->source;
    task->shards = calloc(source->count + 1, sizeof *task->shards);
    for (size_t i = 0; task->shards && i < source->count; i++, task->shard_count++) {
        if (!(task->shards[i] = shard_get(task->catalogue, &source->files[i])))
            break;
        task->total_bytes += source->files[i].identity.size;
    }
    if (task->shard_count == source->count)
        return TFRD_OK;
    return error_set(&task->error, TFRD_ERROR_LIMIT,
                     "the list of %zu shards does not fit the daemon's memory\n"
                     "  raise memory in its configuration, or `tfrd serve --memory`",
                     source->count);
}

static void on_found(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    task->is_in_job = false;
    if (!task->callback || task->code || (task->code = acquire_shards(task)))
        finish(task);
    else
        scan_more(task);
}

struct open_task *open_start(struct catalogue *catalogue, struct open_request *request, open_callback *callback,
                             void *context)
{
    struct open_task *task = malloc(sizeof *task);
    if (!task) {
        open_request_deinit(request);
        return NULL;
    }
    *task = (struct open_task){.catalogue = catalogue,
                               .request = *request,
                               .limits = catalogue->limits,
                               .callback = callback,
                               .context = context,
                               .failed_shard = SIZE_MAX};
    *request = (struct open_request){0};
    submit(task, run_find, on_found);
    return task;
}

void open_cancel(struct open_task *task)
{
    task->callback = NULL;
    if (!task->is_in_job)
        finish(task);
}

void open_progress(const struct open_task *task, uint64_t *done, uint64_t *total)
{
    *done = task->done_bytes;
    *total = task->total_bytes;
    for (size_t i = 0; i < MAX_SCANS; i++)
        *done += task->scans[i].is_busy ? shard_progress(task->scans[i].waiter.shard) : 0;
}
