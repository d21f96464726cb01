#include "memory/account.h"

#include <assert.h>

#include "memory/block_cache.h"
#include "proto/quantity.h"

#define IDLE_MS 1000

static bool must_give_back(const struct account *account, enum reclaim_rank rank)
{
    const struct memory *memory = account->accounts->memory;
    if (rank == RECLAIM_BORROWED)
        return true;
    if (memory_is_waiting(&account->waiter))
        return memory_first_waiter(memory) != &account->waiter;
    return account->has_had_turn && (rank == RECLAIM_BUSY || memory_now_ms(memory) - account->used_ms > IDLE_MS);
}

static bool reclaim(struct reclaimer *base, uint64_t bytes)
{
    (void)bytes;
    struct account_reclaimer *reclaimer = container_of(base, struct account_reclaimer, reclaimer);
    list_for_each (account, &reclaimer->accounts->list, struct account, link) {
        if (!must_give_back(account, reclaimer->rank))
            continue;
        list_for_each (holding, &account->holdings, struct holding, link) {
            if (holding->give_back(holding, reclaimer->rank))
                return true;
        }
    }
    return false;
}

void accounts_init(struct accounts *accounts, struct memory *memory, struct block_cache *blocks)
{
    *accounts = (struct accounts){.memory = memory, .blocks = blocks};
    list_init(&accounts->list);
    for (enum reclaim_rank rank = RECLAIM_BORROWED; rank < RECLAIM_RANKS; rank++) {
        struct account_reclaimer *reclaimer = &accounts->reclaimers[rank - RECLAIM_BORROWED];
        *reclaimer = (struct account_reclaimer){{.reclaim = reclaim}, accounts, rank};
        memory_add_reclaimer(memory, &reclaimer->reclaimer, rank);
    }
}

static void on_retry(struct memory_waiter *waiter)
{
    struct account *account = container_of(waiter, struct account, waiter);
    const struct workers *workers = account->accounts->memory->workers;
    account->is_hopeless = workers_pending(workers, WORK_FILL) + workers_pending(workers, WORK_LOAD) == 0;
    list_for_each (other, &account->accounts->list, struct account, link)
        account->is_hopeless &= other == account || other->sets_held == 0;
    account->on_turn(account);
}

void account_init(struct account *account, struct accounts *accounts, struct budget *budget, bool caches,
                  void (*on_turn)(struct account *account))
{
    *account = (struct account){.accounts = accounts, .budget = budget, .caches = caches, .on_turn = on_turn};
    list_init(&account->holdings);
    memory_waiter_init(&account->waiter, on_retry);
    list_append(&accounts->list, &account->link);
}

void account_deinit(struct account *account)
{
    assert(list_is_empty(&account->holdings));
    memory_stop_waiting(account->accounts->memory, &account->waiter);
    list_remove(&account->link);
}

void block_need_add(struct block_need *need, const struct dataset *dataset, uint64_t bytes, uint64_t window_bytes,
                    uint64_t lanes)
{
    if (bytes == 0)
        return;
    uint64_t window = CLAMP(window_bytes, 1, bytes);
    uint64_t windows = divide_up(bytes, window);
    double share = (double)bytes / (double)dataset->bytes;
    uint64_t window_cost = (uint64_t)((double)block_cache_dataset_cost(dataset) * share) / windows;
    need->window_bytes += window;
    need->cost += window_cost * MIN(windows, 2);
    need->lanes_cost += window_cost * MIN(windows, 2 * lanes);
}

static int refuse(uint64_t window, uint64_t needed, const char *room, uint64_t limit, tfrd_error *error)
{
    return error_set(
        error, TFRD_ERROR_LIMIT,
        "a shuffle buffer of %s needs %s, which does not fit %s, %s\n"
        "  lower shuffle_buffer, or give the daemon more with `tfrd serve --memory` or in its configuration",
        quantity_size(window).text, quantity_size(needed).text, room, quantity_size(limit).text);
}

int account_admit(struct account *account, const struct block_need *need, tfrd_error *error)
{
    const struct memory *memory = account->accounts->memory;
    uint64_t limit = MIN(account->budget->limit, memory->budget.limit);
    uint64_t needed = need->cost + account->budget->used;
    if (need->window_bytes > memory->machine_bytes) /* mapped blocks must fit the page cache */
        return refuse(need->window_bytes, need->window_bytes, "the machine's memory", memory->machine_bytes, error);
    if (needed <= limit)
        return TFRD_OK;
    const char *room = limit < memory->budget.limit ? "the daemon's client_memory" : "the daemon's memory";
    return refuse(need->window_bytes, needed, room, limit, error);
}

bool account_is_next(const struct account *account)
{
    const struct memory_waiter *first = memory_first_waiter(account->accounts->memory);
    return !first || first == &account->waiter;
}

int account_wait(struct account *account, uint64_t bytes, tfrd_error *error)
{
    struct memory *memory = account->accounts->memory;
    if (account->is_hopeless) {
        uint64_t left = memory->budget.limit - MIN(memory->budget.used, memory->budget.limit);
        return refuse(bytes, bytes, "what is left of the daemon's memory", left, error);
    }
    account->has_asked = true;
    memory_wait(memory, &account->waiter, bytes);
    return TFRD_AGAIN;
}

void account_settle(struct account *account)
{
    if (!account->has_asked)
        memory_stop_waiting(account->accounts->memory, &account->waiter);
    account->has_asked = false;
    account->is_hopeless = false;
}

void account_note_batch(struct account *account)
{
    account->has_had_turn = true;
    account->used_ms = memory_now_ms(account->accounts->memory);
}
