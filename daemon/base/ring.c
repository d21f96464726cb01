#include "base/ring.h"

#include <assert.h>

#include "base/macro.h"

#define ONE_TAKEN (UINT64_C(1) << 32)
#define ONE_OUT 1

static uint32_t taken_of(uint64_t takers)
{
    return (uint32_t)(takers / ONE_TAKEN);
}

static uint32_t out_of(uint64_t takers)
{
    return (uint32_t)(takers % ONE_TAKEN);
}

/* `takers` is read first, so that the count of those given is not the older. */
static uint32_t waiting_of(const struct ring *ring, uint64_t takers)
{
    return ring->given - taken_of(takers);
}

static uint32_t ready_of(const struct ring *ring, uint64_t takers)
{
    uint32_t waiting = waiting_of(ring, takers), width = ring->width;
    return out_of(takers) < width ? MIN(waiting, width - out_of(takers)) : 0;
}

uint32_t ring_waiting(const struct ring *ring)
{
    return waiting_of(ring, ring->takers);
}

uint32_t ring_ready(const struct ring *ring)
{
    return ready_of(ring, ring->takers);
}

uint32_t ring_active(const struct ring *ring)
{
    uint64_t takers = ring->takers;
    return ready_of(ring, takers) + out_of(takers);
}

bool ring_give(struct ring *ring, struct job *job)
{
    assert(ring_waiting(ring) < RING_JOBS);
    atomic_store_explicit(&ring->jobs[ring->given % RING_JOBS], job, memory_order_relaxed);
    ring->given++;
    uint64_t takers = ring->takers;
    return waiting_of(ring, takers) + out_of(takers) <= ring->width;
}

struct job *ring_take(struct ring *ring)
{
    for (uint64_t takers = ring->takers; ready_of(ring, takers);) {
        /* Its place may be given to another job once it is taken. If that has happened, the exchange fails. */
        struct job *job = atomic_load_explicit(&ring->jobs[taken_of(takers) % RING_JOBS], memory_order_relaxed);
        if (atomic_compare_exchange_weak(&ring->takers, &takers, takers + ONE_TAKEN + ONE_OUT))
            return job;
    }
    return NULL;
}

void ring_finish(struct ring *ring)
{
    uint64_t before = atomic_fetch_sub(&ring->takers, ONE_OUT);
    assert(out_of(before) > 0);
}
