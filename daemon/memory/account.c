#include "memory/account.h"

#include <assert.h>

#include "memory/block_cache.h"
#include "memory/probe.h"

#define IDLE_MS 1000
#define SMALL_SHARE 64 /* a request for less than this part of the memory need not stand in line, if it fits */
#define STUCK_MS 5000  /* after which memory that does not come is taken to be held by something that hangs */

static uint64_t now_ms(const struct accounts *accounts)
{
    return memory_now_ms(accounts->memory);
}

static uint64_t less(uint64_t bytes, uint64_t by)
{
    return bytes - MIN(bytes, by);
}

/* ---- Taking back ---- */

struct choice {
    struct account *account;
    struct holding *holding;
    uint64_t size;
};

bool account_is_idle(const struct account *account)
{
    return account->has_had_turn && now_ms(account->accounts) - account->used_ms > IDLE_MS;
}

static bool must_give_back(const struct account *account, enum reclaim_rank rank)
{
    if (rank == RECLAIM_BORROWED)
        return true;
    if (memory_is_waiting(&account->waiter))
        return memory_first_waiter(account->accounts->memory) != &account->waiter;
    return rank == RECLAIM_BUSY ? account->has_had_turn : account_is_idle(account);
}

static void choose_largest(struct choice *choice, struct account *account, enum reclaim_rank rank, bool with_shared)
{
    list_for_each (holding, &account->holdings, struct holding, link) {
        uint64_t size = with_shared || !holding->is_shared ? holding->size(holding, rank) : 0;
        if (size > choice->size)
            *choice = (struct choice){account, holding, size};
    }
}

/* Says whether memory was freed at once. */
static bool take_back(struct choice choice, enum reclaim_rank rank)
{
    if (!choice.holding)
        return false;
    struct account *account = choice.account;
    enum give_back_result result = choice.holding->give_back(choice.holding, rank);
    if (result == IN_USE)
        account->recalled = choice.holding;
    if (result != GIVEN_BACK)
        memory_note_coming(account->accounts->memory);
    account->accounts->turn_progress_ms = now_ms(account->accounts);
    account->on_turn(account);
    return result == GIVEN_BACK;
}

static bool reclaim(struct reclaimer *base, uint64_t bytes)
{
    (void)bytes;
    struct account_reclaimer *reclaimer = container_of(base, struct account_reclaimer, reclaimer);
    struct choice choice = {0};
    list_for_each (account, &reclaimer->accounts->list, struct account, link) {
        if (account->recalled && reclaimer->rank == RECLAIM_BUSY)
            return false; /* that one may be enough */
        if (!account->recalled && must_give_back(account, reclaimer->rank))
            choose_largest(&choice, account, reclaimer->rank, true);
    }
    return take_back(choice, reclaimer->rank);
}

bool account_take_from_idle(struct account *account)
{
    struct choice choice = {0};
    list_for_each (other, &account->accounts->list, struct account, link) {
        if (other != account && !other->recalled && account_is_idle(other))
            choose_largest(&choice, other, RECLAIM_IDLE, true);
    }
    return take_back(choice, RECLAIM_IDLE);
}

static bool fits(const struct budget *budget, uint64_t bytes)
{
    return bytes <= less(budget->limit, budget->used);
}

/* A user's limit has no line: what the user's other loaders have borrowed is simply taken back. */
static void make_room_for_user(struct account *account, uint64_t bytes)
{
    const struct budget *user = account->budget->parent;
    for (bool has_freed = true; has_freed && !fits(user, bytes);) {
        struct choice choice = {0};
        list_for_each (other, &account->accounts->list, struct account, link) {
            if (other != account && !other->recalled && other->budget->parent == user)
                choose_largest(&choice, other, account_is_idle(other) ? RECLAIM_IDLE : RECLAIM_BORROWED, false);
        }
        has_freed =
            choice.account && take_back(choice, account_is_idle(choice.account) ? RECLAIM_IDLE : RECLAIM_BORROWED);
    }
}

/* ---- Promises ---- */

void block_need_add(struct block_need *need, const struct dataset *dataset, uint64_t bytes, uint64_t window_bytes,
                    uint64_t lanes)
{
    if (bytes == 0)
        return;
    uint64_t window = CLAMP(window_bytes, 1, bytes);
    uint64_t windows = divide_up(bytes, window);
    double share = (double)bytes / (double)dataset->bytes / (double)windows;
    struct block_cost whole = block_cache_dataset_cost(dataset);
    uint64_t copied = (uint64_t)((double)whole.copied * share), tables = (uint64_t)((double)whole.tables * share);
    need->window_bytes += window;
    need->cost += (copied + tables) * MIN(windows, 2);
    need->lanes_cost += (copied + tables) * MIN(windows, 2 * lanes);
    need->lanes_copied += copied * MIN(windows, 2 * lanes);
}

static uint64_t fixed_bytes(const struct account *account)
{
    return less(account->budget->used, account->slot_bytes + account->working_bytes + account->side_bytes);
}

/* What there is for `account`, which may be NULL. */
static struct room room_for(const struct accounts *accounts, const struct account *account)
{
    const struct memory *memory = accounts->memory;
    struct room room = {.memory = memory->budget.limit,
                        .machine_memory = memory->machine_bytes,
                        .spill = accounts->blocks->spill.limit,
                        .fixed = memory_lasting_bytes(memory),
                        .is_alone = true};
    if (account) {
        room.client_memory = account->budget->limit;
        room.user_memory = account->budget->parent->limit;
        room.own_fixed = fixed_bytes(account);
    }
    list_for_each (other, &accounts->list, struct account, link) {
        if (other == account || other->owner)
            continue;
        room.is_alone = false;
        room.others_slots += need_slot_bytes(&other->promise);
        room.others_turn = MAX(room.others_turn, need_turn_bytes(&other->promise, room.spill));
        if (account && other->budget->parent == account->budget->parent)
            room.user_others += need_slot_bytes(&other->promise) + fixed_bytes(other);
    }
    return room;
}

static void set_promise(struct account *account, struct need need)
{
    account->promise = need;
    struct room room = room_for(account->accounts, NULL);
    account->accounts->memory->promised = room.others_slots + room.others_turn;
}

void account_promise_slots(struct account *account, uint64_t slot_count)
{
    struct need need = account->promise;
    need.slot_count = slot_count;
    set_promise(account, need);
}

static void withdraw_promise(struct account *account)
{
    if (account->promise.slot_count == 0)
        return;
    set_promise(account, (struct need){0});
    list_for_each (other, &account->accounts->list, struct account, link) {
        if (other != account && other->lack == LACK_PROMISE)
            other->on_turn(other);
    }
}

static bool is_within(const struct need *need, const struct need *promise)
{
    return need_slot_bytes(need) <= need_slot_bytes(promise) && need->working_bytes <= promise->working_bytes &&
           need->blocks.lanes_cost <= promise->blocks.lanes_cost;
}

/* Of the datasets that the sum with this serial does not have yet. */
static uint64_t index_bytes(const struct account *account, uint64_t serial)
{
    uint64_t bytes = 0;
    for (size_t i = 0; account->parts && i < account->parts->count; i++) {
        struct dataset *dataset = account->parts->all[i].dataset;
        bytes += dataset->counted_in == serial ? 0 : dataset->index_bytes;
        dataset->counted_in = serial;
    }
    return bytes;
}

static void add_indexes(struct room *room, const struct account *account)
{
    uint64_t serial = ++account->accounts->index_sums;
    room->user_pays_for_shared = account->accounts->memory->is_user_limit_set;
    room->own_indexes = index_bytes(account, serial);
    list_for_each (other, &account->accounts->list, struct account, link) {
        if (other->budget->parent == account->budget->parent && other->promise.slot_count)
            room->user_indexes += index_bytes(other, serial);
    }
}

int account_check(const struct account *account, const struct need *need, bool is_open, tfrd_error *error)
{
    if (is_within(need, &account->promise))
        return TFRD_OK;
    struct room room = room_for(account->accounts, account);
    add_indexes(&room, account);
    return admission_check(need, &room, is_open, error);
}

int account_promise(struct account *account, const struct need *need, bool is_open, tfrd_error *error)
{
    int code = account_check(account, need, is_open, error);
    if (code == TFRD_OK)
        set_promise(account, *need);
    if (code == TFRD_AGAIN) {
        withdraw_promise(account);
        account->lack = LACK_PROMISE;
        account->was_refused = true;
    }
    return code;
}

uint64_t account_room(const struct account *account)
{
    const struct accounts *accounts = account->accounts;
    struct room room = room_for(accounts, account);
    const struct need *promise = &account->promise;
    uint64_t slots = account->slot_bytes + less(accounts->slot_bytes, account->slot_bytes + room.others_slots);
    uint64_t working_bytes = promise->working_bytes + promise->blocks.pool_bytes;
    uint64_t own_turn = MAX(working_bytes, account->working_bytes) + promise->blocks.cost;
    uint64_t left = less(room.memory, room.fixed + room.others_slots + slots + MAX(own_turn, room.others_turn));
    uint64_t unused_working = less(working_bytes, account->working_bytes);
    for (const struct budget *budget = account->budget; budget->parent; budget = budget->parent)
        left = MIN(left, less(budget->limit, budget->used + unused_working));
    return left;
}

static uint64_t most_beside(const struct account *owner, struct room room)
{
    uint64_t slots = need_slot_bytes(&owner->promise);
    uint64_t for_client = less(room.client_memory, room.own_fixed + slots);
    uint64_t for_user = less(room.user_memory, room.own_fixed + slots + room.user_others);
    return MIN(MIN(for_client, for_user), less(room.memory, room.fixed + slots + room.others_slots));
}

uint64_t account_most_beside(const struct account *account)
{
    return most_beside(account->owner, room_for(account->accounts, account->owner));
}

bool account_await_closes(struct account *account, uint64_t bytes)
{
    struct room alone = room_for(account->accounts, account->owner);
    alone.others_slots = 0;
    alone.user_others = 0;
    if (bytes <= account_most_beside(account) || bytes > most_beside(account->owner, alone))
        return false;
    account->lack = LACK_PROMISE;
    account->was_refused = true;
    return true;
}

/* ---- Waiting ---- */

/* A promise outranks the limit: when the limit was lowered under it, or when memory is held by reads that hang. */
static void on_retry(struct memory_waiter *waiter)
{
    struct account *account = container_of(waiter, struct account, waiter);
    const struct accounts *accounts = account->accounts;
    uint64_t stuck_ms = now_ms(accounts) - MAX(accounts->turn_progress_ms, waiter->since_ms);
    const struct memory *memory = accounts->memory;
    account->may_overdraw =
        stuck_ms > STUCK_MS || memory_lasting_bytes(memory) + memory->promised > memory->budget.limit;
    account->on_turn(account);
}

bool account_is_next(const struct account *account, uint64_t bytes)
{
    const struct memory *memory = account->accounts->memory;
    const struct memory_waiter *first = memory_first_waiter(memory);
    return !first || first == &account->waiter || bytes < memory->budget.limit / SMALL_SHARE;
}

void account_wait(struct account *account, uint64_t bytes, enum lack what)
{
    struct memory *memory = account->accounts->memory;
    account->was_refused = true;
    account->lack = what;
    memory_wait(memory, &account->waiter, MIN(bytes, memory->budget.limit));
}

bool account_need(struct account *account, uint64_t bytes, enum lack what)
{
    account->has_had_turn = false;
    account->has_untouched = true;
    make_room_for_user(account, bytes);
    if (account_is_next(account, bytes) && memory_make_room(account->accounts->memory, bytes, RECLAIM_DECODED))
        return true;
    if (!account->may_overdraw)
        account_wait(account, bytes, what);
    return account->may_overdraw;
}

bool account_borrow(struct account *account, uint64_t bytes)
{
    struct memory *memory = account->accounts->memory;
    if (memory_first_waiter(memory) || !fits(account->budget, bytes) || !fits(account->budget->parent, bytes))
        return false;
    while (!memory_make_room(memory, bytes, RECLAIM_DECODED)) {
        if (!spill_is_usable(&account->accounts->blocks->spill) || !account_take_from_idle(account))
            return false;
    }
    account->has_untouched = true;
    return true;
}

static void on_cleaned_up(struct deferred *deferred)
{
    struct account *account = container_of(deferred, struct account, after_cleanups);
    account->on_turn(account);
}

bool account_may_touch(struct account *account)
{
    struct memory *memory = account->accounts->memory;
    account->has_untouched = account->has_untouched && memory_is_behind(memory);
    if (account->has_untouched)
        workers_defer_past_cleanups(memory->workers, &account->after_cleanups);
    return !account->has_untouched;
}

void account_charge_working(struct account *account, struct charge *charge, uint64_t bytes)
{
    charge_force(charge, account->budget, bytes);
    account->working_bytes += bytes;
    if (account->owner)
        account->owner->side_bytes += bytes;
    account->accounts->working_bytes += bytes;
    account->accounts->memory->held_by_loaders += bytes;
}

void account_refund_working(struct account *account, struct charge *charge, uint64_t bytes)
{
    charge_reduce(charge, bytes);
    account->working_bytes -= bytes;
    if (account->owner)
        account->owner->side_bytes -= bytes;
    account->accounts->working_bytes -= bytes;
    account->accounts->memory->held_by_loaders -= bytes;
    memory_note_freed(account->accounts->memory);
}

void account_settle(struct account *account)
{
    struct holding *recalled = account->recalled;
    if (recalled &&
        (!memory_first_waiter(account->accounts->memory) || recalled->give_back(recalled, RECLAIM_BUSY) != IN_USE)) {
        account->recalled = NULL;
        account->on_turn(account);
    }
    if (!account->was_refused)
        account->lack = LACK_NOTHING;
    if (account->lack == LACK_NOTHING || account->lack == LACK_PROMISE)
        memory_stop_waiting(account->accounts->memory, &account->waiter);
    account->was_refused = false;
    account->may_overdraw = false;
}

void account_note_batch(struct account *account)
{
    account_note_work(account);
    account->has_had_turn = true;
}

void account_note_work(struct account *account)
{
    account->used_ms = now_ms(account->accounts);
    if (account->probe)
        probe_abandon(account->probe);
    if (!account->has_had_turn || account->recalled)
        account->accounts->turn_progress_ms = account->used_ms;
}

void account_note_rest(struct account *account)
{
    account->has_had_turn = true;
}

/* ---- Lifetimes ---- */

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

void account_init(struct account *account, struct accounts *accounts, struct budget *budget, bool caches,
                  void (*on_turn)(struct account *account))
{
    assert(budget->parent);
    *account = (struct account){.accounts = accounts, .budget = budget, .caches = caches, .on_turn = on_turn};
    list_init(&account->holdings);
    deferred_init(&account->after_cleanups, on_cleaned_up);
    memory_waiter_init(&account->waiter, on_retry);
    list_append(&accounts->list, &account->link);
}

void account_init_beside(struct account *account, struct account *owner, void (*on_turn)(struct account *account))
{
    account_init(account, owner->accounts, owner->budget, owner->caches, on_turn);
    account->owner = owner;
}

void account_deinit(struct account *account)
{
    assert(account->side_bytes == 0);
    assert(list_is_empty(&account->holdings) && account->slot_bytes == 0 && account->working_bytes == 0);
    if (account->probe)
        probe_abandon(account->probe);
    withdraw_promise(account);
    memory_stop_waiting(account->accounts->memory, &account->waiter);
    list_remove(&account->after_cleanups.link);
    list_remove(&account->link);
}

void account_add_holding(struct account *account, struct holding *holding)
{
    list_append(&account->holdings, &holding->link);
}

void account_remove_holding(struct account *account, struct holding *holding)
{
    list_remove(&holding->link);
    if (account->recalled == holding)
        account->recalled = NULL;
}
