#include "stream/selection.h"

#include <assert.h>
#include <stdlib.h>

void selection_list_reset(struct selection_list *list, uint64_t serial)
{
    assert(serial != 0);
    list->serial = serial;
    list->count = 0;
    list->windows.size = 0;
    list->stretches.size = 0;
    list->tags.size = 0;
}

void selection_list_deinit(struct selection_list *list)
{
    buffer_deinit(&list->windows);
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
        malloc(sizeof *selection + list->windows.size + list->stretches.size + list->tags.size);
    if (!selection)
        return NULL;
    *selection = (struct selection){
        .count = list->count,
        .window_count = list->windows.size / sizeof *selection->windows,
        .stretch_count = list->stretches.size / sizeof *selection->stretches,
    };
    uint8_t *end = (uint8_t *)(selection + 1);
    selection->windows = copy_array(&end, &list->windows);
    selection->stretches = copy_array(&end, &list->stretches);
    selection->tags = copy_array(&end, &list->tags);
    for (size_t i = 0; i < selection->window_count; i++)
        window_ref(selection->windows[i]);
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
    free(selection);
}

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

/* For rows from `first` to `end`, which do not go round. */
static void locate_range(const struct selection *selection, uint32_t first, uint32_t end, struct row_place *out)
{
    uint64_t places[PERMUTATION_BATCH];
    for (size_t s = 0; s < selection->stretch_count; s++) {
        const struct stretch *stretch = &selection->stretches[s];
        uint32_t last = items_before(selection, stretch, end);
        for (uint32_t item = items_before(selection, stretch, first); item < last; item += PERMUTATION_BATCH) {
            uint32_t count = MIN(last - item, PERMUTATION_BATCH);
            permute(stretch, item, count, places);
            for (uint32_t i = 0; i < count; i++) {
                bool is_in_order = stretch->tags_at == STRETCH_IN_ORDER;
                uint32_t row = is_in_order ? stretch->at + item + i : selection->tags[stretch->tags_at + item + i];
                out[row - first] = (struct row_place){stretch->window, places[i], stretch->repeat};
            }
        }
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
           stretch->repeat == 0;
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
