#include "stream/selection.h"

#include <assert.h>
#include <stdlib.h>

void selection_list_reset(struct selection_list *list, uint64_t serial)
{
    assert(serial != 0);
    list->serial = serial;
    list->count = 0;
    list->windows.size = 0;
    list->pools.size = 0;
    list->stretches.size = 0;
    list->tags.size = 0;
}

void selection_list_deinit(struct selection_list *list)
{
    buffer_deinit(&list->windows);
    buffer_deinit(&list->pools);
    buffer_deinit(&list->stretches);
    buffer_deinit(&list->tags);
}

bool selection_list_window(struct selection_list *list, struct window *window)
{
    if (window->listed_in == list->serial)
        return true;
    struct window **room = buffer_extend(&list->windows, sizeof *room);
    if (!room)
        return false;
    *room = window;
    window->listed_in = list->serial;
    return true;
}

bool selection_list_pool(struct selection_list *list, struct row_pool *pool)
{
    if (pool->listed_in == list->serial)
        return true;
    for (size_t i = 0; i < pool->rows->window_count; i++) {
        if (!selection_list_window(list, pool->rows->windows[i]))
            return false;
    }
    pool->listed_in = list->serial;
    return buffer_append(&list->pools, &pool, sizeof pool);
}

bool selection_list_stretch(struct selection_list *list, const struct stretch *stretch)
{
    assert(stretch->count > 0);
    struct stretch *room = buffer_extend(&list->stretches, sizeof *room);
    if (!room)
        return false;
    *room = *stretch;
    room->at = list->count;
    list->count += stretch->count;
    return true;
}

/* Copies an array to `*end`, and moves that on. */
static void *copy_array(uint8_t **end, const struct buffer *array)
{
    uint8_t *copy = *end;
    if (array->size > 0)
        memcpy(copy, array->data, array->size);
    *end += array->size;
    return copy;
}

struct selection *selection_new(const struct selection_list *list)
{
    assert(list->count > 0);
    struct selection *selection =
        malloc(sizeof *selection + list->windows.size + list->pools.size + list->stretches.size + list->tags.size);
    if (!selection)
        return NULL;
    *selection = (struct selection){
        .count = list->count,
        .window_count = list->windows.size / sizeof *selection->windows,
        .pool_count = list->pools.size / sizeof *selection->pools,
        .stretch_count = list->stretches.size / sizeof *selection->stretches,
    };
    uint8_t *end = (uint8_t *)(selection + 1);
    selection->windows = copy_array(&end, &list->windows);
    selection->pools = copy_array(&end, &list->pools);
    selection->stretches = copy_array(&end, &list->stretches);
    selection->tags = copy_array(&end, &list->tags);
    for (size_t i = 0; i < selection->window_count; i++)
        window_ref(selection->windows[i]);
    for (size_t i = 0; i < selection->pool_count; i++)
        selection->pools[i]->references++;
    return selection;
}

void selection_use(struct selection *selection)
{
    assert(!selection->is_in_use);
    selection->is_in_use = true;
    for (size_t i = 0; i < selection->window_count; i++)
        block_set_use(selection->windows[i]->blocks);
}

void selection_free(struct selection *selection)
{
    if (!selection)
        return;
    for (size_t i = 0; i < selection->window_count; i++) {
        if (selection->is_in_use)
            block_set_unuse(selection->windows[i]->blocks);
        window_unref(selection->windows[i]);
    }
    for (size_t i = 0; i < selection->pool_count; i++)
        row_pool_unref(selection->pools[i]);
    free(selection);
}

/* ---- Pools ---- */

#define SPARE_A_ROW 3 /* two numbers for bucket_arrange, and room for the size */

uint64_t row_pool_bytes(uint64_t rows)
{
    return rows * (sizeof(struct row_place) + 2 * sizeof(uint32_t) + SPARE_A_ROW * sizeof(uint64_t));
}

struct row_pool *row_pool_new(const struct selection_list *list, const struct pool_order *order,
                              struct account *account)
{
    assert(list->count == order->count && list->pools.size == 0);
    struct row_pool *pool = malloc(sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (struct row_pool){
        .references = 1,
        .account = account,
        .rows = selection_new(list),
        .order = *order,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .places = malloc(order->count * sizeof *pool->places),
        .sorted = malloc(order->count * sizeof *pool->sorted),
        .spare = malloc(order->count * (SPARE_A_ROW * sizeof *pool->spare)),
    };
    list_init(&pool->link);
    if (!pool->rows || !pool->places || !pool->sorted || !pool->spare) {
        row_pool_unref(pool);
        return NULL;
    }
    account_charge_working(account, &pool->charge, row_pool_bytes(order->count) + list->stretches.size);
    memory_repay(account->accounts->memory);
    return pool;
}

void row_pool_unref(struct row_pool *pool)
{
    assert(pool->references > 0);
    if (--pool->references > 0)
        return;
    selection_free(pool->rows);
    account_refund_working(pool->account, &pool->charge, pool->charge.bytes);
    pthread_mutex_destroy(&pool->lock);
    free(pool->places);
    free(pool->sorted);
    free(pool->spare);
    free(pool);
}

static void sort_pool(struct row_pool *pool)
{
    uint32_t count = pool->order.count;
    float *sizes = (float *)(pool->spare + 2 * (size_t)count);
    selection_locate(pool->rows, 0, count, pool->places);
    for (uint32_t i = 0; i < count; i++)
        sizes[i] = window_row_size(pool->places[i].window, pool->places[i].place);
    bucket_arrange(&pool->order, sizes, pool->sorted, pool->spare);
    free(pool->spare);
    pool->spare = NULL;
}

static void await_sorted(struct row_pool *pool)
{
    if (atomic_load_explicit(&pool->is_sorted, memory_order_acquire))
        return;
    pthread_mutex_lock(&pool->lock);
    if (pool->spare)
        sort_pool(pool);
    atomic_store_explicit(&pool->is_sorted, true, memory_order_release);
    pthread_mutex_unlock(&pool->lock);
}

/* ---- Finding rows ---- */

/* How many of a stretch's items come before a row of the selection. */
static uint32_t items_before(const struct selection *selection, const struct stretch *stretch, uint32_t row)
{
    if (stretch->tags_at == STRETCH_IN_ORDER)
        return CLAMP(row, stretch->at, stretch->at + stretch->count) - stretch->at;
    if (row == 0 || row == selection->count)
        return row == 0 ? 0 : stretch->count;
    const uint32_t *tags = selection->tags + stretch->tags_at;
    uint32_t low = 0;
    uint32_t high = stretch->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (tags[middle] < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Writes the places in its window of at most PERMUTATION_BATCH items of a stretch. */
static void permute(const struct stretch *stretch, uint32_t item, size_t count, uint64_t *places)
{
    const struct window *window = stretch->window;
    uint64_t place = stretch->first + (uint64_t)item * stretch->stride;
    for (size_t i = 0; i < count; i++, place += stretch->stride)
        places[i] = place;
    assert(places[count - 1] < window->count);
    if (window->has_permutation)
        permutation_apply(&window->permutation, places, count);
    else if (stretch->is_permuted_by_key)
        permute_by_key(window->count, stretch->key, places, count);
}

/* These two take a stretch's items from `item` to `end`. `out` starts with row `first` of the selection. */

static void locate_in_window(const struct selection *selection, const struct stretch *stretch, uint32_t item,
                             uint32_t end, uint32_t first, struct row_place *out)
{
    uint64_t places[PERMUTATION_BATCH];
    bool is_in_order = stretch->tags_at == STRETCH_IN_ORDER;
    for (; item < end; item += PERMUTATION_BATCH) {
        uint32_t count = MIN(end - item, PERMUTATION_BATCH);
        permute(stretch, item, count, places);
        for (uint32_t i = 0; i < count; i++) {
            uint32_t row = is_in_order ? stretch->at + item + i : selection->tags[stretch->tags_at + item + i];
            out[row - first] = (struct row_place){stretch->window, places[i], stretch->repeat};
        }
    }
}

static void locate_in_pool(const struct stretch *stretch, uint32_t item, uint32_t end, uint32_t first,
                           struct row_place *out)
{
    struct row_pool *pool = stretch->pool;
    assert(stretch->first + (uint64_t)(stretch->count - 1) * stretch->stride < pool->order.count);
    await_sorted(pool);
    for (; item < end; item++)
        out[stretch->at + item - first] = pool->places[pool->sorted[stretch->first + (uint64_t)item * stretch->stride]];
}

/* For rows from `first` to `end`, which do not go round. */
static void locate_range(const struct selection *selection, uint32_t first, uint32_t end, struct row_place *out)
{
    for (size_t i = 0; i < selection->stretch_count; i++) {
        const struct stretch *stretch = &selection->stretches[i];
        uint32_t first_item = items_before(selection, stretch, first);
        uint32_t end_item = items_before(selection, stretch, end);
        if (stretch->pool)
            locate_in_pool(stretch, first_item, end_item, first, out);
        else
            locate_in_window(selection, stretch, first_item, end_item, first, out);
    }
}

void selection_locate(const struct selection *selection, uint64_t first, size_t count, struct row_place *places)
{
    for (size_t done = 0; done < count;) {
        uint32_t row = (uint32_t)((first + done) % selection->count);
        uint32_t length = (uint32_t)MIN(count - done, selection->count - row);
        locate_range(selection, row, row + length, places + done);
        done += length;
    }
}

/* The usual batch of a plain loader is one stretch, whose rows need no list of places. */
static bool is_one_stretch(const struct selection *selection, uint64_t end)
{
    const struct stretch *stretch = selection->stretches;
    return selection->stretch_count == 1 && end <= selection->count && stretch->tags_at == STRETCH_IN_ORDER &&
           !stretch->pool && stretch->repeat == 0;
}

static void gather_stretch(const struct stretch *stretch, uint32_t first, size_t count, struct fill_row *rows)
{
    uint64_t places[PERMUTATION_BATCH];
    for (uint32_t done = 0; done < count; done += PERMUTATION_BATCH) {
        size_t length = MIN(count - done, PERMUTATION_BATCH);
        permute(stretch, first + done, length, places);
        window_find_rows(stretch->window, places, length, rows + done);
    }
}

struct fill_row *selection_gather(const struct selection *selection, uint64_t first, size_t count, struct buffer *space)
{
    bool is_simple = is_one_stretch(selection, first + count);
    space->size = 0;
    if (!buffer_reserve(space, count * (sizeof(struct fill_row) + (is_simple ? 0 : sizeof(struct row_place)))))
        return NULL;
    struct fill_row *rows = (struct fill_row *)space->data;
    if (is_simple) {
        gather_stretch(selection->stretches, (uint32_t)first, count, rows);
        return rows;
    }
    struct row_place *places = (struct row_place *)(rows + count);
    selection_locate(selection, first, count, places);
    for (size_t done = 0; done < count; done += PERMUTATION_BATCH)
        windows_find_rows(places + done, MIN(count - done, PERMUTATION_BATCH), rows + done);
    return rows;
}

void selection_blame(const struct selection *selection, const struct fill_row *row, tfrd_error *error)
{
    for (size_t i = 0; i < selection->window_count; i++) {
        if (window_blame(selection->windows[i], row, error))
            return;
    }
}
