#include "stream/sequence.h"

#include <assert.h>
#include <stdlib.h>

bool sequence_init(struct sequence *sequence, const struct parts *source, const struct options *options,
                   struct account *account)
{
    *sequence = (struct sequence){.source = source, .parts = calloc(source->count, sizeof *sequence->parts)};
    if (!sequence->parts)
        return false;
    for (uint32_t i = 0; i < source->count; i++) {
        const struct part *part = &source->all[i];
        dealer_init(&sequence->parts[i].dealer, part->dataset, part->rows, i, source->is_mix, account);
        sequence->epoch_size += part->rows->count;
    }
    if (source->is_mix && options->epoch_size)
        sequence->epoch_size = options->epoch_size;
    return true;
}

void sequence_close(struct sequence *sequence)
{
    for (size_t i = 0; sequence->parts && i < sequence->source->count; i++)
        dealer_forget(&sequence->parts[i].dealer);
}

bool sequence_is_busy(const struct sequence *sequence)
{
    for (size_t i = 0; sequence->parts && i < sequence->source->count; i++) {
        if (dealer_is_busy(&sequence->parts[i].dealer))
            return true;
    }
    return false;
}

void sequence_deinit(struct sequence *sequence)
{
    assert(!sequence_is_busy(sequence));
    mix_free(sequence->mix);
    free(sequence->parts);
    buffer_deinit(&sequence->runs);
    buffer_deinit(&sequence->spare);
}

void sequence_set_order(struct sequence *sequence, const struct options *options)
{
    assert(!sequence->source->is_mix);
    struct dealer *dealer = &sequence->parts->dealer;
    dealer_set_order(dealer, options->shuffle, options->seed);
    sequence->form.buffer = order_window_bytes(&dealer->totals, options);
    sequence->form.lanes = options->shuffle ? count_lanes(&dealer->totals, sequence->form.buffer, options->nodes) : 1;
}

void sequence_set_mix(struct sequence *sequence, const struct options *options, struct mix *mix)
{
    assert(sequence->source->is_mix);
    sequence_close(sequence); /* a part may not be asked for again, and nothing else would drop its windows */
    mix_free(sequence->mix);
    sequence->mix = mix;
    for (size_t i = 0; i < sequence->source->count; i++) {
        uint64_t seed = mix_part_seed(options->seed, sequence->source->all[i].name);
        dealer_set_order(&sequence->parts[i].dealer, options->shuffle, seed);
    }
}

uint64_t sequence_lanes(const struct sequence *sequence, const struct cursor *cursor, uint64_t position)
{
    if (!sequence->mix)
        return cursor->lanes;
    return mix_at(sequence->mix, sequence_row(sequence, cursor->epoch, position))->lanes;
}

/* ---- Sizes ---- */

/* UINT64_MAX if one window holds them all. */
static uint64_t rows_in_window(const struct dealer *dealer, struct cycle_form form)
{
    if (dealer_fits(dealer, form))
        return UINT64_MAX;
    return (uint64_t)((unsigned __int128)total_records(&dealer->totals) * form.buffer / total_bytes(&dealer->totals));
}

uint64_t sequence_window_rows(const struct sequence *sequence)
{
    const struct mix *mix = sequence->mix;
    if (!mix)
        return rows_in_window(&sequence->parts->dealer, sequence->form);
    double least = (double)MIX_MAX_ROW;
    for (size_t i = 0; i < mix->part_count; i++) {
        const struct mix_part *part = &mix->parts[i];
        uint64_t rows = rows_in_window(&sequence->parts[part->source].dealer, part->later);
        if (part->weight == 0 || rows == UINT64_MAX)
            continue;
        uint64_t stride = mix->lanes / part->later.lanes;
        least = MIN(least, (double)rows / (double)stride / part->share);
    }
    return (uint64_t)least;
}

static void add_need(struct block_need *need, const struct dealer *dealer, uint64_t buffer, uint64_t lanes,
                     unsigned stretch)
{
    uint64_t bytes = total_bytes(&dealer->totals);
    uint64_t window_bytes = MIN(buffer, bytes);
    window_bytes += window_bytes / 100 * (stretch - 100);
    block_need_add(need, dealer->owner.dataset, bytes, window_bytes, lanes);
}

/* Saved lanes that do not divide the nodes are read side by side. */
static uint64_t lanes_of_a_node(const struct mix *mix, const struct mix_part *part, uint64_t nodes)
{
    uint64_t lanes = MAX(part->first.lanes, part->later.lanes);
    return nodes ? lanes / common_divisor(lanes, common_divisor(mix->lanes, nodes)) : 1;
}

/* Parts that choose from one dataset share its blocks, so together they need no more than all of it. */
static void add_capped(struct block_need *need, struct block_need parts, const struct dataset *dataset)
{
    struct block_need all = {0};
    block_need_add(&all, dataset, dataset->bytes, dataset->bytes, 1);
    need->window_bytes += MIN(parts.window_bytes, all.window_bytes);
    need->cost += MIN(parts.cost, all.cost);
    need->lanes_cost += MIN(parts.lanes_cost, all.lanes_cost);
    need->lanes_copied += MIN(parts.lanes_copied, all.lanes_copied);
}

static struct block_need need_of_mix(const struct sequence *sequence, const struct mix *mix, uint64_t nodes,
                                     unsigned stretch)
{
    const struct part *sources = sequence->source->all;
    bool is_counted[MIX_MAX_PARTS];
    for (size_t i = 0; i < mix->part_count; i++)
        is_counted[i] = mix->parts[i].weight == 0;
    struct block_need need = {0};
    for (size_t first = 0; first < mix->part_count; first++) {
        if (is_counted[first])
            continue;
        const struct dataset *dataset = sources[mix->parts[first].source].dataset;
        struct block_need together = {0};
        for (size_t i = first; i < mix->part_count; i++) {
            const struct mix_part *part = &mix->parts[i];
            if (is_counted[i] || sources[part->source].dataset != dataset)
                continue;
            is_counted[i] = true;
            add_need(&together, &sequence->parts[part->source].dealer, MAX(part->first.buffer, part->later.buffer),
                     lanes_of_a_node(mix, part, nodes), stretch);
        }
        add_capped(&need, together, dataset);
    }
    return need;
}

struct block_need sequence_need(const struct sequence *sequence, const struct cursor *cursor, uint64_t nodes,
                                unsigned stretch)
{
    const struct mix *mix = sequence->mix;
    struct block_need need = {0};
    if (!mix) {
        uint64_t lanes = nodes ? divide_up(MAX(cursor->lanes, sequence->form.lanes), nodes) : 1;
        add_need(&need, &sequence->parts->dealer, sequence->form.buffer, lanes, stretch);
        return need;
    }
    need = need_of_mix(sequence, mix, nodes, stretch);
    if (!mix->earlier)
        return need;
    struct block_need earlier = need_of_mix(sequence, mix->earlier, nodes, stretch);
    return earlier.lanes_cost > need.lanes_cost ? earlier : need;
}

/* ---- Listing ---- */

/* Finds the window at a position, and makes a stretch of as many as it holds of `count` items, `stride` apart. */
static int begin_stretch(struct dealer *dealer, const struct dealt_position *at, uint32_t stride, uint64_t count,
                         struct selection_list *list, struct stretch *stretch, tfrd_error *error)
{
    struct window *window;
    int code = dealer_find(dealer, at, &window, error);
    if (code)
        return code;
    if (!selection_list_window(list, window))
        return error_memory(error);
    uint64_t first = place_of_position(total_records(&dealer->totals), at->form.lanes, at->position) - window->start;
    uint64_t left = window->count - first;
    if (count * stride > left)
        count = divide_up(left, stride);
    *stretch = (struct stretch){
        .window = window, .first = first, .stride = stride, .count = (uint32_t)count, .tags_at = STRETCH_IN_ORDER};
    return TFRD_OK;
}

/* Consecutive items of one lane of one source. */
static int list_lane(struct sequence *sequence, const struct cursor *cursor, uint64_t position, uint64_t count,
                     struct selection_list *list, tfrd_error *error)
{
    struct dealt_position at = {cursor->epoch, position, {sequence->form.buffer, cursor->lanes}};
    while (count > 0) {
        struct stretch stretch;
        int code = begin_stretch(&sequence->parts->dealer, &at, 1, count, list, &stretch, error);
        if (code)
            return code;
        if (!selection_list_stretch(list, &stretch))
            return error_memory(error);
        at.position += stretch.count * cursor->lanes;
        count -= stretch.count;
    }
    return TFRD_OK;
}

/* One part's rows of a lane of the mix. Their tags are in the list already, from `tags_at` on. */
static int list_part(struct sequence *sequence, const struct mix *mix, struct schedule_run run, uint32_t tags_at,
                     struct selection_list *list, tfrd_error *error)
{
    const struct mix_part *part = &mix->parts[run.part];
    struct dealer *dealer = &sequence->parts[part->source].dealer;
    sequence->parts[part->source].last_served = run.first;
    while (run.count > 0) {
        struct dealt_position at = {.epoch = run.first / part->rows, .position = run.first % part->rows};
        at.form = mix_cycle_form(part, at.epoch);

        /* The rows stay in one of the part's lanes, unless those were saved under other nodes. */
        uint32_t stride = (uint32_t)mix->lanes / (uint32_t)at.form.lanes;
        bool stays_in_lane = stride * at.form.lanes == mix->lanes;
        struct stretch stretch;
        int code = begin_stretch(dealer, &at, MAX(stride, 1), stays_in_lane ? run.count : 1, list, &stretch, error);
        if (code)
            return code;
        stretch.tags_at = tags_at;
        stretch.is_permuted_by_key = dealer->shuffles;
        stretch.key = order_window_key(dealer->seed, at.epoch, stretch.window->number);
        stretch.repeat = mix_cycle_repeat(dealer->seed, at.epoch);
        if (!selection_list_stretch(list, &stretch))
            return error_memory(error);
        tags_at += stretch.count;
        run.first += stretch.count * mix->lanes;
        run.count -= stretch.count;
    }
    return TFRD_OK;
}

/* Consecutive rows of one lane of a mix. */
static int list_mix_lane(struct sequence *sequence, const struct mix *mix, uint64_t row, uint32_t count,
                         struct selection_list *list, tfrd_error *error)
{
    uint32_t tags_at = (uint32_t)(list->tags.size / sizeof(uint32_t));
    uint32_t *tags = buffer_extend(&list->tags, count * sizeof *tags);
    if (!tags || !buffer_reserve(&sequence->spare, count * sizeof *tags) ||
        !buffer_reserve(&sequence->runs, mix->part_count * sizeof(struct schedule_run)))
        return error_memory(error);
    for (uint32_t i = 0; i < count; i++)
        tags[i] = list->count + i;
    struct schedule_run *runs = (struct schedule_run *)sequence->runs.data;
    size_t run_count = mix_split(mix, row, count, tags, (uint32_t *)sequence->spare.data, runs);
    for (size_t i = 0; i < run_count; i++) {
        int code = list_part(sequence, mix, runs[i], tags_at + runs[i].at, list, error);
        if (code)
            return code;
    }
    return TFRD_OK;
}

int sequence_list(struct sequence *sequence, const struct cursor *cursor, struct positions positions,
                  struct selection_list *list, tfrd_error *error)
{
    while (positions.count > 0) {
        /* Positions that are not one lane's, as after some resumes, are taken one by one. */
        uint64_t count = positions.stride == sequence_lanes(sequence, cursor, positions.first) ? positions.count : 1;
        int code;
        if (sequence->mix) {
            uint64_t row = sequence_row(sequence, cursor->epoch, positions.first);
            if (row < sequence->mix->origin)
                count = MIN(count, divide_up(sequence->mix->origin - row, positions.stride));
            code = list_mix_lane(sequence, mix_at(sequence->mix, row), row, (uint32_t)count, list, error);
        } else {
            code = list_lane(sequence, cursor, positions.first, count, list, error);
        }
        if (code)
            return code;
        positions.first += count * positions.stride;
        positions.count -= count;
    }
    return TFRD_OK;
}

/* ---- Behind and ahead ---- */

void sequence_sweep(struct sequence *sequence, const struct selection_list *list)
{
    size_t count;
    struct window **windows = listed_windows(list, &count);
    uint64_t wander_lanes = sequence->mix ? sequence->mix->lanes : 0;
    while (count > 0) {
        struct window *last = windows[--count];
        struct dealer *dealer = container_of(last->owner, struct dealer, owner);
        if (dealer->swept_in != list->serial)
            dealer_sweep(dealer, list->serial, last, wander_lanes);
    }
}

static void look_ahead_in_part(struct sequence *sequence, const struct mix_part *part)
{
    struct sequence_part *reading = &sequence->parts[part->source];
    const struct window *last = reading->dealer.last;
    if (!last || last->count == part->rows)
        return;

    /* The rank's rows of the part lie a whole number of turns apart, also across the end of a cycle. */
    uint64_t lanes = sequence->mix->lanes;
    uint64_t cycle = last->epoch + 1;
    uint64_t position = (reading->last_served % lanes + lanes - cycle * part->rows % lanes) % lanes;
    struct dealt_position next_cycle = {cycle, position % part->rows, mix_cycle_form(part, cycle)};
    dealer_look_ahead(&reading->dealer, &next_cycle);
}

void sequence_look_ahead(struct sequence *sequence, uint64_t first_position)
{
    if (sequence->mix) {
        for (size_t i = 0; i < sequence->mix->part_count; i++)
            look_ahead_in_part(sequence, &sequence->mix->parts[i]);
        return;
    }
    struct dealer *dealer = &sequence->parts->dealer;
    struct dealt_position next_epoch = {dealer->last->epoch + 1, first_position, sequence->form};
    dealer_look_ahead(dealer, &next_epoch);
}

uint64_t sequence_progress(const struct sequence *sequence)
{
    uint64_t progress = 0;
    for (size_t i = 0; i < sequence->source->count; i++)
        progress += dealer_progress(&sequence->parts[i].dealer);
    return progress;
}
