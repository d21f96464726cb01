/* What all streams share, put together. Each part has its own functions, and knows only the parts above it here.
 * It belongs to the loop, and so does everything in this folder unless it says otherwise. */
#pragma once

#include "dataset/catalogue.h"
#include "memory/account.h"
#include "memory/block_cache.h"
#include "memory/image_set.h"

struct engine_settings {
    unsigned threads;
    uint64_t memory, spill;
    struct limits limits;
    const char *cache_folder; /* or NULL; borrowed */
};

struct engine {
    struct workers workers;
    struct memory memory;
    struct catalogue catalogue;
    struct block_cache blocks;
    struct image_sets images;
    struct accounts accounts;
    uint64_t records_served;
};

int engine_init(struct engine *engine, uv_loop_t *loop, const struct engine_settings *settings, tfrd_error *error);

/* Once every stream is closed: call until it returns true, running the loop in between. */
bool engine_wind_down(struct engine *engine);
void engine_deinit(struct engine *engine);

/* Takes the settings that can change while it runs. */
void engine_reconfigure(struct engine *engine, uint64_t memory, struct limits limits);
