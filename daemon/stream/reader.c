#include "stream/reader.h"

#include "proto/quantity.h"

#define IDLE_MS 1000
#define AHEAD_RETRY_TURNS 64

static struct engine *engine_of(const struct reader *reader)
{
    return reader->owner.dataset->engine;
}

static void drop(struct reader *reader, struct window *window)
{
    if (window == reader->ahead)
        reader->ahead = NULL;
    window_abandon(window);
}

static void drop_all(struct reader *reader)
{
    reader->stretches.size = 0;
    while (!list_is_empty(&reader->windows))
        drop(reader, list_first(&reader->windows, struct window, link));
}

static bool is_pinned(const struct window *window)
{
    return window->state == WINDOW_LOADING || window->state == WINDOW_READY;
}

static bool give_up(struct holder *holder, enum pressure pressure)
{
    struct reader *reader = container_of(holder, struct reader, holder);
    bool holds = false;
    list_for_each (window, &reader->windows, struct window, link)
        holds |= is_pinned(window);
    if (!holds)
        return false;

    bool has_had_turn = reader->turn > reader->pinned_at_turn;
    bool is_idle = !list_is_empty(&holder->waiting_link) ||
                   (has_had_turn && uv_now(engine_of(reader)->loop) - reader->used_ms > IDLE_MS);
    if ((pressure >= PRESSURE_IDLE && is_idle) || (pressure == PRESSURE_ALL && has_had_turn))
        drop_all(reader);
    else if (reader->ahead && is_pinned(reader->ahead))
        drop(reader, reader->ahead);
    reader->ahead_retry = reader->turn + AHEAD_RETRY_TURNS;
    return true;
}

static void retry(struct holder *holder, bool is_hopeless)
{
    struct reader *reader = container_of(holder, struct reader, holder);
    reader->is_hopeless = is_hopeless;
    reader->owner.on_change(&reader->owner);
}

void reader_init(struct reader *reader, struct dataset *dataset, struct budget *budget, bool caches,
                 void (*on_change)(struct window_owner *owner))
{
    *reader = (struct reader){.owner = {dataset, budget, caches, .on_change = on_change},
                              .holder = {.give_up = give_up, .retry = retry}};
    list_init(&reader->windows);
    list_init(&reader->holder.waiting_link);
    list_append(&dataset->engine->holders, &reader->holder.link);
}

static void forget_order(struct reader *reader)
{
    engine_stop_waiting(engine_of(reader), &reader->holder);
    drop_all(reader);
    deal_deinit(&reader->deals[0]);
    deal_deinit(&reader->deals[1]);
    order_deinit(&reader->order);
    charge_refund(&reader->charge);
}

void reader_deinit(struct reader *reader)
{
    forget_order(reader);
    list_remove(&reader->holder.link);
    buffer_deinit(&reader->stretches);
}

static int refuse_windows(const struct reader *reader, uint64_t needed, const char *room, uint64_t limit,
                          tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_LIMIT,
        "a shuffle buffer of %s needs %s, which does not fit %s, %s\n"
        "  lower shuffle_buffer, or give the daemon more with `tfrd serve --memory` or in its configuration",
        quantity_size(MIN(reader->order.buffer, reader->owner.dataset->bytes)).text, quantity_size(needed).text, room,
        quantity_size(limit).text);
}

/* A batch can span two windows, so two must fit beside the slots. Mapped blocks must fit the page cache. */
int reader_check_memory(const struct reader *reader, tfrd_error *error)
{
    const struct dataset *dataset = reader->owner.dataset;
    const struct engine *engine = dataset->engine;
    const struct budget *budget = reader->owner.budget;
    uint64_t cost = 0;
    for (size_t i = 0; i < dataset->shard_count; i++) {
        for (uint32_t block = 0; block < dataset->shards[i]->index->block_count; block++)
            cost += buffer_full_cost(dataset->shards[i], block);
    }
    uint64_t window = MIN(reader->order.buffer, dataset->bytes);
    uint64_t rounds = divide_up(dataset->bytes, window), needed = rounds <= 2 ? cost : 2 * (cost / rounds);
    uint64_t limit = MIN(budget->limit, engine->budget.limit);
    if (window > engine->machine_memory)
        return refuse_windows(reader, window, "the machine's memory", engine->machine_memory, error);
    if (needed + budget->used > limit)
        return refuse_windows(reader, needed + budget->used,
                              limit < engine->budget.limit ? "the daemon's client_memory" : "the daemon's memory",
                              limit, error);
    return TFRD_OK;
}

int reader_configure(struct reader *reader, const struct options *options, tfrd_error *error)
{
    const struct dataset *dataset = reader->owner.dataset;
    struct order order;
    reader->share = share_of(options, dataset->records);
    int code = share_check(&reader->share, error);
    if (code)
        return code;
    if (!order_init(&order, &dataset->blocks, options))
        return error_memory(error);
    if (reader->order.cards && order.shuffles == reader->order.shuffles && order.seed == reader->order.seed &&
        order.buffer == reader->order.buffer) {
        order_deinit(&order);
    } else {
        forget_order(reader);
        reader->order = order;
        charge_force(&reader->charge, reader->owner.budget, order.card_count * 32); /* with the two deals */
        if ((code = reader_check_memory(reader, error))) {
            forget_order(reader);
            return code;
        }
    }
    reader->lanes = order_lanes(&reader->order, options->nodes);
    return TFRD_OK;
}

static const struct deal *deal_for(struct reader *reader, uint64_t epoch, uint64_t lanes)
{
    struct deal *deal = &reader->deals[epoch % 2];
    if (deal->cards && deal->epoch == epoch && deal->lanes == lanes)
        return deal;
    deal_deinit(deal);
    return deal_init(deal, &reader->order, epoch, lanes) ? deal : NULL;
}

static struct window *window_for(struct reader *reader, const struct deal *deal, uint64_t place)
{
    list_for_each (window, &reader->windows, struct window, link) {
        if (window->epoch == deal->epoch && window->lanes == deal->lanes && place - window->start < window->count)
            return window;
    }
    struct window *window = window_new(&reader->owner, deal, deal_window_at(deal, place));
    if (window)
        list_append(&reader->windows, &window->link);
    return window;
}

static bool list_stretches(struct reader *reader, struct cursor cursor, const struct share_step *step)
{
    const struct deal *deal = deal_for(reader, cursor.epoch, cursor.lanes);
    struct run run;
    reader->stretches.size = 0;
    for (struct run_cursor at = {0}; deal && deal_next_run(deal, cursor.position, step, &at, &run);) {
        while (run.count) {
            struct stretch stretch = {window_for(reader, deal, run.start)};
            if (!stretch.window)
                return false;
            stretch.first = run.start - stretch.window->start;
            stretch.count = MIN(run.count, stretch.window->count - stretch.first);
            stretch.window->last_used = reader->visit;
            run = (struct run){run.start + stretch.count, run.count - stretch.count};
            if (!buffer_append(&reader->stretches, &stretch, sizeof stretch))
                return false;
        }
    }
    return deal;
}

static int pin_needed(struct reader *reader, struct window *window, tfrd_error *error)
{
    struct engine *engine = engine_of(reader);
    bool is_turn = engine_is_turn_of(engine, &reader->holder);
    reader->pinned_at_turn = reader->turn;
    if ((is_turn || window_cost(window) == 0) && window_pin(window))
        return TFRD_OK;
    reader->holder.wanted = window_cost(window);
    if (reader->ahead)
        drop(reader, reader->ahead);
    if (!reader->is_hopeless) {
        engine_wait(engine, &reader->holder);
        return TFRD_AGAIN;
    }
    engine_stop_waiting(engine, &reader->holder);
    return refuse_windows(reader, reader->holder.wanted, "what is left of the daemon's memory",
                          engine->budget.limit - MIN(engine->budget.used, engine->budget.limit), error);
}

static int ready_windows(struct reader *reader, tfrd_error *error)
{
    const struct stretch *stretches = (const struct stretch *)reader->stretches.data;
    bool is_ready = true;
    for (size_t i = 0; i < reader->stretches.size / sizeof *stretches; i++) {
        struct window *window = stretches[i].window;
        int code = window->state == WINDOW_CHECKED ? pin_needed(reader, window, error) : TFRD_OK;
        if (code)
            return code;
        if (window->state == WINDOW_FAILED) {
            engine_stop_waiting(engine_of(reader), &reader->holder);
            return window->error ? (*error = *window->error).code : error_memory(error);
        }
        is_ready &= window->state == WINDOW_READY;
    }
    engine_stop_waiting(engine_of(reader), &reader->holder);
    return is_ready ? TFRD_OK : TFRD_AGAIN;
}

int reader_find(struct reader *reader, struct cursor cursor, const struct share_step *step, tfrd_error *error)
{
    reader->visit++;
    int code = list_stretches(reader, cursor, step) ? TFRD_OK : error_memory(error);
    if (reader->ahead && reader->ahead->last_used == reader->visit)
        reader->ahead = NULL;
    list_for_each (window, &reader->windows, struct window, link) {
        if (window->last_used != reader->visit && window != reader->ahead)
            drop(reader, window);
    }
    if (!code)
        code = ready_windows(reader, error);
    if (code)
        reader->stretches.size = 0;
    reader->turn += code == TFRD_OK;
    reader->used_ms = uv_now(engine_of(reader)->loop);
    reader->is_hopeless = false;
    return code;
}

/* The next window of the lane, or the one in which this rank starts the next epoch. */
static struct window *window_after(struct reader *reader, const struct window *window)
{
    const struct deal *deal = deal_for(reader, window->epoch, window->lanes);
    if (!deal)
        return NULL;
    uint64_t end = window->start + window->count, lane = 0;
    while (deal_lane_start(deal, lane) < end)
        lane++;
    if (deal_lane_start(deal, lane) > end)
        return window_for(reader, deal, end);

    struct share_step step = share_step(&reader->share, 0);
    struct run run;
    deal = deal_for(reader, window->epoch + 1, reader->lanes);
    return deal && deal_next_run(deal, 0, &step, &(struct run_cursor){0}, &run) ? window_for(reader, deal, run.start)
                                                                                : NULL;
}

void reader_look_ahead(struct reader *reader)
{
    if (!reader->stretches.size || reader->turn < reader->ahead_retry)
        return;
    size_t needed = reader->stretches.size / sizeof(struct stretch);
    const struct window *last = ((const struct stretch *)reader->stretches.data)[needed - 1].window;
    if (reader->ahead && reader->ahead_of != last->serial)
        drop(reader, reader->ahead);
    if (!reader->ahead && (reader->ahead = window_after(reader, last)))
        reader->ahead_of = last->serial;

    /* The window before must be gone first, so that no more than two are ever in memory. */
    struct window *ahead = reader->ahead;
    if (!ahead || ahead->state != WINDOW_CHECKED ||
        (reader->owner.live > needed + 1 && !order_fits_buffer(&reader->order)))
        return;
    if (!list_is_empty(&engine_of(reader)->waiters) || !window_pin(ahead))
        reader->ahead_retry = reader->turn + AHEAD_RETRY_TURNS;
}

uint64_t reader_progress(const struct reader *reader)
{
    uint64_t progress =
        reader->turn + (list_is_empty(&reader->holder.waiting_link) ? 0 : uv_now(engine_of(reader)->loop));
    list_for_each (window, &reader->windows, struct window, link)
        progress += window->loaded + window->state;
    return progress;
}
