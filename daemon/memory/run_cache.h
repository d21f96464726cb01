/* Runs of the arena, each charged to the budget. A run that is given up keeps its pages for a while, so that the next
 * block of its size takes no faults. */
#pragma once

#include "base/memory.h"
#include "memory/arena.h"

#define SMALLEST_RUN (4 * ARENA_UNIT)

struct run_cache {
    struct memory *memory;
    struct arena arena;
    struct list spare_runs;
    struct reclaimer reclaimer;
};

struct arena_run {
    struct run_cache *cache;
    uint8_t *data;
    size_t size;
    bool is_populated; /* belongs to the job that fills it */
    struct list spare_link;
    uint64_t spare_since_ms;
    struct charge charge;
    struct cleanup cleanup;
};

void run_cache_init(struct run_cache *cache, struct memory *memory);
void run_cache_deinit(struct run_cache *cache);

/* A spare run of this size, which is charged already; or NULL. */
struct arena_run *run_cache_take_spare(struct run_cache *cache, size_t size);

/* Charges it whatever the limit. NULL if the arena cannot serve. */
struct arena_run *run_cache_take_new(struct run_cache *cache, size_t size);

void arena_run_give_up(struct arena_run *run);
