#include "cli/shards.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/io.h"
#include "cli/progress.h"
#include "config/storage.h"
#include "dataset/dataset.h"
#include "dataset/tfds_info.h"
#include "proto/environment.h"
#include "record/frame.h"
#include "storage/cache_file.h"
#include "storage/path.h"
#include "storage/settings.h"

#define MAX_AT_ONCE 32
#define AT_ONCE_FOR_URLS 16
#define REDRAW_MS 100

struct shards_inside {
    char folder[PATH_MAX];
    struct buffer settings;

    bool is_started;
    uv_loop_t loop;
    uv_timer_t timer; /* only wakes the loop, for the progress bar */
    struct workers workers;
    struct memory memory;
    struct catalogue catalogue;
    struct shard **listed; /* after shards_index; ends with NULL */
};

/* One shard that is being worked on. */
struct task {
    struct sweep *sweep;
    size_t shard;
    bool is_busy;
    struct job job;
    struct shard_waiter waiter;
    int code;
    tfrd_error error;
};

/* One way through all the shards, a few at a time. */
struct sweep {
    const struct shards *shards;
    void (*start)(struct task *task);
    shard_work *work;
    void *context;

    size_t next, busy;
    atomic_uint_least64_t progress;
    size_t failed_shard; /* the earliest, or SIZE_MAX */
    tfrd_error *error;
    struct task tasks[MAX_AT_ONCE];
};

static void on_timer(uv_timer_t *timer)
{
    (void)timer;
}

static int start_workers(struct shards *shards, tfrd_error *error)
{
    struct shards_inside *inside = shards->inside;
    int failure = -uv_loop_init(&inside->loop);
    if (!failure)
        failure = workers_init(&inside->workers, &inside->loop, cpu_count());
    if (failure)
        return error_system(error, failure, "cannot start the workers");
    memory_init(&inside->memory, &inside->workers, INT64_MAX);
    catalogue_init(&inside->catalogue, &inside->memory, shards->limits, shards->cache_folder);
    datasets_init(&inside->catalogue);
    uv_timer_init(&inside->loop, &inside->timer);
    uv_timer_start(&inside->timer, on_timer, REDRAW_MS, REDRAW_MS);
    inside->is_started = true;
    return TFRD_OK;
}

static size_t jobs_pending(const struct workers *workers)
{
    size_t pending = 0;
    for (enum work_kind kind = 0; kind < WORK_KINDS; kind++)
        pending += workers_pending(workers, kind);
    return pending;
}

static void stop_workers(struct shards_inside *inside)
{
    for (struct shard **shard = inside->listed; shard && *shard; shard++)
        shard_unref(*shard);
    free(inside->listed);
    for (;;) {
        workers_run_deferred(&inside->workers);
        memory_wind_down(&inside->memory);
        if (!jobs_pending(&inside->workers))
            break;
        uv_run(&inside->loop, UV_RUN_ONCE);
    }
    workers_deinit(&inside->workers);
    catalogue_deinit(&inside->catalogue);
    memory_deinit(&inside->memory);
    uv_close((uv_handle_t *)&inside->timer, NULL);
    uv_run(&inside->loop, UV_RUN_NOWAIT);
    uv_loop_close(&inside->loop);
}

static int read_configuration(struct shards *shards, tfrd_error *error)
{
    struct shards_inside *inside = shards->inside;
    if (!getcwd(inside->folder, sizeof inside->folder))
        strcpy(inside->folder, "/");
    struct config config;
    char *path = config_user_path();
    int code = config_load(&config, path, error);
    shards->limits = config.limits;
    shards->cache_folder = config.cache_folder ? strdup(config.cache_folder) : cache_default_folder();
    size_t size;
    char *variables = environment_collect(&size);
    struct bytes own = {(const uint8_t *)variables, size};
    if (!code && !(variables && config_settings_of_caller(&config, own, inside->folder, &inside->settings)))
        code = error_memory(error);
    environment_free(variables, size);
    config_deinit(&config);
    free(path);
    return code;
}

static bool names_tfds_folder(const struct source_request *request)
{
    char *path = request->entry_count == 1 ? io_format("%s/" TFDS_INFO_FILE, request->entries[0]) : NULL;
    struct buffer json = {0};
    struct tfds_info info = {0};
    tfrd_error ignored;
    if (path && source_read_file(request, path, TFDS_MAX_JSON_BYTES, &json, &ignored) == TFRD_OK)
        tfds_info_init(&info, (struct bytes){json.data, json.size}, path, &ignored);
    bool has_splits = info.split_count > 1;
    tfds_info_deinit(&info);
    buffer_deinit(&json);
    free(path);
    return has_splits;
}

/* The first refusal stands if this finds nothing. */
static bool find_all_splits(struct shards *shards)
{
    struct source_request request = shards->request;
    request.is_for_splits = true;
    tfrd_error ignored;
    return names_tfds_folder(&request) && source_init(&shards->source, &request, &ignored) == TFRD_OK &&
           shards->source.count > 0;
}

static void show_progress(void *progress, uint64_t done, uint64_t total)
{
    progress_update(progress, done, total);
}

static void show_warning(void *progress, const char *text)
{
    progress_clear(progress);
    fprintf(stderr, "tfrd: warning: %s\n", text);
}

static int open_choice(struct shards *shards, struct shards_options options, tfrd_error *error)
{
    struct progress progress;
    struct chosen_request request = {&shards->request, options.choice, options.skips_damage,
                                     show_progress,    show_warning,   &progress};
    int code = start_workers(shards, error);
    if (code)
        return code;
    progress_init(&progress, "choosing");
    code = chosen_source_open(&shards->chosen, &shards->inside->catalogue, &request, error);
    progress_clear(&progress);
    if (code)
        return code;
    const struct dataset *dataset = shards->chosen.dataset;
    struct source *source = &shards->source;
    source->files = calloc(dataset->shard_count, sizeof *source->files);
    while (source->files && source->count < dataset->shard_count &&
           file_copy(&source->files[source->count], &dataset->shards[source->count]->file))
        source->count++;
    return source->count == dataset->shard_count ? TFRD_OK : error_memory(error);
}

int shards_init_with(struct shards *shards, char *const *entries, size_t count, struct shards_options options,
                     tfrd_error *error)
{
    *shards = (struct shards){.inside = calloc(1, sizeof *shards->inside)};
    int code = shards->inside ? read_configuration(shards, error) : error_memory(error);
    if (code)
        return code;
    shards->request = (struct source_request){.entries = (const char *const *)entries,
                                              .entry_count = count,
                                              .folder = shards->inside->folder,
                                              .limits = shards->limits,
                                              .settings = settings_of(&shards->inside->settings),
                                              .index_place = options.index_place,
                                              .stores_index = options.stores_index,
                                              .takes_all_sets = options.takes_all_sets};
    if (options.choice && choice_flags_are_given(options.choice))
        return open_choice(shards, options, error);
    code = source_init(&shards->source, &shards->request, error);
    if (code == TFRD_ERROR_USAGE && options.takes_all_splits && find_all_splits(shards))
        code = TFRD_OK;
    if (shards->source.warning)
        fprintf(stderr, "tfrd: warning: %s\n", shards->source.warning);
    return code ? code : start_workers(shards, error);
}

int shards_init(struct shards *shards, char *const *entries, size_t count, tfrd_error *error)
{
    return shards_init_with(shards, entries, count, (struct shards_options){0}, error);
}

void shards_deinit(struct shards *shards)
{
    struct shards_inside *inside = shards->inside;
    chosen_source_close(&shards->chosen);
    if (inside && inside->is_started)
        stop_workers(inside);
    if (inside)
        settings_deinit(&inside->settings);
    source_deinit(&shards->source);
    free(shards->indexes);
    free(shards->cache_folder);
    free(inside);
}

static const struct shard_file *file_of(const struct task *task)
{
    return &task->sweep->shards->source.files[task->shard];
}

/* `error` is NULL on success. */
static void finish_task(struct task *task, const tfrd_error *error)
{
    struct sweep *sweep = task->sweep;
    task->is_busy = false;
    sweep->busy--;
    if (error && task->shard < sweep->failed_shard) {
        sweep->failed_shard = task->shard;
        *sweep->error = *error;
    }
}

/* Reads from a network mostly wait, so more of them run than there are cores. */
static void start_tasks(struct sweep *sweep)
{
    const struct source *source = &sweep->shards->source;
    size_t most = MIN(sweep->shards->inside->workers.threads + 1, MAX_AT_ONCE);
    if (sweep->next < source->count && file_queue_depth(&source->files[sweep->next]))
        most = MAX(most, AT_ONCE_FOR_URLS);
    for (struct task *task = sweep->tasks; task < sweep->tasks + most; task++) {
        while (!task->is_busy && sweep->next < source->count && sweep->failed_shard == SIZE_MAX) {
            task->sweep = sweep;
            task->shard = sweep->next++;
            task->is_busy = true;
            sweep->busy++;
            sweep->start(task);
        }
    }
}

static uint64_t progress_of(const struct sweep *sweep)
{
    uint64_t done = sweep->progress;
    for (const struct task *task = sweep->tasks; task < sweep->tasks + MAX_AT_ONCE; task++) {
        if (task->is_busy && task->waiter.shard)
            done += shard_progress(task->waiter.shard);
    }
    return done;
}

static int run_sweep(const struct shards *shards, const char *label, void (*start)(struct task *), shard_work *work,
                     void *context, tfrd_error *error)
{
    struct sweep *sweep = malloc(sizeof *sweep);
    if (!sweep)
        return error_memory(error);
    *sweep = (struct sweep){shards, start, work, context, .failed_shard = SIZE_MAX, .error = error};
    uint64_t total = 0;
    for (size_t i = 0; i < shards->source.count; i++)
        total += shards->source.files[i].identity.size;

    struct progress progress;
    progress_init(&progress, label);
    for (start_tasks(sweep); sweep->busy; start_tasks(sweep)) {
        uv_run(&shards->inside->loop, UV_RUN_ONCE);
        progress_update(&progress, progress_of(sweep), total);
    }
    progress_clear(&progress);
    int code = sweep->failed_shard == SIZE_MAX ? TFRD_OK : error->code;
    free(sweep);
    return code;
}

static void run_work(struct job *job)
{
    struct task *task = container_of(job, struct task, job);
    task->code = task->sweep->work(task->sweep->context, task->shard, &task->sweep->progress, &task->error);
}

static void on_worked(struct job *job)
{
    struct task *task = container_of(job, struct task, job);
    finish_task(task, task->code ? &task->error : NULL);
}

static void start_work(struct task *task)
{
    const struct shard_file *file = file_of(task);
    task->job = (struct job){.run = run_work, .done = on_worked};
    workers_submit_read(&task->sweep->shards->inside->workers, WORK_SCAN, file_queue(file), file_queue_depth(file),
                        &task->job);
}

int shards_each(const struct shards *shards, const char *label, shard_work *work, void *context, tfrd_error *error)
{
    return run_sweep(shards, label, start_work, work, context, error);
}

static void on_indexed(struct shard_waiter *waiter, const tfrd_error *error)
{
    struct task *task = container_of(waiter, struct task, waiter);
    task->sweep->progress += file_of(task)->identity.size;
    finish_task(task, error);
}

static void start_indexing(struct task *task)
{
    struct shard *shard = task->sweep->shards->inside->listed[task->shard];
    task->waiter = (struct shard_waiter){.done = on_indexed};
    if (shard->index) {
        on_indexed(&task->waiter, NULL); /* the source names it twice */
    } else if (!shard_await(shard, &task->waiter)) {
        (void)error_memory(&task->error);
        finish_task(task, &task->error);
    }
}

int shards_index(struct shards *shards, bool is_quiet, tfrd_error *error)
{
    struct shards_inside *inside = shards->inside;
    size_t count = shards->source.count;
    shards->indexes = calloc(count + 1, sizeof *shards->indexes);
    inside->listed = calloc(count + 1, sizeof *inside->listed);
    if (!shards->indexes || !inside->listed)
        return error_memory(error);
    for (size_t i = 0; i < count; i++) {
        inside->listed[i] = shard_get(&inside->catalogue, &shards->source.files[i]);
        if (!inside->listed[i])
            return error_memory(error);
    }
    int code = run_sweep(shards, "scanning", start_indexing, NULL, NULL, error);
    bool has_scanned_url = false;
    for (size_t i = 0; !code && i < count; i++) {
        shards->indexes[i] = inside->listed[i]->index;
        has_scanned_url |= shards->indexes[i]->was_scanned && path_is_url(shards->source.files[i].path);
    }
    if (has_scanned_url && !is_quiet)
        fprintf(stderr, "tfrd: note: %s\n", INDEX_ADVICE_FOR_URLS);
    return code;
}

struct summing {
    struct summary *summary;
    const struct limits *limits;
};

static int add_to_summary(void *context, struct bytes payload, tfrd_error *error)
{
    struct summing *summing = context;
    summing->summary->records++;
    summing->summary->bytes += payload.size + FRAME_OVERHEAD;
    return schema_add_record(&summing->summary->schema, payload, summing->limits, error);
}

static int summarise_chosen(const struct shards *shards, struct summary *summary, tfrd_error *error)
{
    struct summing summing = {summary, &shards->limits};
    int code = TFRD_OK;
    summary->skipped = shards->chosen.dataset->skipped;
    summary->needs_skipping = shards->chosen.rows->skipped > 0;
    for (size_t i = 0; !code && i < shards->source.count; i++)
        code = chosen_source_read(&shards->chosen, i, add_to_summary, &summing, error);
    schema_finish(&summary->schema);
    return code;
}

int shards_summarise(const struct shards *shards, struct summary *summary, tfrd_error *error)
{
    *summary = (struct summary){0};
    schema_init(&summary->schema);
    for (size_t i = 0; i < shards->source.count; i++) {
        const struct index *index = shards->indexes[i];
        summary->stored_bytes += shards->source.files[i].identity.size;
        summary->by_compression[index->totals.compression]++;
        summary->scanned += index->was_scanned;
        summary->unsaved += !index->path;
    }
    if (shards->chosen.is_subset)
        return summarise_chosen(shards, summary, error);
    struct dataset *dataset;
    struct shard_list list;
    if (!shard_list_init(&list, shards->source.count))
        return error_memory(error);
    for (size_t i = 0; i < shards->source.count; i++) {
        shard_list_add(&list, shard_ref(shards->inside->listed[i]));
        shard_list_count(&list, i);
    }
    int code = dataset_new(&dataset, &shards->inside->catalogue, &list, error);
    shard_list_deinit(&list, &shards->inside->catalogue);
    if (code)
        return code;
    code = dataset_assemble(dataset, &shards->limits, error);
    summary->records = dataset->records;
    summary->skipped = dataset->skipped;
    summary->bytes = dataset->bytes;
    summary->schema = dataset->schema;
    schema_init(&dataset->schema);
    dataset_unref(dataset);
    return code;
}
