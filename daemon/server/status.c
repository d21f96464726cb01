#include "server/status.h"

#include <jansson.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/json.h"
#include "server/preload.h"

#define NUMBER(value) ((json_int_t)MIN((uint64_t)(value), INT64_MAX))

static bool may_see(const struct session *asker, const struct session *session)
{
    return session->source[0] && (peer_is_administrator(&asker->peer) || asker->peer.user == session->peer.user);
}

static json_t *describe_trainer(const struct session *session)
{
    const struct report *then = &session->reports[0], *latest = &session->reports[2];
    double seconds = (double)MAX(uv_now(&session->server->loop) - then->at_ms, 1) / 1000;
    double rate = (double)(latest->records - MIN(then->records, latest->records)) / seconds;
    double waiting = (double)(latest->waited_us - MIN(then->waited_us, latest->waited_us)) / 1e6 / seconds;
    const struct options *options = session->options;
    bool is_remote = session->peer.user == REMOTE_USER;
    return json_pack("{sI so sI so so ss sI sI sI sI sI sI sf sf sI}", "id", NUMBER(session->number), "user",
                     is_remote ? json_null() : json_integer(session->peer.user), "pid", NUMBER(session->peer.pid),
                     "address", is_remote ? json_string(session->peer.address) : json_null(), "source",
                     json_text(bytes_of(session->source)), "state",
                     session->opening ? "opening"
                     : session->relay ? "relaying"
                                      : "open",
                     "rank", NUMBER(options->rank), "world_size", NUMBER(options->world_size), "batch_size",
                     NUMBER(options->batch_size), "epoch", NUMBER(session->epoch), "position",
                     NUMBER(session->position), "records", NUMBER(latest->records), "records_per_second", rate,
                     "waiting_share", MIN(waiting, 1.0), "memory", NUMBER(session->budget.used));
}

/* NULL if the asker may not see it. */
static json_t *describe_dataset(const struct session *asker, const struct dataset *dataset)
{
    const char *name = NULL;
    size_t trainers = 0;
    list_for_each (session, &asker->server->sessions, struct session, link) {
        if (session->stream && session->stream->dataset == dataset && may_see(asker, session) && trainers++ == 0)
            name = session->source;
    }
    list_for_each (preload, &asker->server->preloads, struct preload, link) {
        if (preload->dataset == dataset && peer_is_administrator(&asker->peer))
            name = preload->name;
    }
    if (!name)
        return NULL;
    return json_pack("{so sI sI sI sI sI}", "source", json_text(bytes_of(name)), "shards", NUMBER(dataset->shard_count),
                     "records", NUMBER(dataset->records), "skipped", NUMBER(dataset->skipped), "bytes",
                     NUMBER(dataset->bytes), "trainers", NUMBER(trainers));
}

static json_t *describe_work(const struct engine *engine)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double cpu = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                 (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    return json_pack("{sf sI sI sI sI sI sI sf sf sf}", "cpu_seconds", cpu, "disk_bytes",
                     NUMBER(512 * usage.ru_inblock), "shards_scanned", NUMBER(engine->catalogue.shards_scanned),
                     "blocks_loaded", NUMBER(engine->blocks.blocks_loaded), "blocks_inflated",
                     NUMBER(engine->blocks.blocks_inflated), "bytes_loaded", NUMBER(engine->blocks.bytes_loaded),
                     "records_served", NUMBER(engine->records_served), "scan_seconds",
                     workers_busy_seconds(&engine->workers, WORK_SCAN), "load_seconds",
                     workers_busy_seconds(&engine->workers, WORK_LOAD), "fill_seconds",
                     workers_busy_seconds(&engine->workers, WORK_FILL));
}

static json_t *describe_daemon(const struct session *asker)
{
    struct server *server = asker->server;
    struct engine *engine = &server->engine;
    json_t *datasets = json_array(), *trainers = json_array();
    list_for_each (dataset, &engine->catalogue.datasets, struct dataset, link)
        json_array_append_new(datasets, describe_dataset(asker, dataset));
    list_for_each (session, &server->sessions, struct session, link) {
        if (may_see(asker, session))
            json_array_append_new(trainers, describe_trainer(session));
    }
    uint64_t hits = engine->images.counters.hits, decodes = engine->images.counters.decodes;
    return json_pack("{ss sI sf sI s{sI sI sI sI sI} s{sI sI sf} so so so}", "version", TFRD_BUILD_VERSION, "pid",
                     NUMBER(getpid()), "uptime_seconds", (double)(uv_now(&server->loop) - server->started_ms) / 1000,
                     "threads", NUMBER(engine->workers.threads), "memory", "limit", NUMBER(engine->memory.budget.limit),
                     "used", NUMBER(engine->memory.budget.used), "peak", NUMBER(engine->memory.budget.peak), "slots",
                     NUMBER(engine->slabs.bytes), "images", NUMBER(engine->images.budget.used), "image_cache", "hits",
                     NUMBER(hits), "decodes", NUMBER(decodes), "hit_rate",
                     (double)hits / (double)MAX(hits + decodes, 1), "work", describe_work(engine), "datasets", datasets,
                     "trainers", trainers);
}

int status_send(struct session *asker, tfrd_error *error)
{
    json_t *status = describe_daemon(asker);
    char *text = json_dumps(status, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(status);
    if (!text)
        return error_memory(error);
    writer_begin(&asker->connection.output, "status");
    writer_put_text(&asker->connection.output, "json", text);
    session_end_message(asker);
    free(text);
    return TFRD_OK;
}
