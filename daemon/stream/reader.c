#include "stream/reader.h"

#include <assert.h>
#include <inttypes.h>

#define POOL_STRETCH 150 /* a pool is about a window long, and so can lie in three */

int reader_init(struct reader *reader, const struct parts *parts, const struct options *options,
                struct account *account, tfrd_error *error)
{
    *reader = (struct reader){.account = account, .has_buckets = parts->all->rows->sizes.size > 0};
    list_init(&reader->pools);
    if (!sequence_init(&reader->sequence, parts, options, account))
        return error_memory(error);
    struct reader_start start = {.options = options, .pause_epoch = UINT64_MAX};
    return reader_start(reader, &start, error);
}

/* Drops those that the list with this serial does not have; all, if it is 0. */
static void sweep_pools(struct reader *reader, uint64_t serial)
{
    list_for_each (pool, &reader->pools, struct row_pool, link) {
        if (serial != 0 && pool->listed_in == serial)
            continue;
        list_remove(&pool->link);
        row_pool_unref(pool);
    }
}

void reader_close(struct reader *reader)
{
    sweep_pools(reader, 0);
    sequence_close(&reader->sequence);
    reader->has_found = false;
}

bool reader_is_busy(const struct reader *reader)
{
    return sequence_is_busy(&reader->sequence);
}

void reader_deinit(struct reader *reader)
{
    sequence_deinit(&reader->sequence);
    selection_list_deinit(&reader->list);
    selection_list_deinit(&reader->pool_list);
}

/* ---- Cursors ---- */

static uint64_t full_step(const struct reader *reader)
{
    return reader->share.batch_size * reader->share.world_size;
}

static bool spans_epochs(const struct reader *reader)
{
    return reader->sequence.source->is_endless;
}

/* Each lane sorts its own rows, if it has an equal share of every step. */
static uint64_t pool_lanes(uint64_t lanes, uint64_t step)
{
    return common_divisor(lanes, step);
}

/* Chooses what the cursor leaves open, for an epoch that begins at its position. */
static struct cursor filled_in(const struct reader *reader, struct cursor cursor)
{
    const struct sequence *sequence = &reader->sequence;
    if (sequence->mix)
        cursor.lanes = 1;
    else if (cursor.lanes == 0)
        cursor.lanes = sequence->form.lanes;
    if (reader->has_buckets && cursor.buckets.step == 0) {
        uint64_t lanes = pool_lanes(sequence->mix ? sequence->mix->lanes : cursor.lanes, full_step(reader));
        cursor.buckets = bucket_choose_frame(full_step(reader), cursor.position, lanes, sequence_window_rows(sequence));
    }
    return cursor;
}

struct share_step reader_step(const struct reader *reader, struct cursor cursor)
{
    if (!spans_epochs(reader))
        return share_step(&reader->share, cursor.position);
    struct share endless = reader->share;
    endless.records = MIX_MAX_ROW;
    struct share_step step = share_step(&endless, 0);
    step.is_last = cursor.position + step.taken >= reader->share.records;
    return step;
}

struct cursor reader_after(const struct reader *reader, struct cursor cursor, const struct share_step *step)
{
    uint64_t end = cursor.position + step->taken;
    if (!step->is_last) {
        cursor.position = end;
        return cursor;
    }
    if (!spans_epochs(reader))
        return filled_in(reader, (struct cursor){cursor.epoch + 1});
    uint64_t epoch_size = reader->share.records;
    return filled_in(reader, (struct cursor){cursor.epoch + end / epoch_size, end % epoch_size});
}

/* ---- Starting ---- */

static int refuse_cursor(tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_USAGE, "the saved epoch, position, lanes or buckets do not fit this dataset");
}

static int start_source(struct reader *reader, const struct reader_start *start, tfrd_error *error)
{
    struct sequence *sequence = &reader->sequence;
    const struct block_totals *totals = &sequence->parts->dealer.totals;
    sequence_set_order(sequence, start->options);
    uint64_t windows = divide_up(total_bytes(totals), sequence->form.buffer);
    reader->window_steps = 0;
    if (reader->shuffles && windows > 1)
        reader->window_steps = MAX(share_steps(&reader->share) * sequence->form.lanes / windows, 1);

    uint64_t lanes = start->cursor.lanes;
    bool can_have_lanes = reader->shuffles && lanes <= ORDER_MAX_LANES;
    if (lanes > 1 && (!can_have_lanes || count_lanes(totals, sequence->form.buffer, lanes) != lanes))
        return refuse_cursor(error);
    return start->cursor.epoch > INT64_MAX ? refuse_cursor(error) : TFRD_OK;
}

static int start_mix(struct reader *reader, struct reader_start *start, tfrd_error *error)
{
    struct mix *mix;
    int code =
        resume_mix(&mix, &reader->sequence, start->options, start->mix, &start->cursor, &reader->resumption, error);
    if (!code)
        sequence_set_mix(&reader->sequence, start->options, mix);
    return code;
}

static bool is_sound(const struct reader *reader, struct bucket_frame frame)
{
    if (frame.step == 0)
        return true;
    return reader->has_buckets && frame.pool_steps > 0 && frame.pool_steps <= POOL_MAX_ROWS &&
           frame.step <= POOL_MAX_ROWS * ORDER_MAX_LANES;
}

/* The most rows of a pool, in the cursor's epoch or a later one. */
static uint64_t most_pool_rows(const struct reader *reader, struct cursor cursor)
{
    const struct sequence *sequence = &reader->sequence;
    struct cursor cursors[] = {cursor, filled_in(reader, (struct cursor){cursor.epoch + 1})};
    uint64_t most = 0;
    for (size_t i = 0; i < ARRAY_SIZE(cursors); i++) {
        struct bucket_frame frame = cursors[i].buckets;
        assert(frame.step > 0);
        uint64_t lanes = sequence_lanes(sequence, &cursors[i], cursors[i].position);
        if (sequence->mix)
            lanes = common_divisor(lanes, sequence->mix->lanes);
        uint64_t steps = MIN(frame.pool_steps, sequence->epoch_size / frame.step);
        most = MAX(most, steps * (frame.step / pool_lanes(lanes, frame.step)));
    }
    return most;
}

/* A window that is read in vain costs little from a disk, but from a bucket it is paid for. */
static bool may_pause(const struct reader *reader, const struct reader_start *start)
{
    const struct parts *source = reader->sequence.source;
    return !source->is_mix && source->all->dataset->has_urls && start->pause_epoch > start->cursor.epoch;
}

int reader_start(struct reader *reader, struct reader_start *start, tfrd_error *error)
{
    const struct options *options = start->options;
    sweep_pools(reader, 0);
    reader->has_found = false;
    reader->resumption = (struct resumption){0};
    reader->share = share_of(options, reader->sequence.epoch_size);
    reader->shuffles = options->shuffle;
    reader->seed = options->seed;
    reader->nodes = start->has_any_nodes ? 0 : options->nodes;
    reader->pause_epoch = may_pause(reader, start) ? start->pause_epoch : UINT64_MAX;
    int code = spans_epochs(reader) ? TFRD_OK : share_check(&reader->share, error);
    if (code)
        return code;
    if (!is_sound(reader, start->cursor.buckets))
        return refuse_cursor(error);
    code = reader->sequence.source->is_mix ? start_mix(reader, start, error) : start_source(reader, start, error);
    if (code)
        return code;

    /* A state may lie too near its epoch's end for a step. The client then moves on before it starts. */
    if (start->cursor.position >= reader->share.records ||
        (!start->is_check && !reader_step(reader, start->cursor).taken))
        return refuse_cursor(error);
    struct cursor cursor = filled_in(reader, start->cursor);
    if (start->is_check) /* what is left open stays so, for a job whose size is not known yet */
        start->cursor.lanes = cursor.lanes;
    else
        start->cursor = cursor;
    if (reader->has_buckets && most_pool_rows(reader, cursor) > POOL_MAX_ROWS)
        return error_set(error, TFRD_ERROR_LIMIT,
                         "bucket_by sorts at most %" PRIu64 " rows at a time\n  lower batch_size", POOL_MAX_ROWS);
    return TFRD_OK;
}

struct block_need reader_need(const struct reader *reader, struct cursor cursor)
{
    cursor = filled_in(reader, cursor);
    if (!reader->has_buckets)
        return sequence_need(&reader->sequence, &cursor, reader->nodes, 100);

    /* A step can span two pools. */
    struct block_need need = sequence_need(&reader->sequence, &cursor, reader->nodes, POOL_STRETCH);
    need.pool_bytes = 2 * row_pool_bytes(most_pool_rows(reader, cursor));
    return need;
}

/* ---- Listing a step ---- */

static int find_pool(struct reader *reader, const struct cursor *cursor, struct positions positions,
                     struct row_pool **result, tfrd_error *error)
{
    list_for_each (pool, &reader->pools, struct row_pool, link) {
        if (pool->epoch == cursor->epoch && pool->first_position == positions.first) {
            *result = pool;
            return TFRD_OK;
        }
    }
    selection_list_reset(&reader->pool_list, ++reader->serial);
    int code = sequence_list(&reader->sequence, cursor, positions, &reader->pool_list, error);
    if (code)
        return code;
    struct pool_range range = bucket_find_pool(cursor->buckets, reader->share.records, positions.first);
    struct pool_order order = {
        .count = (uint32_t)positions.count,
        .step_rows = (uint32_t)(cursor->buckets.step / positions.stride),
        .shuffles = reader->shuffles,
        .key = bucket_pool_key(reader->seed, cursor->epoch, range.start),
        .lane = positions.first - range.start,
    };
    struct row_pool *pool = row_pool_new(&reader->pool_list, &order, reader->account);
    if (!pool)
        return error_memory(error);
    pool->epoch = cursor->epoch;
    pool->first_position = positions.first;
    list_append(&reader->pools, &pool->link);
    *result = pool;
    return TFRD_OK;
}

/* Lists the first of some positions of a pool, and as many more as lie in its lane. Says how many in `count`. */
static int list_from_pool(struct reader *reader, const struct cursor *cursor, struct pool_range range,
                          struct positions *positions, tfrd_error *error)
{
    uint64_t lanes = pool_lanes(sequence_lanes(&reader->sequence, cursor, range.start), cursor->buckets.step);
    uint64_t offset = positions->first - range.start;
    struct positions lane = {range.start + offset % lanes, lanes, (range.end - range.start) / lanes};
    struct row_pool *pool;
    int code = find_pool(reader, cursor, lane, &pool, error);
    if (code)
        return code;
    if (positions->stride % lanes != 0)
        positions->count = 1;
    struct stretch stretch = {
        .pool = pool,
        .first = offset / lanes,
        .stride = (uint32_t)(positions->stride / lanes),
        .count = (uint32_t)positions->count,
        .tags_at = STRETCH_IN_ORDER,
    };
    if (!selection_list_pool(&reader->list, pool) || !selection_list_stretch(&reader->list, &stretch))
        return error_memory(error);
    return TFRD_OK;
}

static int list_through_pools(struct reader *reader, const struct cursor *cursor, struct positions positions,
                              tfrd_error *error)
{
    uint64_t epoch_size = reader->share.records;
    while (positions.count > 0) {
        /* What a step takes of the next epoch lies before that one's first pool. */
        struct pool_range range = {.end = UINT64_MAX};
        if (positions.first < epoch_size)
            range = bucket_find_pool(cursor->buckets, epoch_size, positions.first);
        struct positions some = positions;
        some.count = MIN(positions.count, divide_up(range.end - positions.first, positions.stride));
        int code = range.is_pool ? list_from_pool(reader, cursor, range, &some, error)
                                 : sequence_list(&reader->sequence, cursor, some, &reader->list, error);
        if (code)
            return code;
        positions.first += some.count * positions.stride;
        positions.count -= some.count;
    }
    return TFRD_OK;
}

static int list_step(struct reader *reader, const struct cursor *cursor, const struct share_step *step,
                     tfrd_error *error)
{
    /* The lanes of a mix run on from epoch to epoch. */
    struct sequence *sequence = &reader->sequence;
    uint64_t epoch_start = sequence->mix ? sequence_row(sequence, cursor->epoch, 0) : 0;
    uint64_t lanes = sequence_lanes(sequence, cursor, cursor->position);
    selection_list_reset(&reader->list, ++reader->serial);
    struct run_cursor runs = {0};
    struct run run;
    while (step_next_run(lanes, epoch_start + cursor->position, step, &runs, &run)) {
        struct positions positions = {run.start - epoch_start, lanes, run.count};
        int code = reader->has_buckets ? list_through_pools(reader, cursor, positions, error)
                                       : sequence_list(sequence, cursor, positions, &reader->list, error);
        if (code)
            return code;
    }
    assert(reader->list.count == MAX(step->valid, 1));
    return TFRD_OK;
}

/* Asks for them all, so that they load side by side. */
static int request_windows(const struct selection_list *list, tfrd_error *error)
{
    size_t count;
    struct window **windows = listed_windows(list, &count);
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
    int code = list_step(reader, &cursor, step, error);
    if (code)
        return code;
    sweep_pools(reader, reader->list.serial);
    sequence_sweep(&reader->sequence, &reader->list);
    code = request_windows(&reader->list, error);
    if (code)
        return code;

    struct selection *selection = selection_new(&reader->list);
    if (!selection)
        return error_memory(error);
    selection_use(selection);
    selection->seed = reader->seed;
    selection->epoch = reader->sequence.mix ? 0 : cursor.epoch; /* a mix draws by its parts' cycles instead */
    reader->has_found = true;
    *result = selection;
    return TFRD_OK;
}

void reader_look_ahead(struct reader *reader)
{
    if (!reader->has_found)
        return;
    struct run first = {0};
    if (!reader->sequence.mix) {
        const struct dealer *dealer = &reader->sequence.parts->dealer;
        if (dealer->last->epoch + 1 == reader->pause_epoch && dealer_is_at_lane_end(dealer))
            return;
        struct share_step step = share_step(&reader->share, 0);
        step_next_run(reader->sequence.form.lanes, 0, &step, &(struct run_cursor){0}, &first);
    }
    sequence_look_ahead(&reader->sequence, first.start);
}

uint64_t reader_progress(const struct reader *reader)
{
    return sequence_progress(&reader->sequence);
}
