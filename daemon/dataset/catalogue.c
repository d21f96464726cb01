#include "dataset/catalogue.h"

#include <assert.h>

#include "proto/quantity.h"

void catalogue_init(struct catalogue *catalogue, struct memory *memory, struct limits limits, const char *cache_folder)
{
    *catalogue = (struct catalogue){
        .workers = memory->workers, .memory = memory, .limits = limits, .cache_folder = cache_folder};
    list_init(&catalogue->datasets);
    scan_memory_init(&catalogue->scans, memory);
}

void catalogue_deinit(struct catalogue *catalogue)
{
    assert(list_is_empty(&catalogue->datasets) && catalogue->shards.count == 0);
    scan_memory_deinit(&catalogue->scans);
    map_deinit(&catalogue->shards);
}

int catalogue_refuse(const struct catalogue *catalogue, uint64_t bytes, tfrd_error *error)
{
    bool may_fit_later = memory_may_allow_later(catalogue->memory, bytes);
    error_append(error,
                 " does not fit what is left of the daemon's memory, which is %s\n"
                 "  %sraise memory in its configuration, or `tfrd serve --memory`",
                 quantity_size(catalogue->memory->budget.limit).text, may_fit_later ? "close some loaders, " : "");
    error->code = may_fit_later ? TFRD_AGAIN : TFRD_ERROR_LIMIT;
    return error->code;
}
