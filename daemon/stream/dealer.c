#include "stream/dealer.h"

#include <assert.h>
#include <stdlib.h>

#include "base/workers.h"

#define MOST_UNITS_ON_THE_LOOP 8192 /* which take some tens of microseconds to deal */
#define BYTES_A_CARD 24             /* of an order with its deal */

enum deal_state { DEAL_RUNNING, DEAL_READY, DEAL_FAILED };

/* One epoch's deal, and the job that makes it. */
struct deal_job {
    struct job job;
    struct dealer *dealer;
    enum deal_state state;
    bool is_abandoned;
    struct charge charge;

    bool shuffles;
    uint64_t seed, epoch;
    struct cycle_form form;
    struct order order;
    struct deal deal; /* has no cards if memory ran out */
};

static void deal_job_free(struct deal_job *job)
{
    deal_deinit(&job->deal);
    order_deinit(&job->order);
    charge_refund(&job->charge);
    free(job);
}

static void run_deal(struct job *base)
{
    struct deal_job *job = container_of(base, struct deal_job, job);
    if (order_init(&job->order, &job->dealer->totals, job->shuffles, job->seed, job->form.buffer))
        deal_init(&job->deal, &job->order, job->epoch, job->form.lanes);
}

static void note_dealt(struct deal_job *job)
{
    job->state = job->deal.cards ? DEAL_READY : DEAL_FAILED;
    charge_force(&job->charge, job->dealer->owner.account->budget, job->order.card_count * BYTES_A_CARD);
}

static void on_dealt(struct job *base)
{
    struct deal_job *job = container_of(base, struct deal_job, job);
    struct dealer *dealer = job->dealer;
    dealer->jobs--;
    if (job->is_abandoned)
        deal_job_free(job);
    else
        note_dealt(job);
    dealer->owner.account->on_turn(dealer->owner.account);
}

static void forget_deal(struct deal_job **kept)
{
    struct deal_job *job = *kept;
    *kept = NULL;
    if (job && job->state == DEAL_RUNNING)
        job->is_abandoned = true;
    else if (job)
        deal_job_free(job);
}

static struct deal_job *start_deal(struct dealer *dealer, uint64_t epoch, struct cycle_form form)
{
    struct deal_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (struct deal_job){
        .job = {.run = run_deal, .done = on_dealt},
        .dealer = dealer,
        .shuffles = dealer->shuffles,
        .seed = dealer->seed,
        .epoch = epoch,
        .form = form,
    };
    if (dealer->totals.count <= MOST_UNITS_ON_THE_LOOP) {
        run_deal(&job->job);
        note_dealt(job);
    } else {
        dealer->jobs++;
        workers_submit(dealer->owner.account->accounts->memory->workers, WORK_FILL, &job->job);
    }
    return job;
}

static int find_deal(struct dealer *dealer, uint64_t epoch, struct cycle_form form, const struct deal **deal,
                     tfrd_error *error)
{
    struct deal_job **kept = &dealer->deals[epoch % 2];
    struct deal_job *job = *kept;
    if (!job || job->epoch != epoch || job->form.buffer != form.buffer || job->form.lanes != form.lanes) {
        /* One at a time, so that a client that seeks fast cannot queue deals without bound. */
        if (dealer->jobs > 0)
            return TFRD_AGAIN;
        forget_deal(kept);
        job = start_deal(dealer, epoch, form);
        *kept = job;
    }
    if (!job || job->state == DEAL_FAILED) {
        forget_deal(kept);
        return error_memory(error);
    }
    *deal = &job->deal;
    return job->state == DEAL_READY ? TFRD_OK : TFRD_AGAIN;
}

void dealer_init(struct dealer *dealer, const struct dataset *dataset, const struct rows *rows, uint32_t part,
                 bool is_part, struct account *account)
{
    *dealer = (struct dealer){
        .owner = {.dataset = dataset, .rows = rows, .part = part, .account = account},
        .totals = {rows->unit_count, rows->unit_rows, rows->unit_bytes, rows->nominal_bytes},
        .is_part = is_part,
    };
    list_init(&dealer->windows);
}

static void drop(struct dealer *dealer, struct window *window)
{
    if (window == dealer->ahead)
        dealer->ahead = NULL;
    if (window == dealer->last)
        dealer->last = NULL;
    list_remove(&window->link);
    window_unref(window);
}

void dealer_forget(struct dealer *dealer)
{
    while (!list_is_empty(&dealer->windows))
        drop(dealer, list_first(&dealer->windows, struct window, link));
    forget_deal(&dealer->deals[0]);
    forget_deal(&dealer->deals[1]);
}

void dealer_set_order(struct dealer *dealer, bool shuffles, uint64_t seed)
{
    if (shuffles != dealer->shuffles || seed != dealer->seed)
        dealer_forget(dealer);
    dealer->shuffles = shuffles;
    dealer->seed = seed;
}

static bool serves_every_epoch(const struct dealer *dealer, struct cycle_form form)
{
    return dealer->is_part && form.lanes == 1 && dealer_fits(dealer, form);
}

static int find_by_place(struct dealer *dealer, uint64_t epoch, struct cycle_form form, uint64_t place,
                         struct window **result, tfrd_error *error)
{
    if (serves_every_epoch(dealer, form))
        epoch = 0;
    list_for_each (window, &dealer->windows, struct window, link) {
        bool is_of_deal = window->epoch == epoch && window->lanes == form.lanes && window->buffer == form.buffer;
        if (is_of_deal && place - window->start < window->count) {
            *result = window;
            return TFRD_OK;
        }
    }
    const struct deal *deal;
    int code = find_deal(dealer, epoch, form, &deal, error);
    if (code)
        return code;
    bool has_permutation = dealer->shuffles && !dealer->is_part;
    struct window *window = window_new(&dealer->owner, deal, deal_window_at(deal, place), has_permutation);
    if (!window)
        return error_memory(error);
    list_append(&dealer->windows, &window->link);
    dealer->made++;
    *result = window;
    return TFRD_OK;
}

int dealer_find(struct dealer *dealer, const struct dealt_position *at, struct window **window, tfrd_error *error)
{
    uint64_t rows = total_records(&dealer->totals);
    assert(at->position < rows && at->form.lanes > 0);
    return find_by_place(dealer, at->epoch, at->form, place_of_position(rows, at->form.lanes, at->position), window,
                         error);
}

static uint64_t lane_of(const struct dealer *dealer, const struct window *window)
{
    uint64_t rows = total_records(&dealer->totals);
    uint64_t length = rows / window->lanes;
    uint64_t longer_lanes = rows % window->lanes;
    if (window->start < longer_lanes * (length + 1))
        return window->start / (length + 1);
    return (window->start - longer_lanes) / length;
}

/* Whether a rank that now reads `last` may come back to `window`. */
static bool may_return_to(const struct dealer *dealer, const struct window *window, const struct window *last,
                          uint64_t wander_lanes)
{
    if (wander_lanes % window->lanes == 0 || window->epoch != last->epoch)
        return false;
    return window->start > last->start || lane_of(dealer, window) != lane_of(dealer, last);
}

void dealer_sweep(struct dealer *dealer, uint64_t serial, struct window *last, uint64_t wander_lanes)
{
    assert(last->listed_in == serial);
    if (last != dealer->last && wander_lanes % last->lanes == 0)
        dealer->ahead = NULL; /* it is needed now, or was the wrong guess */
    if (dealer->ahead && dealer->ahead->listed_in == serial)
        dealer->ahead = NULL;
    dealer->last = last;
    dealer->swept_in = serial;
    dealer->needed = 0;
    list_for_each (window, &dealer->windows, struct window, link) {
        if (window == dealer->ahead)
            continue;
        if (window->listed_in == serial || may_return_to(dealer, window, last, wander_lanes))
            dealer->needed++;
        else
            drop(dealer, window);
    }
}

bool dealer_is_at_lane_end(const struct dealer *dealer)
{
    const struct window *last = dealer->last;
    uint64_t lane_end = lane_start(total_records(&dealer->totals), last->lanes, lane_of(dealer, last) + 1);
    return last->start + last->count == lane_end;
}

static struct window *window_after(struct dealer *dealer, const struct dealt_position *next_epoch)
{
    const struct window *last = dealer->last;
    struct cycle_form form = {last->buffer, last->lanes};
    struct window *window = NULL;
    tfrd_error error; /* it is met again when the window is needed */
    if (dealer_is_at_lane_end(dealer))
        (void)dealer_find(dealer, next_epoch, &window, &error);
    else
        (void)find_by_place(dealer, last->epoch, form, last->start + last->count, &window, &error);

    /* What is being read must not be marked as only read ahead. */
    return window && window->listed_in != dealer->swept_in ? window : NULL;
}

void dealer_look_ahead(struct dealer *dealer, const struct dealt_position *next_epoch)
{
    assert(dealer->last);
    if (!dealer->ahead)
        dealer->ahead = window_after(dealer, next_epoch);
    if (!dealer->ahead)
        return;

    /* The window before must be gone first, so that no more than two are ever in memory. */
    struct cycle_form form = {dealer->last->buffer, dealer->last->lanes};
    tfrd_error error;
    if (dealer->owner.live <= dealer->needed + 1 || dealer_fits(dealer, form))
        (void)block_set_request(dealer->ahead->blocks, BLOCKS_AHEAD, &error);
}

uint64_t dealer_progress(const struct dealer *dealer)
{
    uint64_t progress = dealer->made;
    list_for_each (window, &dealer->windows, struct window, link)
        progress += block_set_progress(window->blocks);
    return progress;
}
