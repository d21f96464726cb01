/* One loader's standing with the daemon's memory: what it was promised, what it holds, and its place in the line.
 * It belongs to the loop, and so does everything in this folder unless it says otherwise. */
#pragma once

#include "base/memory.h"
#include "dataset/dataset.h"

struct block_cache;

/* All loaders' accounts. */
struct accounts {
    struct memory *memory;
    struct block_cache *blocks;
    struct list list;
    struct account_reclaimer {
        struct reclaimer reclaimer;
        struct accounts *accounts;
        enum reclaim_rank rank;
    } reclaimers[RECLAIM_RANKS - RECLAIM_BORROWED];
};

/* Something of a loader's that it can do without for a while. */
struct holding {
    struct list link;

    /* Frees what is borrowed, or from RECLAIM_IDLE on all that it can. Says whether it freed any. */
    bool (*give_back)(struct holding *holding, enum reclaim_rank rank);
};

struct account {
    struct list link;
    struct accounts *accounts;
    struct budget *budget; /* the client's */
    bool caches;           /* its copied blocks are worth keeping after use */
    struct list holdings;
    size_t sets_held;

    struct memory_waiter waiter;
    void (*on_turn)(struct account *account); /* it should ask again for what it lacks; this must only take note */
    bool has_asked;                           /* and was refused, since account_settle */
    bool has_had_turn;                        /* it has made a batch since it was last given what it needed */
    bool is_hopeless;
    uint64_t used_ms;
};

/* The blocks that a loader must be able to hold at one time. Start from all zeros. */
struct block_need {
    uint64_t window_bytes; /* of the records that are mixed together */
    uint64_t cost;         /* to the budget, if each dataset is read in one lane */
    uint64_t lanes_cost;   /* in all the lanes that are read side by side */
};

/* Adds `bytes` of a dataset's blocks, that are read in windows of `window_bytes` and in `lanes` lanes at once. It
 * allows for two windows a lane, since a batch can span a window's end. */
void block_need_add(struct block_need *need, const struct dataset *dataset, uint64_t bytes, uint64_t window_bytes,
                    uint64_t lanes);

void accounts_init(struct accounts *accounts, struct memory *memory, struct block_cache *blocks);

void account_init(struct account *account, struct accounts *accounts, struct budget *budget, bool caches,
                  void (*on_turn)(struct account *account));
void account_deinit(struct account *account);

/* Refuses a need that could never be met. */
int account_admit(struct account *account, const struct block_need *need, tfrd_error *error);

bool account_is_next(const struct account *account);

/* Joins the line, or stays in it, for `bytes`. TFRD_AGAIN, or a LimitError if they can never come. */
int account_wait(struct account *account, uint64_t bytes, tfrd_error *error);

/* Ends a round of asking. An account that was refused nothing in it leaves the line. */
void account_settle(struct account *account);

void account_note_batch(struct account *account);
