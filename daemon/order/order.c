#include "order/order.h"

#include <assert.h>
#include <stdlib.h>

#include "base/macro.h"
#include "base/random.h"

#define MOST_CARDS 1024              /* in a shuffle buffer */
#define UNSHUFFLED_WINDOW (32 * MiB) /* it only sets how far ahead is read, and no order depends on it */

/* ---- Sizes ---- */

uint64_t usual_block_bytes(const struct block_totals *blocks)
{
    return MAX(blocks->nominal_bytes, total_bytes(blocks) / blocks->count);
}

uint64_t bytes_of_records(const struct block_totals *blocks, uint64_t records)
{
    uint64_t all = total_records(blocks);
    unsigned __int128 product = (unsigned __int128)MIN(records, all) * total_bytes(blocks);
    return (uint64_t)((product + all - 1) / all);
}

uint64_t count_lanes(const struct block_totals *blocks, uint64_t buffer_bytes, uint64_t nodes)
{
    uint64_t lanes = MIN(nodes, divide_up(total_bytes(blocks), buffer_bytes));
    assert(lanes > 0);
    while (nodes % lanes != 0)
        lanes--;
    return lanes;
}

uint64_t order_window_bytes(const struct block_totals *blocks, const struct options *options)
{
    if (!options->shuffle)
        return UNSHUFFLED_WINDOW;
    struct shuffle_buffer asked = options->shuffle_buffer;
    uint64_t bytes = asked.is_records ? bytes_of_records(blocks, asked.amount) : asked.amount;
    return MAX(bytes, ORDER_LEAST_BLOCKS * usual_block_bytes(blocks));
}

/* ---- Cards ---- */

/* Joins neighbouring blocks into cards of at least `least_bytes`. Returns their number, and writes the first block of
 * each unless `cards` is NULL. */
static size_t join_blocks(const struct block_totals *blocks, uint64_t least_bytes, uint32_t *cards)
{
    size_t count = 0;
    size_t card_start = 0;
    for (size_t block = 0; block < blocks->count; block++) {
        bool starts_card = block == 0 || blocks->bytes[block] - blocks->bytes[card_start] >= least_bytes;
        if (!starts_card)
            continue;
        if (cards)
            cards[count] = (uint32_t)block;
        card_start = block;
        count++;
    }
    return count;
}

bool order_init(struct order *order, const struct block_totals *blocks, bool shuffles, uint64_t seed,
                uint64_t buffer_bytes)
{
    assert(total_records(blocks) > 0 && blocks->count < UINT32_MAX && buffer_bytes > 0);
    *order = (struct order){.blocks = blocks, .shuffles = shuffles, .seed = seed, .buffer = buffer_bytes};

    /* Where nothing is dealt, a card is a whole window. */
    bool deals = shuffles && total_bytes(blocks) > buffer_bytes;
    uint64_t card_bytes = deals ? divide_up(buffer_bytes, MOST_CARDS) : buffer_bytes;
    order->card_count = join_blocks(blocks, card_bytes, NULL);
    order->cards = malloc((order->card_count + 1) * sizeof *order->cards);
    if (!order->cards)
        return false;
    join_blocks(blocks, card_bytes, order->cards);
    order->cards[order->card_count] = (uint32_t)blocks->count;
    return true;
}

void order_deinit(struct order *order)
{
    free(order->cards);
    order->cards = NULL;
}

static uint64_t epoch_key(uint64_t seed, uint64_t epoch)
{
    return random_derive(random_derive(ORDER_VERSION, seed), epoch);
}

uint64_t order_window_key(uint64_t seed, uint64_t epoch, size_t window)
{
    return random_derive(epoch_key(seed, epoch), window);
}

static uint64_t card_records(const struct order *order, uint32_t card)
{
    const uint64_t *records = order->blocks->records;
    return records[order->cards[card + 1]] - records[order->cards[card]];
}

/* ---- Dealing ---- */

struct rounds {
    size_t count;
    uint32_t *ends;   /* of each round among the dealt cards; while dealing, where its next card goes */
    uint32_t *takers; /* the round that takes each card of the run in hand */
};

static size_t count_rounds(const struct order *order, uint64_t lanes)
{
    if (!order->shuffles)
        return order->card_count;
    unsigned __int128 product = (unsigned __int128)order->buffer * order->card_count;
    uint64_t cards_in_round = MAX((uint64_t)(product / total_bytes(order->blocks)), 1);
    return round_up(divide_up(order->card_count, cards_in_round), lanes);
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

/* Sets each round's end to its start. The first `left_over` takers have room for one card more than the others. */
static void lay_out_rounds(struct rounds *rounds, size_t card_count, size_t left_over)
{
    for (size_t i = 0; i < rounds->count; i++)
        rounds->ends[rounds->takers[i]] = (uint32_t)(card_count / rounds->count + (i < left_over));
    uint32_t start = 0;
    for (size_t round = 0; round < rounds->count; round++) {
        uint32_t size = rounds->ends[round];
        rounds->ends[round] = start;
        start += size;
    }
    assert(start == card_count);
}

static void deal_run(struct deal *deal, struct rounds *rounds, size_t first_card, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t taker = rounds->takers[i];
        deal->cards[rounds->ends[taker]++] = (uint32_t)(first_card + i);
    }
}

static void deal_cards(struct deal *deal, struct rounds *rounds)
{
    const struct order *order = deal->order;
    struct random random = {deal->key};
    for (size_t round = 0; round < rounds->count; round++)
        rounds->takers[round] = (uint32_t)round;

    /* The short run, which is the last in the files, goes first, because it decides the rounds' sizes. */
    size_t left_over = order->card_count % rounds->count;
    size_t in_full_runs = order->card_count - left_over;
    if (order->shuffles)
        shuffle(rounds->takers, rounds->count, &random);
    lay_out_rounds(rounds, order->card_count, left_over);
    deal_run(deal, rounds, in_full_runs, left_over);
    for (size_t first = 0; first < in_full_runs; first += rounds->count) {
        if (order->shuffles)
            shuffle(rounds->takers, rounds->count, &random);
        deal_run(deal, rounds, first, rounds->count);
    }

    /* Each round is shuffled too, so that a piece of it is as even a sample as the whole. */
    size_t start = 0;
    for (size_t round = 0; round < rounds->count; round++) {
        shuffle(deal->cards + start, rounds->ends[round] - start, &random);
        start = rounds->ends[round];
    }
    assert(start == order->card_count);
}

static uint64_t deal_lane_start(const struct deal *deal, uint64_t lane)
{
    return lane_start(total_records(deal->order->blocks), deal->lanes, lane);
}

/* Where a round starts in the dealt sequence. `round` may be the count of rounds, for the end. */
static uint64_t round_start(const struct deal *deal, const struct rounds *rounds, size_t round)
{
    return round == 0 ? 0 : deal->starts[rounds->ends[round - 1]];
}

/* Whether a lane holds at least half of each of the two rounds that meet at the start of `round`. */
static bool holds_both_halves(const struct deal *deal, const struct rounds *rounds, size_t round, uint64_t lane)
{
    uint64_t cut = round_start(deal, rounds, round);
    uint64_t round_before = cut - round_start(deal, rounds, round - 1);
    uint64_t round_after = round_start(deal, rounds, round + 1) - cut;
    uint64_t lane_before = cut - deal_lane_start(deal, lane);
    uint64_t lane_after = deal_lane_start(deal, lane + 1) - cut;
    return 2 * lane_before >= round_before && 2 * lane_after >= round_after;
}

static void cut_windows(struct deal *deal, const struct rounds *rounds)
{
    size_t round = 1;
    for (uint64_t lane = 0; lane < deal->lanes; lane++) {
        uint64_t start = deal_lane_start(deal, lane);
        uint64_t end = deal_lane_start(deal, lane + 1);
        if (start < end)
            deal->cuts[deal->window_count++] = start;
        for (; round < rounds->count && round_start(deal, rounds, round) < end; round++) {
            uint64_t cut = round_start(deal, rounds, round);
            if (cut > deal->cuts[deal->window_count - 1] && holds_both_halves(deal, rounds, round, lane))
                deal->cuts[deal->window_count++] = cut;
        }
    }
    assert(deal->window_count > 0 && deal->window_count <= rounds->count + deal->lanes);
    deal->cuts[deal->window_count] = total_records(deal->order->blocks);
}

bool deal_init(struct deal *deal, const struct order *order, uint64_t epoch, uint64_t lanes)
{
    assert(lanes > 0 && lanes <= ORDER_MAX_LANES);
    struct rounds rounds = {.count = count_rounds(order, lanes)};
    rounds.ends = calloc(rounds.count, sizeof *rounds.ends);
    rounds.takers = calloc(rounds.count, sizeof *rounds.takers);
    *deal = (struct deal){
        .order = order,
        .epoch = epoch,
        .lanes = lanes,
        .key = epoch_key(order->seed, epoch),
        .cards = calloc(order->card_count, sizeof *deal->cards),
        .starts = calloc(order->card_count + 1, sizeof *deal->starts),
        .cuts = calloc(rounds.count + lanes + 1, sizeof *deal->cuts),
    };
    bool ok = rounds.ends && rounds.takers && deal->cards && deal->starts && deal->cuts;
    if (ok) {
        deal_cards(deal, &rounds);
        for (size_t i = 0; i < order->card_count; i++)
            deal->starts[i + 1] = deal->starts[i] + card_records(order, deal->cards[i]);
        assert(deal->starts[order->card_count] == total_records(order->blocks));
        cut_windows(deal, &rounds);
    } else {
        deal_deinit(deal);
    }
    free(rounds.ends);
    free(rounds.takers);
    return ok;
}

void deal_deinit(struct deal *deal)
{
    free(deal->cards);
    free(deal->starts);
    free(deal->cuts);
    *deal = (struct deal){0};
}

/* ---- Reading a deal ---- */

/* The last of `count` ascending numbers that is not above `place`. The first is not. */
static size_t last_not_above(const uint64_t *numbers, size_t count, uint64_t place)
{
    size_t low = 0;
    while (count > 1) {
        size_t half = count / 2;
        if (numbers[low + half] <= place)
            low += half;
        count -= half;
    }
    return low;
}

size_t deal_window_at(const struct deal *deal, uint64_t place)
{
    assert(place < deal->cuts[deal->window_count]);
    return last_not_above(deal->cuts, deal->window_count, place);
}

size_t deal_pieces(const struct deal *deal, size_t window, struct piece *pieces)
{
    assert(window < deal->window_count);
    const struct order *order = deal->order;
    const uint64_t *records = order->blocks->records;
    uint64_t window_start = deal->cuts[window];
    uint64_t window_end = deal->cuts[window + 1];
    size_t count = 0;
    for (size_t i = last_not_above(deal->starts, order->card_count, window_start); deal->starts[i] < window_end; i++) {
        uint32_t card = deal->cards[i];
        uint64_t block_end = deal->starts[i];
        for (uint32_t block = order->cards[card]; block < order->cards[card + 1]; block++) {
            uint64_t block_start = block_end;
            block_end += records[block + 1] - records[block];
            uint64_t from = MAX(block_start, window_start);
            uint64_t to = MIN(block_end, window_end);
            if (from >= to)
                continue;
            if (pieces)
                pieces[count] = (struct piece){block, (uint32_t)(from - block_start), (uint32_t)(to - from)};
            count++;
        }
    }
    return count;
}

/* How many of the positions below `position` lie in a lane. */
static uint64_t items_before(uint64_t lanes, uint64_t lane, uint64_t position)
{
    return (position + lanes - 1 - lane) / lanes;
}

bool step_next_run(uint64_t lanes, uint64_t position, const struct share_step *step, struct run_cursor *cursor,
                   struct run *run)
{
    /* Count the step's positions lane after lane. The rank has those from `first` to `end`. */
    assert(step->taken > 0);
    uint64_t first = MIN(step->first, step->taken - 1);
    uint64_t end = first + MAX(step->valid, 1);
    while (cursor->lane < lanes && cursor->passed < end) {
        uint64_t lane = cursor->lane++;
        uint64_t first_item = items_before(lanes, lane, position);
        uint64_t passed = cursor->passed;
        cursor->passed += items_before(lanes, lane, position + step->taken) - first_item;
        uint64_t from = MAX(passed, first);
        uint64_t to = MIN(cursor->passed, end);
        if (from < to) {
            uint64_t item = first_item + from - passed;
            *run = (struct run){.start = item * lanes + lane, .count = to - from};
            return true;
        }
    }
    return false;
}
