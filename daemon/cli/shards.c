#include "cli/shards.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/cpu.h"
#include "cli/progress.h"
#include "config/config.h"
#include "shard/obtain.h"

#define MAX_THREADS 32

struct crew {
    const struct shards *shards;
    shard_work *work;
    void *context;
    atomic_size_t next;
    atomic_uint_least64_t progress;

    pthread_mutex_t lock;
    size_t failed_shard;
    tfrd_error *error;
};

int shards_init(struct shards *shards, char *const *entries, size_t count, tfrd_error *error)
{
    struct config config;
    char here[PATH_MAX], *path = config_user_path();
    int code = config_load(&config, path, error);
    *shards =
        (struct shards){.limits = config.limits,
                        .cache_folder = config.cache_folder ? strdup(config.cache_folder) : index_default_folder()};
    config_deinit(&config);
    free(path);
    struct source_request request = {(const char *const *)entries, count, getcwd(here, sizeof here) ? here : "/",
                                     .limits = shards->limits};
    if (!code)
        code = source_init(&shards->source, &request, error);
    if (shards->source.warning)
        fprintf(stderr, "tfrd: warning: %s\n", shards->source.warning);
    return code;
}

void shards_deinit(struct shards *shards)
{
    for (size_t i = 0; shards->indexes && i < shards->source.count; i++)
        index_free(shards->indexes[i]);
    free(shards->indexes);
    free(shards->cache_folder);
    source_deinit(&shards->source);
}

static void *work_through(void *argument)
{
    struct crew *crew = argument;
    size_t count = crew->shards->source.count;
    tfrd_error error;
    for (size_t shard; (shard = crew->next++) < count;) {
        if (crew->work(crew->context, shard, &crew->progress, &error) == TFRD_OK)
            continue;
        crew->next = count;
        pthread_mutex_lock(&crew->lock);
        if (shard < crew->failed_shard) {
            crew->failed_shard = shard;
            *crew->error = error;
        }
        pthread_mutex_unlock(&crew->lock);
    }
    return NULL;
}

static bool join_briefly(pthread_t thread)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec += 100000000) / 1000000000;
    until.tv_nsec %= 1000000000;
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

int shards_each(const struct shards *shards, const char *label, shard_work *work, void *context, tfrd_error *error)
{
    struct crew crew = {shards,        work, context, .lock = PTHREAD_MUTEX_INITIALIZER, .failed_shard = SIZE_MAX,
                        .error = error};
    uint64_t total = 0;
    for (size_t i = 0; i < shards->source.count; i++)
        total += shards->source.files[i].identity.size;
    pthread_t threads[MAX_THREADS];
    size_t started = 0, wanted = MIN(cpu_count() + 1, MAX_THREADS);
    while (started < MIN(wanted, shards->source.count) &&
           pthread_create(&threads[started], NULL, work_through, &crew) == 0)
        started++;
    if (!started)
        work_through(&crew);

    struct progress progress;
    progress_init(&progress, label);
    while (started) {
        started -= join_briefly(threads[started - 1]);
        progress_update(&progress, crew.progress, total);
    }
    progress_clear(&progress);
    return crew.failed_shard == SIZE_MAX ? TFRD_OK : error->code;
}

struct indexing {
    struct shards *shards;
    bool beside;
};

static int index_one(void *context, size_t shard, atomic_uint_least64_t *progress, tfrd_error *error)
{
    const struct indexing *indexing = context;
    struct shards *shards = indexing->shards;
    struct index_request request = {
        &shards->source.files[shard], shards->cache_folder, indexing->beside, shards->limits, NULL, progress};
    return index_obtain(&shards->indexes[shard], &request, error);
}

int shards_index(struct shards *shards, bool beside, tfrd_error *error)
{
    if (!(shards->indexes = calloc(shards->source.count + 1, sizeof *shards->indexes)))
        return error_memory(error);
    return shards_each(shards, "scanning", index_one, &(struct indexing){shards, beside}, error);
}

int shards_summarise(const struct shards *shards, struct summary *summary, tfrd_error *error)
{
    *summary = (struct summary){0};
    schema_init(&summary->schema);
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < shards->source.count; i++) {
        const struct index *index = shards->indexes[i];
        summary->records += index->totals.records;
        summary->skipped += index->totals.skipped;
        summary->bytes += index->totals.bytes;
        summary->stored_bytes += shards->source.files[i].identity.size;
        summary->by_compression[index->totals.compression]++;
        summary->scanned += index->was_scanned;
        summary->unsaved += !index->path;
        code = schema_add_packed(&summary->schema, (struct bytes){index->schema.data, index->schema.size},
                                 &shards->limits, error);
    }
    schema_finish(&summary->schema);
    return code;
}
