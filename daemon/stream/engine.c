#include "stream/engine.h"

int engine_init(struct engine *engine, uv_loop_t *loop, const struct engine_settings *settings, tfrd_error *error)
{
    *engine = (struct engine){0};
    int failure = workers_init(&engine->workers, loop, settings->threads);
    if (failure)
        return error_system(error, failure, "cannot start the workers");
    memory_init(&engine->memory, &engine->workers, settings->memory);
    catalogue_init(&engine->catalogue, &engine->memory, settings->limits, settings->cache_folder);
    block_cache_init(&engine->blocks, &engine->catalogue, settings->spill);
    datasets_init(&engine->catalogue);
    image_sets_init(&engine->images, &engine->memory);
    accounts_init(&engine->accounts, &engine->memory, &engine->blocks);
    return TFRD_OK;
}

void engine_reconfigure(struct engine *engine, uint64_t memory, struct limits limits)
{
    engine->catalogue.limits = limits;
    memory_set_limit(&engine->memory, memory);
    image_sets_update_limit(&engine->images);
}

bool engine_wind_down(struct engine *engine)
{
    workers_run_deferred(&engine->workers);
    memory_wind_down(&engine->memory);
    size_t pending = 0;
    for (enum work_kind kind = 0; kind < WORK_KINDS; kind++)
        pending += workers_pending(&engine->workers, kind);
    return pending == 0;
}

void engine_deinit(struct engine *engine)
{
    workers_deinit(&engine->workers);
    image_sets_deinit(&engine->images);
    block_cache_deinit(&engine->blocks);
    catalogue_deinit(&engine->catalogue);
    memory_deinit(&engine->memory);
}
