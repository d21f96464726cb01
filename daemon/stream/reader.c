#include "stream/reader.h"

static void drop(struct reader *reader, struct window *window)
{
    if (window == reader->ahead)
        reader->ahead = NULL;
    list_remove(&window->link);
    window_unref(window);
}

static void drop_all(struct reader *reader)
{
    reader->stretches.size = 0;
    while (!list_is_empty(&reader->windows))
        drop(reader, list_first(&reader->windows, struct window, link));
}

void reader_init(struct reader *reader, struct dataset *dataset, struct account *account)
{
    const struct dataset_blocks *blocks = &dataset->blocks;
    *reader = (struct reader){.owner = {dataset, account},
                              .totals = {blocks->count, blocks->records, blocks->bytes, blocks->nominal_bytes}};
    list_init(&reader->windows);
}

static void forget_order(struct reader *reader)
{
    drop_all(reader);
    deal_deinit(&reader->deals[0]);
    deal_deinit(&reader->deals[1]);
    order_deinit(&reader->order);
    charge_refund(&reader->charge);
}

void reader_deinit(struct reader *reader)
{
    forget_order(reader);
    buffer_deinit(&reader->stretches);
}

struct block_need reader_need(const struct reader *reader, struct cursor cursor)
{
    const struct dataset *dataset = reader->owner.dataset;
    struct block_need need = {0};
    uint64_t lanes = divide_up(MAX(cursor.lanes, reader->lanes), MAX(reader->nodes, 1));
    block_need_add(&need, dataset, dataset->bytes, reader->order.buffer, lanes);
    return need;
}

int reader_configure(struct reader *reader, const struct options *options, tfrd_error *error)
{
    const struct dataset *dataset = reader->owner.dataset;
    struct order order;
    reader->share = share_of(options, dataset->records);
    int code = share_check(&reader->share, error);
    if (code)
        return code;
    if (!order_init(&order, &reader->totals, options))
        return error_memory(error);
    if (reader->order.cards && order.shuffles == reader->order.shuffles && order.seed == reader->order.seed &&
        order.buffer == reader->order.buffer) {
        order_deinit(&order);
    } else {
        forget_order(reader);
        reader->order = order;
        charge_force(&reader->charge, reader->owner.account->budget, order.card_count * 32); /* with the two deals */
    }
    reader->nodes = options->nodes;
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

/* Asks for them all, so that they load side by side. */
static int request_windows(struct reader *reader, tfrd_error *error)
{
    const struct stretch *stretches = (const struct stretch *)reader->stretches.data;
    int result = TFRD_OK;
    for (size_t i = 0; i < reader->stretches.size / sizeof *stretches; i++) {
        int code = block_set_request(stretches[i].window->blocks, BLOCKS_NEEDED, error);
        if (code == TFRD_AGAIN)
            result = code;
        else if (code)
            return code;
    }
    return result;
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
        code = request_windows(reader, error);
    if (code)
        reader->stretches.size = 0;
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
    if (!reader->stretches.size)
        return;
    size_t needed = reader->stretches.size / sizeof(struct stretch);
    const struct window *last = ((const struct stretch *)reader->stretches.data)[needed - 1].window;
    if (reader->ahead && reader->ahead_of != last->serial)
        drop(reader, reader->ahead);
    if (!reader->ahead && (reader->ahead = window_after(reader, last)))
        reader->ahead_of = last->serial;

    /* The window before must be gone first, so that no more than two are ever in memory. */
    tfrd_error error; /* it is met again when the window is needed */
    if (reader->ahead && (reader->owner.live <= needed + 1 || order_fits_buffer(&reader->order)))
        (void)block_set_request(reader->ahead->blocks, BLOCKS_AHEAD, &error);
}

uint64_t reader_progress(const struct reader *reader)
{
    uint64_t progress = reader->owner.made;
    list_for_each (window, &reader->windows, struct window, link)
        progress += block_set_progress(window->blocks);
    return progress;
}
