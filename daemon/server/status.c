#include "server/status.h"

#include <jansson.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/json.h"
#include "server/preload.h"
#include "storage/traffic.h"

/* For want of memory, jansson leaves a field out and goes on. */
static void put_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

static void put_real(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, json_real(value));
}

static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text ? json_text(bytes_of(text)) : json_null());
}

static bool may_see(const struct session *asker, const struct session *session)
{
    return session->producer && (peer_is_administrator(&asker->peer) || asker->peer.user == session->peer.user);
}

/* A client's counts are not trusted to rise. */
static double growth(uint64_t from, uint64_t to)
{
    return to > from ? (double)(to - from) : 0;
}

static json_t *describe_trainer(const struct session *session)
{
    const struct report *earlier = &session->earlier, *latest = &session->latest;
    double seconds = (double)MAX(session_now_ms(session) - earlier->at_ms, 1) / 1000;
    struct producer_status producer = {0};
    session->producer->type->describe(session->producer, &producer);

    json_t *trainer = json_object();
    put_count(trainer, "id", session->number);
    json_object_set_new(trainer, "user", session_is_remote(session) ? json_null() : json_integer(session->peer.user));
    put_count(trainer, "pid", (uint64_t)session->peer.pid);
    put_text(trainer, "address", session_is_remote(session) ? session->peer.address : NULL);
    put_text(trainer, "source", session->source);
    put_text(trainer, "state", producer.state);
    put_text(trainer, "waits_for", producer.waits_for[0] ? producer.waits_for : NULL);
    put_count(trainer, "rank", session->options->rank);
    put_count(trainer, "world_size", session->options->world_size);
    put_count(trainer, "batch_size", session->options->batch_size);
    put_count(trainer, "epoch", session->epoch);
    put_count(trainer, "position", session->position);
    put_count(trainer, "records", latest->records);
    put_real(trainer, "records_per_second", growth(earlier->records, latest->records) / seconds);
    put_real(trainer, "waiting_share", MIN(growth(earlier->waited_us, latest->waited_us) / 1e6 / seconds, 1.0));
    put_count(trainer, "memory", session->budget.used);
    return trainer;
}

/* NULL if the asker may not see it. */
static json_t *describe_dataset(const struct session *asker, const struct list *preloads, const struct dataset *dataset)
{
    const char *name = NULL;
    size_t trainers = 0;
    list_for_each (session, &asker->sessions->open, struct session, link) {
        if (!may_see(asker, session) || !session->producer->type->reads(session->producer, dataset))
            continue;
        if (!name)
            name = session->source;
        trainers++;
    }
    list_for_each (preload, preloads, struct preload, link) {
        if (preload->dataset == dataset && peer_is_administrator(&asker->peer))
            name = preload->name;
    }
    if (!name)
        return NULL;

    json_t *object = json_object();
    put_text(object, "source", name);
    put_count(object, "shards", dataset->shard_count);
    put_count(object, "records", dataset->records);
    put_count(object, "skipped", dataset->skipped);
    put_count(object, "bytes", dataset->bytes);
    put_count(object, "trainers", trainers);
    return object;
}

static json_t *describe_memory(const struct engine *engine)
{
    json_t *memory = json_object();
    put_count(memory, "limit", engine->memory.budget.limit);
    put_count(memory, "used", engine->memory.budget.used);
    put_count(memory, "peak", engine->memory.budget.peak);
    put_count(memory, "slots", engine->accounts.slot_bytes);
    put_count(memory, "working", engine->accounts.working_bytes);
    put_count(memory, "spilled", engine->blocks.spill.used);
    put_count(memory, "spill_limit", engine->blocks.spill.limit);
    put_count(memory, "images", engine->images.budget.used);
    return memory;
}

static json_t *describe_image_cache(const struct engine *engine)
{
    uint64_t hits = engine->images.counters.hits, decodes = engine->images.counters.decodes;
    json_t *cache = json_object();
    put_count(cache, "hits", hits);
    put_count(cache, "decodes", decodes);
    put_real(cache, "hit_rate", (double)hits / (double)MAX(hits + decodes, 1));
    return cache;
}

static double seconds_of(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static json_t *describe_work(const struct engine *engine)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    json_t *work = json_object();
    put_real(work, "cpu_seconds", seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime));
    put_count(work, "disk_bytes", 512 * (uint64_t)usage.ru_inblock);
    put_count(work, "requests", traffic.requests);
    put_count(work, "retries", traffic.retries);
    put_count(work, "fetched_bytes", traffic.bytes_fetched);
    put_count(work, "disk_cache_bytes", traffic.bytes_from_disk_cache);
    put_count(work, "shards_scanned", engine->catalogue.shards_scanned);
    put_count(work, "blocks_loaded", engine->blocks.blocks_loaded);
    put_count(work, "blocks_inflated", engine->blocks.blocks_inflated);
    put_count(work, "blocks_spilled", engine->blocks.blocks_spilled);
    put_count(work, "bytes_loaded", engine->blocks.bytes_loaded);
    put_count(work, "records_served", engine->records_served);
    put_real(work, "scan_seconds", workers_busy_seconds(&engine->workers, WORK_SCAN));
    put_real(work, "load_seconds", workers_busy_seconds(&engine->workers, WORK_LOAD));
    put_real(work, "fill_seconds", workers_busy_seconds(&engine->workers, WORK_FILL));
    return work;
}

static json_t *describe_daemon(const struct session *asker, const struct status_subject *subject)
{
    const struct engine *engine = subject->engine;
    json_t *datasets = json_array();
    list_for_each (dataset, &engine->catalogue.datasets, struct dataset, link)
        json_array_append_new(datasets, describe_dataset(asker, subject->preloads, dataset));
    json_t *trainers = json_array();
    list_for_each (session, &asker->sessions->open, struct session, link) {
        if (may_see(asker, session))
            json_array_append_new(trainers, describe_trainer(session));
    }

    json_t *daemon = json_object();
    put_text(daemon, "version", TFRD_BUILD_VERSION);
    put_count(daemon, "pid", (uint64_t)getpid());
    put_real(daemon, "uptime_seconds", (double)(session_now_ms(asker) - subject->started_ms) / 1000);
    put_count(daemon, "threads", engine->workers.threads);
    json_object_set_new(daemon, "memory", describe_memory(engine));
    json_object_set_new(daemon, "image_cache", describe_image_cache(engine));
    json_object_set_new(daemon, "work", describe_work(engine));
    json_object_set_new(daemon, "datasets", datasets);
    json_object_set_new(daemon, "trainers", trainers);
    return daemon;
}

int status_send(struct session *asker, const struct status_subject *subject, tfrd_error *error)
{
    json_t *status = describe_daemon(asker, subject);
    char *text = json_dumps(status, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(status);
    if (!text)
        return error_memory(error);
    writer_put_text(session_begin_message(asker, "status"), "json", text);
    session_end_message(asker);
    free(text);
    return TFRD_OK;
}
