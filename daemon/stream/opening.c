#include "stream/opening.h"

#include <inttypes.h>
#include <stdlib.h>

#include "stream/pins.h"

#define MAX_SCANS 64 /* at a time, for one opening */

struct scan_lane {
    struct shard_waiter waiter;
    struct opening *opening;
    size_t place; /* of the shard that it waits for */
    bool is_busy;
};

struct opening {
    struct job job;
    struct engine *engine;
    struct open_request request;
    struct limits limits;
    opening_callback *callback; /* NULL once cancelled */
    void *context;
    bool is_in_job;
    int code;
    tfrd_error error;

    struct source source;
    struct shard **shards;
    size_t shard_count, next_shard;
    size_t failed_shard; /* the first that is known to fail the open, or SIZE_MAX */
    uint64_t done_bytes, total_bytes;
    struct scan_lane lanes[MAX_SCANS];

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

static struct bytes pins_of(const struct opening *opening)
{
    return (struct bytes){opening->request.pins.data, opening->request.pins.size};
}

static void finish(struct opening *opening)
{
    for (size_t i = 0; i < MAX_SCANS; i++) {
        if (opening->lanes[i].is_busy)
            shard_stop_waiting(&opening->lanes[i].waiter);
    }
    if (opening->callback)
        opening->callback(opening->context, opening->code ? NULL : &opening->opened, &opening->error);
    if (!opening->callback || opening->code) {
        dataset_release(opening->opened.dataset);
        plan_free(opening->opened.plan);
    }
    for (size_t i = 0; i < opening->shard_count; i++)
        shard_release(opening->shards[i]);
    free(opening->shards);
    buffer_deinit(&opening->opened.pins);
    buffer_deinit(&opening->opened.warnings);
    source_deinit(&opening->source);
    open_request_deinit(&opening->request);
    free(opening);
}

static void submit(struct opening *opening, void (*run)(struct job *, void **), void (*done)(struct job *))
{
    opening->job = (struct job){.run = run, .done = done};
    opening->is_in_job = true;
    pool_submit(&opening->engine->scanners, &opening->job);
}

static int refuse_emptiness(const struct opening *opening, tfrd_error *error)
{
    const struct dataset *dataset = opening->opened.dataset;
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

static void gather_warnings(struct opening *opening)
{
    const struct dataset *dataset = opening->opened.dataset;
    struct buffer *warnings = &opening->opened.warnings;
    if (opening->source.warning)
        buffer_printf(warnings, "%s\n", opening->source.warning);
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
    const char *folder = opening->engine->settings.cache_folder;
    if (dataset->has_unsaved_index)
        buffer_printf(warnings,
                      "the index cannot be saved in %s, so it is kept in memory and the next daemon scans again; "
                      "set XDG_CACHE_HOME to a folder that can be written, or run `tfrd index --beside`\n",
                      folder ? folder : "the cache");
}

static int prepare(struct opening *opening, tfrd_error *error)
{
    const struct open_request *request = &opening->request;
    struct dataset *dataset = opening->opened.dataset;
    int code = opening->is_assembled ? TFRD_OK : dataset_assemble(dataset, &opening->limits, error);
    if (code || !request->batch_size)
        return code;
    if (dataset->records == 0)
        return refuse_emptiness(opening, error);
    struct plan_request plan_request = {request->features, request->feature_count, request->batch_size,
                                        request->skip,     opening->limits,        request->working_memory};
    if ((code = plan_new(&opening->opened.plan, &dataset->schema, &plan_request, error)))
        return code;
    if (opening->opened.plan->locator.count && !request->skip && (code = refuse_unparsed(dataset, error)))
        return code;
    if (request->pins.size)
        return TFRD_OK;
    gather_warnings(opening);
    return pins_pack(dataset, &opening->opened.pins) ? TFRD_OK : error_memory(error);
}

static void run_prepare(struct job *job, void **local)
{
    (void)local;
    struct opening *opening = container_of(job, struct opening, job);
    opening->code = prepare(opening, &opening->error);
}

static void on_prepared(struct job *job)
{
    struct opening *opening = container_of(job, struct opening, job);
    if (!opening->code && !opening->is_assembled)
        opening->opened.dataset = dataset_publish(opening->opened.dataset);
    finish(opening);
}

static void start_preparing(struct opening *opening)
{
    struct engine *engine = opening->engine;
    if (!opening->code)
        opening->code = pins_check(pins_of(opening), opening->shards, opening->shard_count, &opening->error);
    if (!opening->code) {
        opening->is_assembled = (opening->opened.dataset = dataset_find(engine, opening->shards, opening->shard_count));
        if (!opening->is_assembled)
            opening->code =
                dataset_new(&opening->opened.dataset, engine, opening->shards, opening->shard_count, &opening->error);
    }
    if (opening->code)
        finish(opening);
    else
        submit(opening, run_prepare, on_prepared);
}

/* Of several bad shards the first is reported, whichever scan ends first. */
static void note_shard(struct opening *opening, size_t place, const tfrd_error *error)
{
    const struct shard *shard = opening->shards[place];
    opening->done_bytes += shard->file.identity.size;
    if (place > opening->failed_shard || (!error && (opening->request.skip || !shard->index->totals.skipped)))
        return;
    if (error)
        opening->error = *error;
    else
        damage_report(&shard->index->totals.first_damage, shard->file.path, &opening->error);
    opening->code = opening->error.code;
    opening->failed_shard = place;
}

static void on_shard(struct shard_waiter *waiter, const tfrd_error *error);

static void scan_more(struct opening *opening)
{
    size_t lane_count = MIN(opening->engine->settings.threads + 1, MAX_SCANS);
    bool is_waiting = false;
    for (struct scan_lane *lane = opening->lanes; lane < opening->lanes + lane_count; lane++) {
        while (!lane->is_busy && !opening->code && opening->next_shard < opening->shard_count) {
            *lane = (struct scan_lane){{.done = on_shard}, opening, opening->next_shard++};
            struct shard *shard = opening->shards[lane->place];
            if (shard->index)
                note_shard(opening, lane->place, NULL);
            else if (!(lane->is_busy = shard_await(shard, &lane->waiter)))
                opening->code = error_memory(&opening->error);
        }
        is_waiting |= lane->is_busy && lane->place < opening->failed_shard;
    }
    if (!is_waiting)
        start_preparing(opening);
}

static void on_shard(struct shard_waiter *waiter, const tfrd_error *error)
{
    struct scan_lane *lane = container_of(waiter, struct scan_lane, waiter);
    lane->is_busy = false;
    note_shard(lane->opening, lane->place, error);
    scan_more(lane->opening);
}

static void run_find(struct job *job, void **local)
{
    (void)local;
    struct opening *opening = container_of(job, struct opening, job);
    const struct open_request *request = &opening->request;
    struct source_request source_request = {
        (const char *const *)request->entries, request->entry_count,   request->folder,
        (const char *const *)request->roots,   request->pins.size > 0, opening->limits};
    opening->code = source_init(&opening->source, &source_request, &opening->error);
    if (!opening->code && request->pins.size)
        opening->code = pins_apply(pins_of(opening), &opening->source, &opening->error);
}

static int acquire_shards(struct opening *opening)
{
    const struct source *source = &opening->source;
    opening->shards = calloc(source->count + 1, sizeof *opening->shards);
    for (size_t i = 0; opening->shards && i < source->count; i++, opening->shard_count++) {
        if (!(opening->shards[i] = shard_acquire(opening->engine, &source->files[i])))
            break;
        opening->total_bytes += source->files[i].identity.size;
    }
    if (opening->shard_count == source->count)
        return TFRD_OK;
    return error_set(&opening->error, TFRD_ERROR_LIMIT,
                     "the list of %zu shards does not fit the daemon's memory\n"
                     "  raise memory in its configuration, or `tfrd serve --memory`",
                     source->count);
}

static void on_found(struct job *job)
{
    struct opening *opening = container_of(job, struct opening, job);
    opening->is_in_job = false;
    if (!opening->callback || opening->code || (opening->code = acquire_shards(opening)))
        finish(opening);
    else
        scan_more(opening);
}

struct opening *opening_start(struct engine *engine, struct open_request *request, opening_callback *callback,
                              void *context)
{
    struct opening *opening = malloc(sizeof *opening);
    if (!opening) {
        open_request_deinit(request);
        return NULL;
    }
    *opening = (struct opening){.engine = engine,
                                .request = *request,
                                .limits = engine->settings.limits,
                                .callback = callback,
                                .context = context,
                                .failed_shard = SIZE_MAX};
    *request = (struct open_request){0};
    submit(opening, run_find, on_found);
    return opening;
}

void opening_cancel(struct opening *opening)
{
    opening->callback = NULL;
    if (!opening->is_in_job)
        finish(opening);
}

void opening_progress(const struct opening *opening, uint64_t *done, uint64_t *total)
{
    *done = opening->done_bytes;
    *total = opening->total_bytes;
    for (size_t i = 0; i < MAX_SCANS; i++)
        *done += opening->lanes[i].is_busy ? shard_progress(opening->lanes[i].waiter.shard) : 0;
}
