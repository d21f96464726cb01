#include "dataset/catalogue.h"

#include <assert.h>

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
