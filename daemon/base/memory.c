#include "base/memory.h"

#include <assert.h>
#include <malloc.h>

#include "base/cgroup.h"

#define RETRY_MS 50
#define SLACK_SHARE 64 /* of the limit, which may be freed and not yet returned */
#define REPAY_TRIES 40
#define LASTING_MARGIN_SHARE 32 /* of the limit, so that admission refuses an open that just fails to fit */
#define EXPIRY_MS 1000

static void run_trim(struct cleanup *cleanup)
{
    (void)cleanup;
    malloc_trim(0);
}

static void start_trim(struct memory *memory)
{
    if (memory->is_trimming || memory->is_closing)
        return;
    memory->is_trimming = true;
    memory->trim.bytes = memory->heap_freed;
    memory->heap_freed = 0;
    workers_clean_up(memory->workers, &memory->trim);
}

bool memory_is_behind(struct memory *memory)
{
    uint64_t limit = memory->budget.limit, slack = limit / SLACK_SHARE;
    if (memory->budget.used + memory->workers->cleanup_bytes + memory->heap_freed <= limit + slack)
        return false;
    if (memory->heap_freed > slack)
        start_trim(memory);
    return memory->workers->cleanup_bytes > slack;
}

void memory_note_heap_freed(struct memory *memory, uint64_t bytes)
{
    memory->heap_freed = MIN(memory->heap_freed + bytes, memory->budget.limit);
    if (memory->budget.used + memory->heap_freed > memory->budget.limit &&
        memory->heap_freed > memory->budget.limit / SLACK_SHARE)
        start_trim(memory);
}

static void on_trimmed(struct cleanup *cleanup)
{
    struct memory *memory = container_of(cleanup, struct memory, trim);
    memory->is_trimming = false;
    memory_note_heap_freed(memory, 0);
}

static void on_expiry(uv_timer_t *timer)
{
    struct memory *memory = container_of(timer, struct memory, expiry_timer);
    bool has_more = false;
    for (size_t rank = 0; rank < RECLAIM_RANKS; rank++) {
        list_for_each (reclaimer, &memory->reclaimers[rank], struct reclaimer, link)
            has_more |= reclaimer->expire && reclaimer->expire(reclaimer);
    }
    if (workers_pending(memory->workers, WORK_FILL) == 0)
        start_trim(memory);
    if (has_more)
        memory_expire_later(memory);
}

void memory_expire_later(struct memory *memory)
{
    if (!memory->is_closing && !uv_is_active((uv_handle_t *)&memory->expiry_timer))
        uv_timer_start(&memory->expiry_timer, on_expiry, EXPIRY_MS, 0);
}

void memory_add_reclaimer(struct memory *memory, struct reclaimer *reclaimer, enum reclaim_rank rank)
{
    list_append(&memory->reclaimers[rank], &reclaimer->link);
}

static bool reclaim_cheapest(struct memory *memory, uint64_t bytes, enum reclaim_rank most)
{
    memory->is_coming = false;
    for (size_t rank = 0; rank <= most && !memory->is_coming; rank++) {
        list_for_each (reclaimer, &memory->reclaimers[rank], struct reclaimer, link) {
            if (reclaimer->reclaim(reclaimer, bytes))
                return true;
        }
    }
    return false;
}

void memory_note_coming(struct memory *memory)
{
    memory->is_coming = true;
}

bool memory_make_room(struct memory *memory, uint64_t bytes, enum reclaim_rank most)
{
    uint64_t limit = memory->budget.limit;
    if (bytes > limit)
        return false;
    for (;;) {
        uint64_t wanted = memory->budget.used + bytes;
        if (wanted <= limit)
            return true;
        if (!reclaim_cheapest(memory, wanted - limit, most))
            return false;
    }
}

struct memory_waiter *memory_first_waiter(const struct memory *memory)
{
    return list_is_empty(&memory->waiters) ? NULL : list_first(&memory->waiters, struct memory_waiter, link);
}

uint64_t memory_lasting_bytes(const struct memory *memory)
{
    uint64_t lasting = memory->budget.lasting;
    return lasting - MIN(lasting, memory->held_by_loaders);
}

/* What loaders need is left to them if the promises themselves pass the limit, since they would only take it again. */
static bool try_to_repay(struct memory *memory)
{
    bool promises_fit = memory_lasting_bytes(memory) + memory->promised <= memory->budget.limit;
    bool is_repaid = memory_make_room(memory, 0, promises_fit ? RECLAIM_BUSY : RECLAIM_BORROWED);
    memory->repay_tries = is_repaid ? 0 : memory->repay_tries - 1;
    return is_repaid;
}

static void on_retry(uv_timer_t *timer)
{
    struct memory *memory = container_of(timer, struct memory, retry_timer);
    struct memory_waiter *first = memory_first_waiter(memory);
    if (!first) {
        if (memory->repay_tries == 0 || try_to_repay(memory))
            uv_timer_stop(timer);
        return;
    }
    bool is_impatient = memory_now_ms(memory) - first->since_ms > memory->turn_ms;
    memory_make_room(memory, first->bytes, is_impatient ? RECLAIM_BUSY : RECLAIM_IDLE);
    first->retry(first);
}

void memory_note_freed(struct memory *memory)
{
    if (!list_is_empty(&memory->waiters))
        uv_timer_start(&memory->retry_timer, on_retry, 1, RETRY_MS);
}

static void make_room_soon(struct memory *memory, uint64_t bytes)
{
    if (memory_make_room(memory, bytes, RECLAIM_DECODED) || memory->is_closing)
        return;
    memory->repay_tries = REPAY_TRIES;
    uv_timer_start(&memory->retry_timer, on_retry, 0, RETRY_MS);
}

void memory_repay(struct memory *memory)
{
    make_room_soon(memory, 0);
}

bool memory_allow_lasting(struct memory *memory, uint64_t bytes)
{
    uint64_t limit = memory->budget.limit;
    if (bytes > limit)
        return false;
    uint64_t room = limit + limit / LASTING_MARGIN_SHARE;
    if (memory_lasting_bytes(memory) + memory->promised + bytes > room) /* unused datasets count as lasting */
        memory_make_room(memory, limit, RECLAIM_CACHED);
    if (memory_lasting_bytes(memory) + memory->promised + bytes > room)
        return false;
    make_room_soon(memory, bytes);
    return true;
}

bool memory_may_allow_later(const struct memory *memory, uint64_t bytes)
{
    return memory->promised > 0 && bytes <= memory->budget.limit;
}

void memory_waiter_init(struct memory_waiter *waiter, void (*retry)(struct memory_waiter *waiter))
{
    *waiter = (struct memory_waiter){.retry = retry};
    list_init(&waiter->link);
}

bool memory_is_waiting(const struct memory_waiter *waiter)
{
    return !list_is_empty(&waiter->link);
}

void memory_wait(struct memory *memory, struct memory_waiter *waiter, uint64_t bytes)
{
    waiter->bytes = bytes;
    if (memory_is_waiting(waiter))
        return;
    waiter->since_ms = memory_now_ms(memory);
    list_append(waiter->goes_first ? memory->waiters.next : &memory->waiters, &waiter->link);
    memory_note_freed(memory);
}

void memory_stop_waiting(struct memory *memory, struct memory_waiter *waiter)
{
    if (!memory_is_waiting(waiter))
        return;
    list_remove(&waiter->link);
    memory_note_freed(memory);
}

void memory_set_limit(struct memory *memory, uint64_t limit)
{
    memory->budget.limit = limit;
    memory_repay(memory);
}

void memory_set_client_limits(struct memory *memory, uint64_t client_memory, uint64_t user_memory)
{
    memory->is_user_limit_set = user_memory > 0;
    memory->for_one = (struct named_limit){"client_memory", client_memory ? client_memory : UINT64_MAX};
    if (user_memory && user_memory < memory->for_one.bytes)
        memory->for_one = (struct named_limit){"user_memory", user_memory};
}

void memory_init(struct memory *memory, struct workers *workers, uint64_t limit)
{
    *memory = (struct memory){.workers = workers, .machine_bytes = cgroup_memory()};
    memory->trim = (struct cleanup){.run = run_trim, .done = on_trimmed};
    memory_set_client_limits(memory, 0, 0);
    budget_init(&memory->budget, NULL, limit);
    budget_init(&memory->passing, &memory->budget, UINT64_MAX);
    memory->passing.is_passing = true;
    for (size_t rank = 0; rank < RECLAIM_RANKS; rank++)
        list_init(&memory->reclaimers[rank]);
    list_init(&memory->waiters);
    uv_timer_init(workers->loop, &memory->retry_timer);
    uv_timer_init(workers->loop, &memory->expiry_timer);
}

void memory_wind_down(struct memory *memory)
{
    memory->is_closing = true;
    uv_timer_stop(&memory->expiry_timer);
    while (reclaim_cheapest(memory, UINT64_MAX, RECLAIM_DECODED))
        continue;
}

void memory_deinit(struct memory *memory)
{
    assert(list_is_empty(&memory->waiters));
    uv_close((uv_handle_t *)&memory->retry_timer, NULL);
    uv_close((uv_handle_t *)&memory->expiry_timer, NULL);
    budget_deinit(&memory->passing);
    budget_deinit(&memory->budget);
}
