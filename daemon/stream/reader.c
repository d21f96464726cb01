#include "stream/reader.h"

#include <assert.h>

void reader_init(struct reader *reader, const struct dataset *dataset, const struct rows *rows, struct account *account)
{
    *reader = (struct reader){0};
    dealer_init(&reader->dealer, dataset, rows, 0, false, account);
}

void reader_close(struct reader *reader)
{
    dealer_forget(&reader->dealer);
    selection_list_deinit(&reader->list);
}

bool reader_is_busy(const struct reader *reader)
{
    return dealer_is_busy(&reader->dealer);
}

int reader_configure(struct reader *reader, const struct options *options, tfrd_error *error)
{
    const struct block_totals *totals = &reader->dealer.totals;
    reader->share = share_of(options, total_records(totals));
    int code = share_check(&reader->share, error);
    if (code)
        return code;
    dealer_set_order(&reader->dealer, options->shuffle, options->seed);
    reader->seed = options->seed;
    reader->nodes = options->nodes;
    reader->form.buffer = order_window_bytes(totals, options);
    reader->form.lanes = options->shuffle ? count_lanes(totals, reader->form.buffer, options->nodes) : 1;
    reader->has_found = false;

    uint64_t windows = divide_up(total_bytes(totals), reader->form.buffer);
    reader->window_steps = 0;
    if (options->shuffle && windows > 1)
        reader->window_steps = MAX(share_steps(&reader->share) * reader->form.lanes / windows, 1);
    return TFRD_OK;
}

static bool are_possible_lanes(const struct reader *reader, uint64_t lanes)
{
    if (!reader->dealer.shuffles || lanes > ORDER_MAX_LANES)
        return lanes == 1;
    return count_lanes(&reader->dealer.totals, reader->form.buffer, lanes) == lanes;
}

int reader_seek(struct reader *reader, struct cursor *cursor, tfrd_error *error)
{
    if (cursor->lanes == 0)
        cursor->lanes = reader->form.lanes;
    if (cursor->epoch > INT64_MAX || !reader_step(reader, *cursor).taken || !are_possible_lanes(reader, cursor->lanes))
        return error_set(error, TFRD_ERROR_USAGE, "the saved epoch, position or lanes do not fit this dataset");
    return TFRD_OK;
}

struct block_need reader_need(const struct reader *reader, struct cursor cursor)
{
    const struct dealer *dealer = &reader->dealer;
    struct block_need need = {0};
    uint64_t lanes = divide_up(MAX(cursor.lanes, reader->form.lanes), reader->nodes);
    block_need_add(&need, dealer->owner.dataset, total_bytes(&dealer->totals), reader->form.buffer, lanes);
    return need;
}

struct share_step reader_step(const struct reader *reader, struct cursor cursor)
{
    return share_step(&reader->share, cursor.position);
}

struct cursor reader_after(const struct reader *reader, struct cursor cursor, const struct share_step *step)
{
    if (step->is_last)
        return (struct cursor){cursor.epoch + 1, 0, reader->form.lanes};
    return (struct cursor){cursor.epoch, cursor.position + step->taken, cursor.lanes};
}

/* Lists consecutive items of one lane. */
static int list_run(struct reader *reader, struct dealt_position at, uint64_t count, tfrd_error *error)
{
    uint64_t rows = total_records(&reader->dealer.totals);
    while (count > 0) {
        struct window *window;
        int code = dealer_find(&reader->dealer, &at, &window, error);
        if (code)
            return code;
        struct stretch stretch = {.window = window, .stride = 1, .tags_at = STRETCH_IN_ORDER};
        stretch.first = place_of_position(rows, at.form.lanes, at.position) - window->start;
        stretch.count = (uint32_t)MIN(count, window->count - stretch.first);
        if (!selection_list_window(&reader->list, window) || !selection_list_stretch(&reader->list, &stretch))
            return error_memory(error);
        at.position += stretch.count * at.form.lanes;
        count -= stretch.count;
    }
    return TFRD_OK;
}

static int list_step(struct reader *reader, struct cursor cursor, const struct share_step *step, tfrd_error *error)
{
    selection_list_reset(&reader->list, reader->list.serial + 1);
    struct run_cursor runs = {0};
    struct run run;
    while (step_next_run(cursor.lanes, cursor.position, step, &runs, &run)) {
        struct dealt_position at = {cursor.epoch, run.start, {reader->form.buffer, cursor.lanes}};
        int code = list_run(reader, at, run.count, error);
        if (code)
            return code;
    }
    assert(reader->list.count == MAX(step->valid, 1));
    return TFRD_OK;
}

/* Asks for them all, so that they load side by side. */
static int request_windows(struct window **windows, size_t count, tfrd_error *error)
{
    int result = TFRD_OK;
    for (size_t i = 0; i < count; i++) {
        int code = block_set_request(windows[i]->blocks, BLOCKS_NEEDED, error);
        if (code == TFRD_AGAIN)
            result = code;
        else if (code)
            return code;
    }
    return result;
}

int reader_find(struct reader *reader, struct cursor cursor, const struct share_step *step, struct selection **result,
                tfrd_error *error)
{
    reader->has_found = false;
    int code = list_step(reader, cursor, step, error);
    if (code)
        return code;
    size_t count;
    struct window **windows = listed_windows(&reader->list, &count);
    dealer_sweep(&reader->dealer, reader->list.serial, windows[count - 1], 0);
    code = request_windows(windows, count, error);
    if (code)
        return code;

    struct selection *selection = selection_new(&reader->list);
    if (!selection)
        return error_memory(error);
    selection_use(selection);
    selection->seed = reader->seed;
    selection->epoch = cursor.epoch;
    reader->has_found = true;
    *result = selection;
    return TFRD_OK;
}

void reader_look_ahead(struct reader *reader)
{
    if (!reader->has_found)
        return;
    struct share_step step = share_step(&reader->share, 0);
    struct run run;
    step_next_run(reader->form.lanes, 0, &step, &(struct run_cursor){0}, &run);
    struct dealt_position next_epoch = {reader->dealer.last->epoch + 1, run.start, reader->form};
    dealer_look_ahead(&reader->dealer, &next_epoch);
}

uint64_t reader_progress(const struct reader *reader)
{
    return dealer_progress(&reader->dealer);
}
