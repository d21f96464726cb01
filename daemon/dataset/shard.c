#include "dataset/shard.h"

#include <stdlib.h>
#include <xxhash.h>

#include "proto/quantity.h"
#include "shard/obtain.h"

#define TINY_SHARD (256 * KiB) /* is copied, to spare a mapping */

struct shard_scan {
    struct job job;
    struct shard *shard;
    struct index_request request;
    atomic_bool cancel;
    atomic_uint_least64_t progress;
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
    if (file_copy(&shard->file, file) && memory_make_room(catalogue->memory, size, RECLAIM_IDLE) &&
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

void shard_unref(struct shard *shard)
{
    if (--shard->references)
        return;
    shard_unlist(shard);
    index_free(shard->index);
    file_deinit(&shard->file);
    charge_refund(&shard->charge);
    free(shard->blocks);
    free(shard);
}

struct index_request shard_index_request(const struct shard *shard)
{
    return (struct index_request){&shard->file, shard->catalogue->cache_folder, .limits = shard->catalogue->limits};
}

static void run_scan(struct job *job, void **local)
{
    (void)local;
    struct shard_scan *scan = container_of(job, struct shard_scan, job);
    scan->code = index_obtain(&scan->index, &scan->request, &scan->error);
}

static int adopt_index(struct shard *shard, struct index *index, tfrd_error *error)
{
    struct catalogue *catalogue = shard->catalogue;
    uint64_t bytes = index_memory(index) + index->block_count * sizeof *shard->blocks;
    catalogue->shards_scanned += index->was_scanned;
    if (!memory_make_room(catalogue->memory, bytes, RECLAIM_IDLE) ||
        !(shard->blocks = calloc(index->block_count + 1, sizeof *shard->blocks))) {
        index_free(index);
        return error_set(error, TFRD_ERROR_LIMIT,
                         "%s: its index does not fit what is left of the daemon's %s\n"
                         "  raise memory in its configuration, or `tfrd serve --memory`",
                         shard->file.path, quantity_size(catalogue->memory->budget.limit).text);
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
    if (scan->code && scan->cancel && !list_is_empty(&shard->waiters)) {
        scan->cancel = false; /* somebody came after the last one left */
        scan->progress = 0;
        workers_submit(shard->catalogue->workers, WORK_SCAN, job);
        return;
    }
    if (!scan->code)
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
        struct shard_scan *scan = shard->scan = malloc(sizeof *scan);
        if (!scan)
            return false;
        *scan = (struct shard_scan){{.run = run_scan, .done = on_scanned}, shard, shard_index_request(shard)};
        scan->request.cancel = &scan->cancel;
        scan->request.progress = &scan->progress;
        shard_ref(shard);
        workers_submit(shard->catalogue->workers, WORK_SCAN, &scan->job);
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
