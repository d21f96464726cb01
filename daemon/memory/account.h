/* One loader's standing with the daemon's memory: what it was promised, what it holds, and its place in the line.
 *
 * What lies within its promise it *needs*: it may have to wait for that, but is never refused. All else it *borrows*,
 * from memory that nobody needs, and must give back when somebody does. An account is never called to give back from
 * inside its own calls. It belongs to the loop, and so does everything in this folder unless it says otherwise. */
#pragma once

#include "base/memory.h"
#include "dataset/part.h"
#include "memory/admission.h"

struct block_cache;
struct probe;

/* All loaders' accounts. */
struct accounts {
    struct memory *memory;
    struct block_cache *blocks;
    struct list list;
    uint64_t slot_bytes, working_bytes; /* that they hold */
    uint64_t turn_progress_ms;          /* when a turn last came nearer its end */
    uint64_t index_sums;                /* ever made */
    struct account_reclaimer {
        struct reclaimer reclaimer;
        struct accounts *accounts;
        enum reclaim_rank rank;
    } reclaimers[RECLAIM_RANKS - RECLAIM_BORROWED];
};

enum give_back_result {
    GIVEN_BACK,
    GIVEN_BACK_SOON, /* when jobs that are out have returned */
    IN_USE,          /* by a batch: nothing was done */
};

/* Something of a loader's that it can do without for a while. At RECLAIM_BORROWED that is the borrowed part of it. */
struct holding {
    struct list link;
    uint64_t (*size)(const struct holding *holding, enum reclaim_rank rank); /* about what giving back would free */
    enum give_back_result (*give_back)(struct holding *holding, enum reclaim_rank rank);
    bool is_shared; /* with other loaders, and so charged to no client or user */
};

enum lack { LACK_NOTHING, LACK_PROMISE, LACK_SLOTS, LACK_WORKING_SPACE, LACK_BLOCKS };

struct account {
    struct list link;
    struct accounts *accounts;
    struct budget *budget;     /* the client's, which lies in its user's */
    bool caches;               /* its copied blocks are worth keeping after use */
    const struct parts *parts; /* that it reads, or NULL; its loader sets this */
    struct need promise;
    uint64_t slot_bytes, working_bytes; /* that it holds */
    struct account *owner;              /* or NULL: whose budget it shares. It then has no promise */
    uint64_t side_bytes;                /* of working space, in the accounts that it owns */
    struct list holdings;
    struct holding *recalled; /* or NULL. It must start no batch until it has given this back */
    uint64_t run;             /* counts its starts; a failure of an earlier one is not repeated */

    struct memory_waiter waiter;
    void (*on_turn)(struct account *account); /* it should ask again for what it lacks; this must only take note */
    enum lack lack;
    bool was_refused;  /* since account_settle */
    bool has_had_turn; /* it has started a batch since it last needed memory */
    bool may_overdraw;
    bool has_untouched; /* memory that it was given, and may not have used yet */
    struct deferred after_cleanups;
    uint64_t used_ms;
    struct probe *probe; /* or NULL: of the blocks that its jobs read, until one of those returns */
};

/* Adds `bytes` of a dataset's blocks, that are read in windows of `window_bytes` and in `lanes` lanes at once. It
 * allows for two windows a lane, since a batch can span a window's end. */
void block_need_add(struct block_need *need, const struct dataset *dataset, uint64_t bytes, uint64_t window_bytes,
                    uint64_t lanes);

void accounts_init(struct accounts *accounts, struct memory *memory, struct block_cache *blocks);

void account_init(struct account *account, struct accounts *accounts, struct budget *budget, bool caches,
                  void (*on_turn)(struct account *account));

/* For work beside a loader's batches. The owner must outlive it. */
void account_init_beside(struct account *account, struct account *owner, void (*on_turn)(struct account *account));
void account_deinit(struct account *account);

void account_add_holding(struct account *account, struct holding *holding);
void account_remove_holding(struct account *account, struct holding *holding);

/* What admission_check says of the room that there is now. */
int account_check(const struct account *account, const struct need *need, bool is_open, tfrd_error *error);

/* Replaces its promise, or returns what account_check does. After TFRD_AGAIN it has no promise, so that two which
 * both want more cannot wait for each other, and `on_turn` is called when another's has gone. */
int account_promise(struct account *account, const struct need *need, bool is_open, tfrd_error *error);

/* For slots that it has borrowed and cannot give back, which account_room has allowed. */
void account_promise_slots(struct account *account, uint64_t slot_count);

/* Says whether it may charge `bytes` that it needs. If not it has joined the line, and `on_turn` will be called. */
bool account_need(struct account *account, uint64_t bytes, enum lack what);

/* The same in two steps, for blocks, whose cost is known only by trying. */
bool account_is_next(const struct account *account, uint64_t bytes);
void account_wait(struct account *account, uint64_t bytes, enum lack what);

/* The most that it could hold besides what it does, and leave room for its own windows and for every promise. */
uint64_t account_room(const struct account *account);

/* The most working space that an account beside another could get by waiting: what promised slots and indexes leave. */
uint64_t account_most_beside(const struct account *account);

/* Says whether `bytes` are more than that only because of other loaders. If so, `on_turn` is called when one closes. */
bool account_await_closes(struct account *account, uint64_t bytes);

/* Says whether it may charge `bytes` that it could do without. Only caches and idle loaders make way. */
bool account_borrow(struct account *account, uint64_t bytes);

/* Working space is charged through these two, so that promises can tell it from what cannot be taken back. */
void account_charge_working(struct account *account, struct charge *charge, uint64_t bytes);
void account_refund_working(struct account *account, struct charge *charge, uint64_t bytes);

/* False while the memory that it was given is still on its way back from its last holder; `on_turn` follows. */
bool account_may_touch(struct account *account);

/* Takes one holding from another loader that takes no batches, and says whether that freed any memory. */
bool account_take_from_idle(struct account *account);

/* Ends a round of asking. An account that was refused nothing in it leaves the line. */
void account_settle(struct account *account);

bool account_is_idle(const struct account *account);
void account_note_batch(struct account *account);

/* A job of its own has returned. */
void account_note_work(struct account *account);

/* It can make no use of a turn for now: it is stopped, its slots are full, or its reads hang. */
void account_note_rest(struct account *account);
