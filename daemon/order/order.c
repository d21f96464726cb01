#include "order/order.h"

#include <stdlib.h>

#include "base/macro.h"
#include "base/random.h"

#define LEAST_BLOCKS 32              /* in a buffer */
#define MOST_CARDS 1024              /* in a buffer */
#define UNSHUFFLED_WINDOW (32 * MiB) /* it only sets how far ahead is read, and no order depends on it */

static uint64_t total_bytes(const struct order *order)
{
    return order->blocks->bytes[order->blocks->count];
}

static uint64_t total_records(const struct order *order)
{
    return order->blocks->records[order->blocks->count];
}

static uint64_t buffer_bytes(const struct order *order, struct shuffle_buffer buffer)
{
    uint64_t bytes = total_bytes(order), records = total_records(order), wanted = buffer.amount;
    if (buffer.is_records)
        wanted = (uint64_t)(((unsigned __int128)MIN(wanted, records) * bytes + records - 1) / records);
    return MAX(wanted, LEAST_BLOCKS * MAX(order->blocks->nominal_bytes, bytes / order->blocks->count));
}

bool order_fits_buffer(const struct order *order)
{
    return total_bytes(order) <= order->buffer;
}

/* Returns the number of cards, and writes them unless `cards` is NULL. */
static size_t join_blocks(const struct block_totals *blocks, uint64_t least, uint32_t *cards)
{
    size_t count = 0;
    for (size_t block = 0, start = 0; block < blocks->count; block++) {
        if (block > 0 && blocks->bytes[block] - blocks->bytes[start] < least)
            continue;
        if (cards)
            cards[count] = (uint32_t)block;
        start = block;
        count++;
    }
    return count;
}

bool order_init(struct order *order, const struct block_totals *blocks, const struct options *options)
{
    *order = (struct order){blocks, options->shuffle, options->seed};
    order->buffer = order->shuffles ? buffer_bytes(order, options->shuffle_buffer) : UNSHUFFLED_WINDOW;
    uint64_t least =
        order->shuffles && !order_fits_buffer(order) ? divide_up(order->buffer, MOST_CARDS) : order->buffer;
    order->card_count = join_blocks(blocks, least, NULL);
    if (!(order->cards = malloc((order->card_count + 1) * sizeof *order->cards)))
        return false;
    join_blocks(blocks, least, order->cards);
    order->cards[order->card_count] = (uint32_t)blocks->count;
    return true;
}

void order_deinit(struct order *order)
{
    free(order->cards);
    order->cards = NULL;
}

uint64_t order_lanes(const struct order *order, uint64_t nodes)
{
    uint64_t lanes = order->shuffles ? MIN(nodes, divide_up(total_bytes(order), order->buffer)) : 1;
    while (nodes % lanes)
        lanes--;
    return lanes;
}

static size_t count_rounds(const struct order *order, uint64_t lanes)
{
    if (!order->shuffles)
        return order->card_count;
    uint64_t in_round = (uint64_t)((unsigned __int128)order->buffer * order->card_count / total_bytes(order));
    return round_up(divide_up(order->card_count, MAX(in_round, 1)), lanes);
}

static void shuffle(uint32_t *items, size_t count, struct random *random)
{
    for (size_t i = count; i > 1; i--) {
        size_t j = random_below(random, i);
        uint32_t item = items[j];
        items[j] = items[i - 1];
        items[i - 1] = item;
    }
}

/* Fills deal->cards round by round, and `ends` with where each round ends among them. `takers` has room for a number
 * for each round. A round is then shuffled too, so that a piece of it is as even a sample as the whole. */
static void deal_cards(struct deal *deal, size_t rounds, uint32_t *ends, uint32_t *takers)
{
    struct random random = {deal->key};
    size_t count = deal->order->card_count, left_over = count % rounds;
    for (size_t r = 0; r < rounds; r++)
        takers[r] = (uint32_t)r;
    if (deal->order->shuffles)
        shuffle(takers, rounds, &random);

    /* The short run, which is the last, goes first, because it decides the rounds' sizes. */
    memset(ends, 0, rounds * sizeof *ends);
    for (size_t i = 0; i < left_over; i++)
        ends[takers[i]] = 1;
    for (size_t r = 0, start = 0; r < rounds; r++) {
        size_t size = count / rounds + ends[r];
        ends[r] = (uint32_t)start;
        start += size;
    }
    for (size_t i = 0; i < left_over; i++)
        deal->cards[ends[takers[i]]++] = (uint32_t)(count - left_over + i);
    for (size_t first = 0; first + rounds <= count; first += rounds) {
        if (deal->order->shuffles)
            shuffle(takers, rounds, &random);
        for (size_t i = 0; i < rounds; i++)
            deal->cards[ends[takers[i]]++] = (uint32_t)(first + i);
    }
    for (size_t r = 0, start = 0; r < rounds; start = ends[r++])
        shuffle(deal->cards + start, ends[r] - start, &random);
}

uint64_t deal_lane_start(const struct deal *deal, uint64_t lane)
{
    uint64_t records = total_records(deal->order);
    return lane * (records / deal->lanes) + MIN(lane, records % deal->lanes);
}

static void cut_windows(struct deal *deal, size_t rounds, const uint32_t *ends)
{
    size_t r = 0;
    for (uint64_t lane = 0; lane < deal->lanes; lane++) {
        uint64_t start = deal_lane_start(deal, lane), end = deal_lane_start(deal, lane + 1);
        if (start < end)
            deal->cuts[deal->window_count++] = start;
        for (; r + 1 < rounds && deal->starts[ends[r]] < end; r++) {
            uint64_t before = r ? deal->starts[ends[r - 1]] : 0, cut = deal->starts[ends[r]];
            uint64_t after = deal->starts[ends[r + 1]];
            bool leaves_small_piece = 2 * (cut - start) < cut - before || 2 * (end - cut) < after - cut;
            if (cut > deal->cuts[deal->window_count - 1] && !leaves_small_piece)
                deal->cuts[deal->window_count++] = cut;
        }
    }
    deal->cuts[deal->window_count] = total_records(deal->order);
}

bool deal_init(struct deal *deal, const struct order *order, uint64_t epoch, uint64_t lanes)
{
    size_t count = order->card_count, rounds = count_rounds(order, lanes);
    *deal = (struct deal){order,
                          epoch,
                          lanes,
                          random_derive(random_derive(ORDER_VERSION, order->seed), epoch),
                          calloc(count, sizeof *deal->cards),
                          calloc(count + 1, sizeof *deal->starts),
                          calloc(rounds + lanes + 1, sizeof *deal->cuts)};
    uint32_t *ends = calloc(2 * rounds, sizeof *ends);
    bool ok = deal->cards && deal->starts && deal->cuts && ends;
    if (ok) {
        deal_cards(deal, rounds, ends, ends + rounds);
        const uint64_t *records = order->blocks->records;
        for (size_t i = 0; i < count; i++) {
            const uint32_t *card = &order->cards[deal->cards[i]];
            deal->starts[i + 1] = deal->starts[i] + records[card[1]] - records[card[0]];
        }
        cut_windows(deal, rounds, ends);
    } else {
        deal_deinit(deal);
    }
    free(ends);
    return ok;
}

void deal_deinit(struct deal *deal)
{
    free(deal->cards);
    free(deal->starts);
    free(deal->cuts);
    *deal = (struct deal){0};
}

/* The last of `count` ascending numbers that is not above `place`. */
static size_t last_not_above(const uint64_t *numbers, size_t count, uint64_t place)
{
    size_t low = 0;
    for (; count > 1; count -= count / 2)
        low += numbers[low + count / 2] <= place ? count / 2 : 0;
    return low;
}

size_t deal_window_at(const struct deal *deal, uint64_t place)
{
    return last_not_above(deal->cuts, deal->window_count, place);
}

uint64_t deal_window_key(const struct deal *deal, size_t window)
{
    return random_derive(deal->key, window);
}

size_t deal_pieces(const struct deal *deal, size_t window, struct piece *pieces)
{
    const struct order *order = deal->order;
    const uint64_t *records = order->blocks->records;
    uint64_t start = deal->cuts[window], end = deal->cuts[window + 1];
    size_t count = 0;
    for (size_t i = last_not_above(deal->starts, order->card_count, start); deal->starts[i] < end; i++) {
        const uint32_t *card = &order->cards[deal->cards[i]];
        for (uint32_t block = card[0]; block < card[1]; block++) {
            uint64_t at = deal->starts[i] + records[block] - records[card[0]];
            uint64_t from = MAX(at, start), to = MIN(at + records[block + 1] - records[block], end);
            if (from < to && pieces)
                pieces[count] = (struct piece){block, (uint32_t)(from - at), (uint32_t)(to - from)};
            count += from < to;
        }
    }
    return count;
}

bool deal_next_run(const struct deal *deal, uint64_t position, const struct share_step *step, struct run_cursor *cursor,
                   struct run *run)
{
    uint64_t lanes = deal->lanes, first = MIN(step->first, step->taken - 1), end = first + MAX(step->valid, 1);
    while (cursor->lane < lanes && cursor->passed < end) {
        uint64_t lane = cursor->lane++, passed = cursor->passed;
        uint64_t item = (position + lanes - 1 - lane) / lanes;
        cursor->passed += (position + step->taken + lanes - 1 - lane) / lanes - item;
        uint64_t from = MAX(passed, first), to = MIN(cursor->passed, end);
        if (from < to) {
            *run = (struct run){deal_lane_start(deal, lane) + item + from - passed, to - from};
            return true;
        }
    }
    return false;
}
