/* Passes jobs from one thread to any number of takers, in order and with no lock. It lets only `width` of them be out
 * at once. One thread gives and sets the width; the rest is safe on any thread. All zeros is an empty ring. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define RING_JOBS 256

struct job;

struct ring {
    _Atomic uint64_t takers; /* jobs ever taken in the high half, and those that are out in the low, so that they change
                                together */
    _Atomic uint32_t given;  /* ever; like the count of those taken, it goes round */
    _Atomic uint32_t width;
    struct job *_Atomic jobs[RING_JOBS];
};

/* Jobs that were given and not yet taken. */
uint32_t ring_waiting(const struct ring *ring);

/* Those of them that the width would let be taken now. */
uint32_t ring_ready(const struct ring *ring);

/* Those that are ready or out, each of which could use a taker. */
uint32_t ring_active(const struct ring *ring);

/* Needs that fewer than RING_JOBS are waiting. Says whether it has made one more job ready. */
bool ring_give(struct ring *ring, struct job *job);

/* NULL if none is ready. Otherwise ring_finish must follow. */
struct job *ring_take(struct ring *ring);
void ring_finish(struct ring *ring);
