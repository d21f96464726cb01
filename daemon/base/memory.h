/* The daemon's memory: the budget that all others lie inside, whoever can give memory back, and the line of those who
 * wait for some. It knows nothing of what the memory holds. It belongs to the loop, but for the budget. */
#pragma once

#include "base/budget.h"
#include "base/workers.h"

/* What giving memory back costs its holder. The cheapest goes first. */
enum reclaim_rank {
    RECLAIM_SPARE,    /* holds nothing */
    RECLAIM_CACHED,   /* kept in case it is wanted again */
    RECLAIM_DECODED,  /* the same, and dear to make again */
    RECLAIM_BORROWED, /* a loader's, beyond its least need */
    RECLAIM_IDLE,     /* needed by a loader that takes no batches, or that itself waits for memory */
    RECLAIM_BUSY,     /* needed by a loader that has had its turn */
    RECLAIM_RANKS,
};

struct reclaimer {
    struct list link;

    /* Frees something, if possible about `bytes`. Says whether it did. */
    bool (*reclaim)(struct reclaimer *reclaimer, uint64_t bytes);

    /* NULL, or frees what has long been unused and says whether more will be. */
    bool (*expire)(struct reclaimer *reclaimer);
};

struct memory_waiter {
    struct list link;
    uint64_t bytes, since_ms;
    bool goes_first;                             /* it holds memory that comes back only once it has had more */
    void (*retry)(struct memory_waiter *waiter); /* called on the first in line, after room was sought for it */
};

/* A limit with the name of its setting, for messages. */
struct named_limit {
    const char *setting;
    uint64_t bytes;
};

static inline struct named_limit limit_smaller(struct named_limit a, struct named_limit b)
{
    return b.bytes < a.bytes ? b : a;
}

struct memory {
    struct workers *workers;
    struct budget budget;
    struct budget passing;    /* inside it, for what no promise has to allow for: blocks, images and scans */
    uint64_t held_by_loaders; /* in slots and working space */
    uint64_t promised;        /* to loaders, all told */
    unsigned repay_tries;
    uint64_t machine_bytes;
    struct named_limit for_one; /* the less of client_memory and user_memory, as far as the configuration sets them */
    bool is_user_limit_set;     /* it then covers what loaders share, too */
    uint64_t turn_ms;           /* for which a waiter leaves a loader that is at work alone */
    struct list reclaimers[RECLAIM_RANKS];
    struct list waiters;
    uv_timer_t retry_timer, expiry_timer;
    struct cleanup trim;
    uint64_t heap_freed; /* since the last trim */
    bool is_trimming, is_coming, is_closing;
};

void memory_init(struct memory *memory, struct workers *workers, uint64_t limit);
void memory_deinit(struct memory *memory);
void memory_set_limit(struct memory *memory, uint64_t limit);

/* Either is 0 if the configuration does not set it. */
void memory_set_client_limits(struct memory *memory, uint64_t client_memory, uint64_t user_memory);

/* Frees all that is kept for later, and starts no more timers. */
void memory_wind_down(struct memory *memory);

/* A reclaimer stays until the memory is deinitialised. */
void memory_add_reclaimer(struct memory *memory, struct reclaimer *reclaimer, enum reclaim_rank rank);

/* Reclaims, up to the rank `most`, until `bytes` more fit the budget. Says whether they do. */
bool memory_make_room(struct memory *memory, uint64_t bytes, enum reclaim_rank most);

/* What is neither passing nor a loader's, and so cannot be taken back: indexes, plans and tables. */
uint64_t memory_lasting_bytes(const struct memory *memory);

/* Says whether `bytes` more of those may be charged. That depends on what has been promised, and never on what
 * happens to be in use: if need be the limit is passed for a moment, until others have given back. */
bool memory_allow_lasting(struct memory *memory, uint64_t bytes);

/* After that has said no: whether it might say yes once other loaders have closed. */
bool memory_may_allow_later(const struct memory *memory, uint64_t bytes);

/* Reclaims, now and over the next moments, whatever is in use beyond the limit. */
void memory_repay(struct memory *memory);

/* Those who lack memory get it in the order in which they came. */
void memory_waiter_init(struct memory_waiter *waiter, void (*retry)(struct memory_waiter *waiter));
void memory_wait(struct memory *memory, struct memory_waiter *waiter, uint64_t bytes);
void memory_stop_waiting(struct memory *memory, struct memory_waiter *waiter);
bool memory_is_waiting(const struct memory_waiter *waiter);

/* NULL if nobody waits. */
struct memory_waiter *memory_first_waiter(const struct memory *memory);

/* Has the first in line try again soon. */
void memory_note_freed(struct memory *memory);

/* From a reclaimer: it has asked for memory that comes back later, so nothing dearer should be taken meanwhile. */
void memory_note_coming(struct memory *memory);

/* `bytes` have been given to free(), which keeps them. They go back to the kernel before they would pass the limit. */
void memory_note_heap_freed(struct memory *memory, uint64_t bytes);

/* Whether so much has been refunded, but is still on its way back to the kernel, that touching new pages now would pass
 * the limit. Cleanups are then running. */
bool memory_is_behind(struct memory *memory);

/* Asks for a look, soon, at what has been lying unused. */
void memory_expire_later(struct memory *memory);

static inline uint64_t memory_now_ms(const struct memory *memory)
{
    return uv_now(memory->workers->loop);
}
