#include "stream/engine.h"

#include <malloc.h>

#include "base/cgroup.h"
#include "stream/batch.h"
#include "stream/buffer.h"
#include "stream/dataset.h"
#include "stream/image_set.h"

#define RETRY_MS 50
#define PATIENCE_MS 3000 /* before a waiter takes from a stream that is at work */
#define TIDY_MS 1000

static void clear_litter(struct job *job, void **local)
{
    (void)local;
    struct engine *engine = container_of(job, struct engine, litter_job);
    list_for_each (litter, &engine->litter_in_hand, struct litter, link)
        litter->clear(litter);
    if (engine->trims)
        malloc_trim(0);
}

static void start_clearing(struct engine *engine)
{
    bool is_busy = !list_is_empty(&engine->litter_in_hand) || engine->trims;
    if (is_busy || (list_is_empty(&engine->litter) && !engine->wants_trim))
        return;
    list_splice(&engine->litter_in_hand, &engine->litter);
    engine->trims = engine->wants_trim;
    engine->wants_trim = false;
    pool_submit(&engine->loaders, &engine->litter_job);
}

static void on_litter_cleared(struct job *job)
{
    struct engine *engine = container_of(job, struct engine, litter_job);
    struct list cleared;
    list_init(&cleared);
    list_splice(&cleared, &engine->litter_in_hand);
    engine->trims = false;
    while (!list_is_empty(&cleared)) {
        struct litter *litter = container_of(list_shift(&cleared), struct litter, link);
        litter->forget(litter);
    }
    start_clearing(engine);
}

void engine_discard(struct engine *engine, struct litter *litter)
{
    list_append(&engine->litter, &litter->link);
    start_clearing(engine);
}

static void do_chores(uv_prepare_t *handle)
{
    struct engine *engine = container_of(handle, struct engine, before_waiting);
    while (!list_is_empty(&engine->chores)) {
        struct chore *chore = container_of(list_shift(&engine->chores), struct chore, link);
        chore->run(chore);
    }
}

void engine_schedule(struct engine *engine, struct chore *chore)
{
    if (list_is_empty(&chore->link))
        list_append(&engine->chores, &chore->link);
}

static void on_tidy(uv_timer_t *timer)
{
    struct engine *engine = container_of(timer, struct engine, tidy_timer);
    bool has_more = image_sets_expire(engine, false);
    has_more |= buffer_expire_spare_runs(engine);
    engine->wants_trim = list_is_empty(&engine->holders);
    start_clearing(engine);
    if (has_more)
        engine_tidy_later(engine);
}

void engine_tidy_later(struct engine *engine)
{
    if (!engine->is_closing && !uv_is_active((uv_handle_t *)&engine->tidy_timer))
        uv_timer_start(&engine->tidy_timer, on_tidy, TIDY_MS, 0);
}

static uint64_t shortfall(struct engine *engine, uint64_t bytes)
{
    uint64_t wanted = engine->budget.used + bytes, limit = engine->budget.limit;
    return wanted > limit ? wanted - limit : 0;
}

bool engine_make_room(struct engine *engine, uint64_t bytes)
{
    if (bytes > engine->budget.limit)
        return false;
    while (shortfall(engine, bytes)) {
        if (!buffer_free_spare_run(engine) && !buffer_evict(engine) && !datasets_free_idle(engine) &&
            !image_sets_shrink(engine, shortfall(engine, bytes)))
            return false;
    }
    return true;
}

/* Says whether another holder has blocks, which it may free later. */
static bool press(struct engine *engine, uint64_t bytes, enum pressure most, const struct holder *asker)
{
    bool others_hold = false;
    for (int pressure = PRESSURE_SPARE; pressure <= (int)most; pressure++) {
        list_for_each (holder, &engine->holders, struct holder, link) {
            if (engine_make_room(engine, bytes))
                return true;
            others_hold |= holder != asker && holder->give_up(holder, (enum pressure)pressure);
        }
    }
    return others_hold;
}

bool engine_force_room(struct engine *engine, uint64_t bytes, enum pressure pressure, const struct holder *asker)
{
    if (bytes <= engine->budget.limit && !engine_make_room(engine, bytes))
        press(engine, bytes, pressure, asker);
    return engine_make_room(engine, bytes);
}

static void on_retry(uv_timer_t *timer)
{
    struct engine *engine = container_of(timer, struct engine, retry_timer);
    if (list_is_empty(&engine->waiters)) {
        uv_timer_stop(timer);
        return;
    }
    struct holder *first = list_first(&engine->waiters, struct holder, waiting_link);
    bool is_impatient = uv_now(engine->loop) - first->waiting_since_ms > PATIENCE_MS;
    bool is_quiet = engine->fillers.pending + engine->loaders.pending == 0;
    bool others_hold = press(engine, first->wanted, is_impatient ? PRESSURE_ALL : PRESSURE_IDLE, first);
    first->retry(first, is_quiet && !others_hold);
}

void engine_wait(struct engine *engine, struct holder *holder)
{
    if (!list_is_empty(&holder->waiting_link))
        return;
    holder->waiting_since_ms = uv_now(engine->loop);
    list_append(&engine->waiters, &holder->waiting_link);
    engine_note_freed(engine);
}

void engine_stop_waiting(struct engine *engine, struct holder *holder)
{
    if (list_is_empty(&holder->waiting_link))
        return;
    list_remove(&holder->waiting_link);
    engine_note_freed(engine);
}

bool engine_is_turn_of(const struct engine *engine, const struct holder *holder)
{
    return list_is_empty(&engine->waiters) || engine->waiters.next == &holder->waiting_link;
}

void engine_note_freed(struct engine *engine)
{
    if (!list_is_empty(&engine->waiters))
        uv_timer_start(&engine->retry_timer, on_retry, 1, RETRY_MS);
}

void engine_set_memory(struct engine *engine, uint64_t memory)
{
    engine->settings.memory = memory;
    engine->budget.limit = memory;
    engine->image_budget.limit = memory - memory / 8;
    engine_make_room(engine, 0);
}

int engine_init(struct engine *engine, uv_loop_t *loop, const struct engine_settings *settings, tfrd_error *error)
{
    *engine = (struct engine){.loop = loop,
                              .settings = *settings,
                              .machine_memory = cgroup_memory(),
                              .litter_job = {.run = clear_litter, .done = on_litter_cleared}};
    engine->arena.size = 3 * MIN(settings->memory, engine->machine_memory);
    struct list *lists[] = {&engine->datasets,        &engine->image_sets, &engine->idle_blocks, &engine->spare_runs,
                            &engine->loading_windows, &engine->holders,    &engine->waiters,     &engine->litter,
                            &engine->litter_in_hand,  &engine->chores};
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        list_init(lists[i]);
    budget_init(&engine->budget, NULL, 0);
    budget_init(&engine->image_budget, &engine->budget, 0);
    engine_set_memory(engine, settings->memory);
    uv_timer_init(loop, &engine->retry_timer);
    uv_timer_init(loop, &engine->tidy_timer);
    uv_prepare_init(loop, &engine->before_waiting);
    uv_prepare_start(&engine->before_waiting, do_chores);

    /* Loaders and scanners wait for disks, so there are more of them than cores. */
    unsigned threads = settings->threads;
    int number = pool_init(&engine->fillers, loop, "tfrd-fill", threads, fill_job_free_local);
    if (number || (number = pool_init(&engine->loaders, loop, "tfrd-load", 2 * threads + 4, NULL)) ||
        (number = pool_init(&engine->scanners, loop, "tfrd-scan", 2 * threads + 12, NULL)))
        return error_system(error, number, "cannot start the workers");
    return TFRD_OK;
}

bool engine_wind_down(struct engine *engine)
{
    engine->is_closing = true;
    do_chores(&engine->before_waiting);
    while (datasets_free_idle(engine) || buffer_free_spare_run(engine))
        ;
    image_sets_expire(engine, true);
    return engine->fillers.pending + engine->loaders.pending + engine->scanners.pending == 0;
}

void engine_deinit(struct engine *engine)
{
    pool_deinit(&engine->fillers);
    pool_deinit(&engine->loaders);
    pool_deinit(&engine->scanners);
    uv_close((uv_handle_t *)&engine->retry_timer, NULL);
    uv_close((uv_handle_t *)&engine->tidy_timer, NULL);
    uv_close((uv_handle_t *)&engine->before_waiting, NULL);
    map_deinit(&engine->shards);
    arena_deinit(&engine->arena);
    budget_deinit(&engine->image_budget);
    budget_deinit(&engine->budget);
}
