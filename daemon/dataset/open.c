#include "dataset/open.h"

#include <stdio.h>
#include <stdlib.h>

#include "dataset/choice_pass.h"
#include "dataset/open_checks.h"
#include "dataset/pins.h"
#include "dataset/split_source.h"
#include "dataset/tfds_features.h"
#include "storage/path.h"
#include "storage/settings.h"

#define MAX_SCANS 64     /* at a time, for one open */
#define MOST_MISCOUNTS 4 /* that are warned of */

struct pending_scan {
    struct shard_waiter waiter;
    struct open_task *task;
    size_t place; /* of the shard that it waits for */
    bool is_busy;
};

struct open_task {
    struct job job;
    struct deferred more_shards, more_scans;
    struct cleanup cleanup;
    struct catalogue *catalogue;
    struct open_request request;
    struct limits limits;
    unsigned threads;
    open_callback *callback; /* NULL once cancelled */
    void *context;
    atomic_bool is_cancelled; /* for a job that waits for a network */
    bool is_in_job, has_urls;
    int code;
    tfrd_error error;

    struct split split;
    struct split_source found;
    struct shard_list shards; /* until a new dataset takes them */
    size_t next_shard;
    size_t failed_shard; /* the first that is known to fail the open, or SIZE_MAX */
    uint64_t done_bytes, total_bytes;
    struct pending_scan scans[MAX_SCANS];

    bool is_assembled;
    struct choice *choice; /* until its pass takes it; NULL if there is none */
    struct choice_waiter waiter;
    bool is_choosing;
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
    free(request->index_place);
    settings_deinit(&request->storage_settings);
    for (size_t i = 0; i < request->feature_count; i++) {
        free((char *)request->features[i].name);
        free((char *)request->features[i].expression);
    }
    free(request->features);
    choice_request_deinit(&request->choice);
    buffer_deinit(&request->pins);
    *request = (struct open_request){0};
}

static struct bytes pins_of(const struct open_task *task)
{
    return (struct bytes){task->request.pins.data, task->request.pins.size};
}

static void clear_task(struct cleanup *cleanup)
{
    struct open_task *task = container_of(cleanup, struct open_task, cleanup);
    buffer_deinit(&task->opened.pins);
    buffer_deinit(&task->opened.warnings);
    split_source_deinit(&task->found);
    open_request_deinit(&task->request);
}

static void free_task(struct cleanup *cleanup)
{
    free(container_of(cleanup, struct open_task, cleanup));
}

static void finish(struct open_task *task)
{
    list_remove(&task->more_shards.link);
    list_remove(&task->more_scans.link);
    for (size_t i = 0; i < MAX_SCANS; i++) {
        if (task->scans[i].is_busy)
            shard_stop_waiting(&task->scans[i].waiter);
    }
    if (task->is_choosing)
        choice_stop_waiting(&task->waiter);
    choice_free(task->choice);
    if (task->callback)
        task->callback(task->context, task->code ? NULL : &task->opened, &task->error);
    if (!task->callback || task->code) {
        dataset_unref(task->opened.dataset);
        plan_free(task->opened.plan);
    }
    shard_list_deinit(&task->shards, task->catalogue);
    task->cleanup = (struct cleanup){.run = clear_task, .done = free_task};
    workers_clean_up(task->catalogue->workers, &task->cleanup);
}

static void submit(struct open_task *task, void (*run)(struct job *), void (*done)(struct job *))
{
    struct workers *workers = task->catalogue->workers;
    task->job = (struct job){.run = run, .done = done};
    task->is_in_job = true;
    workers_submit(workers, WORK_OPEN, &task->job);
}

static void append_lines(struct buffer *warnings, const struct buffer *lines)
{
    if (lines->size)
        buffer_printf(warnings, "%s", (const char *)lines->data);
}

static void gather_warnings(struct open_task *task)
{
    const struct dataset *dataset = task->opened.dataset;
    struct buffer *warnings = &task->opened.warnings;
    if (task->found.source.warning)
        buffer_printf(warnings, "%s\n", task->found.source.warning);
    append_lines(warnings, &task->found.warnings);
    for (size_t i = 0, count = 0; i < dataset->shard_count && count < MOST_MISCOUNTS; i++) {
        uint64_t records = dataset->first_index[i + 1] - dataset->first_index[i];
        count += tfds_info_compare(&task->found.info, dataset->shards[i]->file.path, records, warnings);
    }
    if (task->opened.plan)
        append_lines(warnings, &task->opened.plan->warnings);
    if (task->choice)
        choice_warn(task->choice, warnings);
    open_warn(dataset, warnings);
}

/* The plan comes before the pass over the records, so that a mistake in it shows at once. */
static int compile(struct open_task *task, tfrd_error *error)
{
    struct open_request *request = &task->request;
    struct opened *opened = &task->opened;
    struct plan_request plan_request = {.features = request->features,
                                        .feature_count = request->feature_count,
                                        .batch_size = request->batch_size,
                                        .skip = request->skip,
                                        .limits = task->limits,
                                        .working_memory = request->working_memory,
                                        .trace = request->trace};
    struct choice_context context = {opened->dataset, &task->split, task->found.first_shard, &plan_request,
                                     task->threads};
    tfrd_error refusal;
    int refused = choice_new(&task->choice, &request->choice, &context, &refusal);
    opened->is_subset = refused || (task->choice && task->choice->is_subset);
    plan_request.is_subset = opened->is_subset;
    opened->request = request;
    opened->plan_request = plan_request;
    int code = TFRD_OK;
    if (!request->defers_plan)
        code = open_make_plan(&opened->plan, opened->dataset, &opened->dataset->schema, &plan_request, error);
    if (!code && refused)
        *error = refusal;
    return code ? code : refused;
}

static struct source_request source_request_of(const struct open_task *task)
{
    const struct open_request *request = &task->request;
    struct source_request source_request = {
        (const char *const *)request->entries, request->entry_count,   request->folder,
        (const char *const *)request->roots,   request->pins.size > 0, task->limits};
    source_request.cancel = &task->is_cancelled;
    source_request.settings = settings_of(&request->storage_settings);
    source_request.index_place = request->index_place;
    return source_request;
}

static int expand_features(struct open_task *task, tfrd_error *error)
{
    struct open_request *request = &task->request;
    struct source_request rights = source_request_of(task);
    struct tfds_source source = {&rights, task->found.source.files[0].path, &task->opened.dataset->schema,
                                 request->skip};
    return tfds_expand(&request->features, &request->feature_count, &source, &task->found.warnings, error);
}

static int prepare(struct open_task *task, tfrd_error *error)
{
    const struct open_request *request = &task->request;
    struct dataset *dataset = task->opened.dataset;
    int code = pins_check(pins_of(task), dataset->shards, dataset->shard_count, error);
    if (!code && !task->is_assembled)
        code = dataset_assemble(dataset, &task->limits, error);
    if (code || !request->batch_size)
        return code;
    code = open_check_records(dataset, error);
    if (!code)
        code = expand_features(task, error);
    if (!code)
        code = compile(task, error);
    if (code || request->pins.size)
        return code;
    gather_warnings(task);
    return pins_pack(dataset, &task->opened.pins) ? TFRD_OK : error_memory(error);
}

static void run_prepare(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    task->code = prepare(task, &task->error);
}

static void finish_with(struct open_task *task, struct rows *rows)
{
    task->opened.rows = rows;
    if (rows->warning && !task->request.pins.size)
        buffer_printf(&task->opened.warnings, "%s\n", rows->warning);
    finish(task);
}

static void on_chosen(struct choice_waiter *waiter, struct rows *rows, const tfrd_error *error)
{
    struct open_task *task = container_of(waiter, struct open_task, waiter);
    task->is_choosing = false;
    if (rows) {
        finish_with(task, rows);
        return;
    }
    task->error = *error;
    task->code = error->code;
    finish(task);
}

static void on_prepared(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    task->is_in_job = false;
    if (!task->code && !task->is_assembled)
        task->opened.dataset = dataset_publish(task->opened.dataset);
    if (task->code || !task->callback) {
        finish(task);
        return;
    }
    struct dataset *dataset = task->opened.dataset;
    struct rows *rows = task->choice ? choice_find_rows(dataset, task->choice) : dataset->rows;
    if (rows) {
        finish_with(task, rows);
        return;
    }
    task->waiter.done = on_chosen;
    task->code = choice_await(dataset, task->choice, &task->waiter, &task->error);
    task->choice = NULL;
    task->is_choosing = !task->code;
    if (task->code)
        finish(task);
}

static void start_preparing(struct open_task *task)
{
    struct catalogue *catalogue = task->catalogue;
    if (!task->code) {
        task->opened.dataset = dataset_find(catalogue, task->shards.all, task->shards.count);
        task->is_assembled = task->opened.dataset != NULL;
        if (!task->is_assembled)
            task->code = dataset_new(&task->opened.dataset, catalogue, &task->shards, &task->error);
    }
    if (task->code)
        finish(task);
    else
        submit(task, run_prepare, on_prepared);
}

/* Of several bad shards the first is reported, whichever scan ends first. */
static void note_shard(struct open_task *task, size_t place, const tfrd_error *error)
{
    const struct shard *shard = task->shards.all[place];
    task->done_bytes += shard->file.identity.size;
    if (!error)
        shard_list_count(&task->shards, place);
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

static bool has_more_to_scan(const struct open_task *task)
{
    return !task->code && task->next_shard < task->shards.count;
}

static void scan_next(struct open_task *task, struct pending_scan *scan)
{
    *scan = (struct pending_scan){{.done = on_shard}, task, task->next_shard++};
    struct shard *shard = task->shards.all[scan->place];
    if (shard->index) {
        note_shard(task, scan->place, NULL);
        return;
    }
    scan->is_busy = shard_await(shard, &scan->waiter);
    if (!scan->is_busy)
        task->code = error_memory(&task->error);
}

static void scan_more(struct deferred *deferred)
{
    struct open_task *task = container_of(deferred, struct open_task, more_scans);
    unsigned depth = task->shards.count ? file_queue_depth(&task->shards.all[0]->file) : 0;
    size_t most = MIN(MAX(task->catalogue->workers->threads + 1, depth), MAX_SCANS);
    size_t end = task->next_shard + SHARDS_A_TURN;
    bool is_waiting = false;
    list_remove(&deferred->link);
    for (struct pending_scan *scan = task->scans; scan < task->scans + most; scan++) {
        while (!scan->is_busy && has_more_to_scan(task) && task->next_shard < end)
            scan_next(task, scan);
        is_waiting |= scan->is_busy && scan->place < task->failed_shard;
    }
    if (has_more_to_scan(task) && task->next_shard == end)
        workers_defer_to_next_turn(task->catalogue->workers, deferred);
    else if (!is_waiting)
        start_preparing(task);
}

static void on_shard(struct shard_waiter *waiter, const tfrd_error *error)
{
    struct pending_scan *scan = container_of(waiter, struct pending_scan, waiter);
    scan->is_busy = false;
    note_shard(scan->task, scan->place, error);
    scan_more(&scan->task->more_scans);
}

static void run_find(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    const struct open_request *request = &task->request;
    struct source_request source_request = source_request_of(task);
    if (request->choice.split)
        task->code = split_parse(&task->split, request->choice.split, &task->error);
    if (!task->code)
        task->code = split_source_init(&task->found, &source_request, &task->split, pins_of(task), &task->error);
}

static void get_shards(struct deferred *deferred)
{
    struct open_task *task = container_of(deferred, struct open_task, more_shards);
    const struct source *source = &task->found.source;
    size_t end = MIN(task->shards.count + SHARDS_A_TURN, source->count);
    while (task->shards.count < end) {
        const struct shard_file *file = &source->files[task->shards.count];
        struct shard *shard = shard_get(task->catalogue, file);
        if (!shard)
            break;
        shard_list_add(&task->shards, shard);
        task->total_bytes += file->identity.size;
    }
    if (task->shards.count == source->count) {
        scan_more(&task->more_scans);
    } else if (task->shards.count == end) {
        workers_defer_to_next_turn(task->catalogue->workers, deferred);
    } else {
        error_write(&task->error, TFRD_ERROR_LIMIT, "the list of %zu shards", source->count);
        task->code = catalogue_refuse(task->catalogue, source->count * sizeof(struct shard), &task->error);
        finish(task);
    }
}

static void on_found(struct job *job)
{
    struct open_task *task = container_of(job, struct open_task, job);
    task->is_in_job = false;
    if (!task->callback || task->code) {
        finish(task);
        return;
    }
    if (!shard_list_init(&task->shards, task->found.source.count)) {
        task->code = error_memory(&task->error);
        finish(task);
        return;
    }
    get_shards(&task->more_shards);
}

static bool names_url(const struct open_request *request)
{
    bool has_url = request->index_place && path_is_url(request->index_place);
    for (size_t i = 0; !has_url && i < request->entry_count; i++)
        has_url = path_is_url(request->entries[i]);
    return has_url;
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
                               .threads = catalogue->workers->threads,
                               .callback = callback,
                               .context = context,
                               .has_urls = names_url(request),
                               .failed_shard = SIZE_MAX};
    *request = (struct open_request){0};
    deferred_init(&task->more_shards, get_shards);
    deferred_init(&task->more_scans, scan_more);
    submit(task, run_find, on_found);
    return task;
}

void open_cancel(struct open_task *task)
{
    task->callback = NULL;
    task->is_cancelled = true;
    if (!task->is_in_job)
        finish(task);
}

void open_progress(const struct open_task *task, uint64_t *done, uint64_t *total)
{
    *done = task->done_bytes;
    *total = task->total_bytes;
    if (task->is_choosing)
        choice_progress(&task->waiter, done, total);
    for (size_t i = 0; i < MAX_SCANS; i++)
        *done += task->scans[i].is_busy ? shard_progress(task->scans[i].waiter.shard) : 0;
}

const struct shard *open_awaited_shard(const struct open_task *task)
{
    const struct pending_scan *first = NULL;
    for (const struct pending_scan *scan = task->scans; scan < task->scans + MAX_SCANS; scan++) {
        if (scan->is_busy && (!first || scan->place < first->place))
            first = scan;
    }
    return first ? first->waiter.shard : NULL;
}

bool open_has_urls(const struct open_task *task)
{
    return task->has_urls;
}

void open_describe_wait(const struct open_task *task, char *text, size_t size)
{
    static const char *const activities[] = {
        [SHARD_QUEUED] = "its turn at a scan", [SHARD_LOADING] = "the index", [SHARD_SCANNING] = "a scan"};
    const struct shard *shard = open_awaited_shard(task);
    if (shard)
        snprintf(text, size, "%s of %s", activities[shard_activity(shard)], shard->file.path);
    else if (task->is_choosing)
        snprintf(text, size, "its records to be chosen");
    else
        snprintf(text, size, "its shards to be %s", task->next_shard ? "put together" : "listed");
}
