#include "dataset/scan_memory.h"

#include <assert.h>
#include <time.h>

#define SCANS_SHARE 4 /* of the daemon's memory, beyond which only the oldest scans grow */
#define RETRY_NS 20000000

static void make_room(uv_async_t *handle)
{
    struct scan_memory *scans = container_of(handle, struct scan_memory, wants_room);
    pthread_mutex_lock(&scans->lock);
    uint64_t wanted = scans->wanted;
    scans->wanted = 0;
    pthread_mutex_unlock(&scans->lock);
    memory_repay(scans->memory);
    if (!memory_first_waiter(scans->memory) && memory_make_room(scans->memory, wanted, RECLAIM_DECODED))
        pthread_cond_broadcast(&scans->has_changed);
}

void scan_memory_init(struct scan_memory *scans, struct memory *memory)
{
    *scans = (struct scan_memory){memory, .lock = PTHREAD_MUTEX_INITIALIZER, .has_changed = PTHREAD_COND_INITIALIZER};
    list_init(&scans->grants);
    uv_async_init(memory->workers->loop, &scans->wants_room, make_room);
}

void scan_memory_deinit(struct scan_memory *scans)
{
    assert(list_is_empty(&scans->grants));
    uv_close((uv_handle_t *)&scans->wants_room, NULL);
}

void scan_grant_init(struct scan_grant *grant, struct scan_memory *scans, uint64_t device, const atomic_bool *cancel)
{
    *grant = (struct scan_grant){.scans = scans, .device = device, .cancel = cancel};
    pthread_mutex_lock(&scans->lock);
    list_append(&scans->grants, &grant->link);
    pthread_mutex_unlock(&scans->lock);
}

void scan_grant_deinit(struct scan_grant *grant)
{
    struct scan_memory *scans = grant->scans;
    pthread_mutex_lock(&scans->lock);
    list_remove(&grant->link);
    scans->granted -= grant->charge.bytes;
    charge_refund(&grant->charge);
    pthread_cond_broadcast(&scans->has_changed);
    pthread_mutex_unlock(&scans->lock);
}

static bool is_oldest(const struct scan_grant *grant)
{
    list_for_each (other, &grant->scans->grants, struct scan_grant, link) {
        if (other->device == grant->device)
            return other == grant;
    }
    return false;
}

/* The lock is held. */
static bool try_to_take(struct scan_grant *grant, uint64_t bytes)
{
    struct scan_memory *scans = grant->scans;
    struct memory *memory = scans->memory;
    bool is_in_share = scans->granted + bytes <= memory->budget.limit / SCANS_SHARE;
    if (is_in_share && charge_take(&grant->charge, &memory->passing, bytes))
        return true;
    bool may_overdraw = is_oldest(grant);
    if (may_overdraw)
        charge_force(&grant->charge, &memory->passing, bytes);
    else if (is_in_share)
        scans->wanted = MAX(scans->wanted, bytes);
    uv_async_send(&scans->wants_room);
    return may_overdraw;
}

static void wait_a_moment(struct scan_memory *scans)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + RETRY_NS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + RETRY_NS) % 1000000000;
    pthread_cond_timedwait(&scans->has_changed, &scans->lock, &until);
}

bool scan_grant_reserve(struct scan_grant *grant, uint64_t bytes)
{
    struct scan_memory *scans = grant->scans;
    pthread_mutex_lock(&scans->lock);
    bool is_taken = false;
    while (!is_taken && !*grant->cancel &&
           (grant->charge.bytes == 0 || grant->charge.bytes + bytes <= scans->memory->budget.limit)) {
        is_taken = try_to_take(grant, bytes);
        if (!is_taken)
            wait_a_moment(scans);
    }
    scans->granted += is_taken ? bytes : 0;
    pthread_mutex_unlock(&scans->lock);
    return is_taken;
}
