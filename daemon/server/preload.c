#include "server/preload.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "config/storage.h"
#include "server/access.h"

static void on_opened(void *context, struct opened *opened, const tfrd_error *error)
{
    struct preload *preload = context;
    preload->task = NULL;
    if (!opened) {
        log_warning("dataset %s: %s", preload->name, error->message);
        return;
    }
    const struct dataset *dataset = preload->dataset = opened->dataset;
    plan_free(opened->plan);
    log_write(dataset->skipped ? LOG_PRIORITY_WARNING : LOG_PRIORITY_INFO,
              "dataset %s is ready: %" PRIu64 " records in %zu shards, and %" PRIu64 " damaged", preload->name,
              dataset->records, dataset->shard_count, dataset->skipped);
}

static void start(struct list *preloads, struct catalogue *catalogue, const struct config *config,
                  const struct grant *dataset)
{
    struct open_request request = {.skip = true};
    struct preload *preload = calloc(1, sizeof *preload);
    if (!preload)
        return;
    preload->name = strdup(dataset->name);
    if (!preload->name || !access_dataset(&request, dataset) ||
        !config_settings_of_service(config, &request.storage_settings)) {
        open_request_deinit(&request);
        free(preload->name);
        free(preload);
        return;
    }
    request.batch_size = request.feature_count > 0; /* so that a mistake in the features shows in the log */
    list_append(preloads, &preload->link);
    preload->task = open_start(catalogue, &request, on_opened, preload);
}

void preloads_start(struct list *preloads, struct catalogue *catalogue, const struct config *config)
{
    preloads_stop(preloads);
    for (size_t i = 0; i < config->grant_count; i++) {
        if (config->grants[i].is_dataset)
            start(preloads, catalogue, config, &config->grants[i]);
    }
}

void preloads_stop(struct list *preloads)
{
    while (!list_is_empty(preloads)) {
        struct preload *preload = container_of(list_shift(preloads), struct preload, link);
        if (preload->task)
            open_cancel(preload->task);
        dataset_unref(preload->dataset);
        free(preload->name);
        free(preload);
    }
}
