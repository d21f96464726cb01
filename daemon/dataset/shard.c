#include "dataset/shard.h"

#include <stdlib.h>
#include <xxhash.h>

#include "proto/quantity.h"
#include "shard/obtain.h"
#include "storage/local.h"

#define TINY_SHARD (256 * KiB) /* is copied, to spare a mapping */

#define LARGE_SCHEMA (8 * KiB)
#define INDEX_LOADS 64 /* at a time, from one device */
#define MOST_DISTANT_SCANS 16

/* It first looks for a saved index, apart from all scans, so that a warm open never waits for those. */
struct shard_scan {
    struct job job;
    struct shard *shard;
    struct index_request request;
    atomic_bool cancel;
    atomic_uint_least64_t progress;
    bool must_scan;
    atomic_bool is_reading; /* and not waiting for a worker or for memory */
    struct scan_grant grant;
    struct named_limit limit; /* on what it takes for long records */
    uint64_t grown_bytes;     /* that it has asked for to that end */
    struct index *index;
    int code;
    tfrd_error error;
};

struct shard *shard_get(struct catalogue *catalogue, const struct shard_file *file)
{
    uint64_t hash = XXH3_64bits(file->path, strlen(file->path));
    for (struct map_node *node = map_first(&catalogue->shards, hash); node; node = map_next(node)) {
        struct shard *shard = container_of(node, struct shard, node);
        if (file_equals(&shard->file, file))
            return shard_ref(shard);
    }
    size_t size = sizeof(struct shard) + strlen(file->path) + 1;
    struct shard *shard = malloc(sizeof *shard);
    if (!shard)
        return NULL;
    *shard = (struct shard){
        .catalogue = catalogue, .references = 1, .is_listed = true, .modified_ns = file->identity.modified_ns};
    list_init(&shard->waiters);
    list_init(&shard->cached_blocks);
    if (file_copy(&shard->file, file) && memory_allow_lasting(catalogue->memory, size) &&
        map_insert(&catalogue->shards, &shard->node, hash)) {
        charge_force(&shard->charge, &catalogue->memory->budget, size);
        return shard;
    }
    file_deinit(&shard->file);
    free(shard);
    return NULL;
}

void shard_unlist(struct shard *shard)
{
    if (shard->is_listed)
        map_remove(&shard->catalogue->shards, &shard->node);
    shard->is_listed = false;
}

bool shard_is_copied(const struct shard *shard)
{
    return shard->index->totals.compression != COMPRESSION_NONE || shard->file.is_remote ||
           shard->file.identity.size <= TINY_SHARD;
}

struct shard *shard_ref(struct shard *shard)
{
    shard->references++;
    return shard;
}

static void clear_shard(struct cleanup *cleanup)
{
    struct shard *shard = container_of(cleanup, struct shard, cleanup);
    index_free(shard->index);
    file_deinit(&shard->file);
    free(shard->blocks);
}

static void free_shard(struct cleanup *cleanup)
{
    free(container_of(cleanup, struct shard, cleanup));
}

void shard_unref(struct shard *shard)
{
    if (--shard->references)
        return;
    shard_unlist(shard);
    charge_refund(&shard->charge);
    shard->cleanup = (struct cleanup){.run = clear_shard, .done = free_shard};
    workers_clean_up(shard->catalogue->workers, &shard->cleanup);
}

struct index_request shard_index_request(const struct shard *shard)
{
    return (struct index_request){&shard->file, shard->catalogue->cache_folder, .limits = shard->catalogue->limits};
}

int shard_add_schema(const struct shard *shard, struct schema *schema, const struct index_request *request,
                     tfrd_error *error)
{
    const struct index *index = shard->index;
    struct index *again = NULL;
    if (!index->schema.data) {
        int code = index_obtain(&again, request, error);
        if (code)
            return code;
        index = again;
    }
    int code = TFRD_OK;
    if (index->fingerprint != shard->index->fingerprint)
        code = file_report_change(shard->file.path, "has changed", error);
    else if (schema_add_packed(schema, (struct bytes){index->schema.data, index->schema.size}, &request->limits, error))
        code = error->code;
    if (code && !error->path[0])
        error_locate(error, shard->file.path, -1, -1);
    index_free(again);
    return code;
}

/* Every shard of a dataset has much the same schema, which the dataset holds once. */
static void drop_large_schema(struct index *index)
{
    if (index && index->schema.size >= LARGE_SCHEMA && index->path && index->storage == local_storage())
        buffer_deinit(&index->schema);
}

static void run_load(struct job *job)
{
    struct shard_scan *scan = container_of(job, struct shard_scan, job);
    scan->is_reading = true;
    scan->code = index_load(&scan->index, &scan->request, &scan->error);
    drop_large_schema(scan->index);
}

static bool reserve(struct shard_scan *scan, uint64_t bytes)
{
    scan->is_reading = false;
    bool is_granted = scan_grant_reserve(&scan->grant, bytes);
    scan->is_reading = true;
    return is_granted;
}

static bool grow(void *context, uint64_t bytes)
{
    struct shard_scan *scan = context;
    scan->grown_bytes += bytes;
    return scan->grown_bytes <= scan->limit.bytes && reserve(scan, bytes);
}

static void explain_limit(struct shard_scan *scan)
{
    const char *path = scan->shard->file.path;
    if (scan->grown_bytes > scan->limit.bytes)
        error_write(&scan->error, TFRD_ERROR_LIMIT,
                    "%s: scanning its longest record does not fit the daemon's %s, which is %s\n"
                    "  raise that in its configuration, or run `tfrd index --beside` first",
                    path, scan->limit.setting, quantity_size(scan->limit.bytes).text);
    else if (scan->grant.charge.bytes > scan->grant.scans->memory->budget.limit / 2)
        error_append(&scan->error, "\n  scanning %s needs room for its longest record: raise the daemon's memory",
                     path);
}

static void run_scan(struct job *job)
{
    struct shard_scan *scan = container_of(job, struct shard_scan, job);
    const struct shard_file *file = &scan->shard->file;
    scan_grant_init(&scan->grant, &scan->shard->catalogue->scans, file_queue(file), &scan->cancel);
    struct index_request request = scan->request;
    scan->grown_bytes = 0;
    request.reserve = grow;
    request.reserve_context = scan;
    if (reserve(scan, index_scan_memory(file, &request.limits)))
        scan->code = index_obtain(&scan->index, &request, &scan->error);
    else
        scan->code = error_memory(&scan->error);
    if (scan->code == TFRD_ERROR_LIMIT)
        explain_limit(scan);
    scan_grant_deinit(&scan->grant);
    drop_large_schema(scan->index);
}

static void submit(struct shard_scan *scan)
{
    const struct shard_file *file = &scan->shard->file;
    scan->is_reading = false;
    struct workers *workers = scan->shard->catalogue->workers;
    unsigned depth = file_queue_depth(file);
    scan->job.run = scan->must_scan ? run_scan : run_load;
    if (scan->must_scan)
        workers_submit_read(workers, WORK_SCAN, file_queue(file), MIN(depth, MOST_DISTANT_SCANS), &scan->job);
    else
        workers_submit_read(workers, WORK_OPEN, file_queue(file), MAX(depth, INDEX_LOADS), &scan->job);
}

static int adopt_index(struct shard *shard, struct index *index, tfrd_error *error)
{
    struct catalogue *catalogue = shard->catalogue;
    uint64_t bytes = index_memory(index) + index->block_count * sizeof *shard->blocks;
    catalogue->shards_scanned += index->was_scanned;
    if (memory_allow_lasting(catalogue->memory, bytes))
        shard->blocks = calloc(index->block_count + 1, sizeof *shard->blocks);
    if (!shard->blocks) {
        index_free(index);
        error_write(error, TFRD_ERROR_LIMIT, "%s: its index", shard->file.path);
        return catalogue_refuse(catalogue, bytes, error);
    }
    charge_force(&shard->charge, &catalogue->memory->budget, bytes);
    shard->index = index;
    if (index->totals.skipped)
        shard_unlist(shard); /* so that the next open looks at the damage for itself */
    return TFRD_OK;
}

static void on_scanned(struct job *job)
{
    struct shard_scan *scan = container_of(job, struct shard_scan, job);
    struct shard *shard = scan->shard;
    bool has_no_index = !scan->code && !scan->index;
    bool was_cancelled = scan->code && scan->cancel;
    if ((has_no_index || was_cancelled) && !list_is_empty(&shard->waiters)) {
        scan->must_scan |= has_no_index;
        scan->cancel = false; /* somebody may have come after the last one left */
        scan->progress = 0;
        submit(scan);
        return;
    }
    if (scan->index)
        scan->code = adopt_index(shard, scan->index, &scan->error);
    shard->scan = NULL;
    struct list waiters;
    list_init(&waiters);
    list_splice(&waiters, &shard->waiters);
    while (!list_is_empty(&waiters)) {
        struct shard_waiter *waiter = container_of(list_shift(&waiters), struct shard_waiter, link);
        waiter->done(waiter, scan->code ? &scan->error : NULL);
    }
    free(scan);
    shard_unref(shard);
}

bool shard_await(struct shard *shard, struct shard_waiter *waiter)
{
    if (!shard->scan) {
        struct shard_scan *scan = malloc(sizeof *scan);
        if (!scan)
            return false;
        *scan = (struct shard_scan){{.done = on_scanned}, shard, shard_index_request(shard)};
        scan->limit = shard->catalogue->memory->for_one;
        scan->request.cancel = &scan->cancel;
        scan->request.progress = &scan->progress;
        shard->scan = scan;
        shard_ref(shard);
        submit(scan);
    }
    waiter->shard = shard;
    list_append(&shard->waiters, &waiter->link);
    return true;
}

void shard_stop_waiting(struct shard_waiter *waiter)
{
    struct shard *shard = waiter->shard;
    list_remove(&waiter->link);
    if (shard->scan && list_is_empty(&shard->waiters))
        shard->scan->cancel = true;
}

uint64_t shard_progress(const struct shard *shard)
{
    return shard->scan ? shard->scan->progress : 0;
}

enum shard_activity shard_activity(const struct shard *shard)
{
    if (!shard->scan || !shard->scan->is_reading)
        return SHARD_QUEUED;
    return shard->scan->must_scan ? SHARD_SCANNING : SHARD_LOADING;
}
