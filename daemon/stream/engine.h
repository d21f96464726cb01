/* What all streams share: the workers, the memory budget, and the shards, datasets and blocks in use.
 *
 * It belongs to the loop, and so does everything in this folder unless it says otherwise. The loop never touches a
 * disk or a mapped shard: jobs do, on inputs that the loop has pinned for them. */
#pragma once

#include "base/budget.h"
#include "base/limit.h"
#include "base/map.h"
#include "base/pool.h"
#include "feature/cache.h"
#include "proto/error.h"
#include "stream/arena.h"

/* How badly memory is wanted, and so what a holder must give up. */
enum pressure {
    PRESSURE_SPARE, /* what was only read ahead */
    PRESSURE_IDLE,  /* all, if its trainer is taking no batches or it is itself waiting for memory */
    PRESSURE_ALL,   /* all, if it has had its turn */
};

/* Something that pins blocks, and can do without them for a while. */
struct holder {
    struct list link, waiting_link;
    uint64_t waiting_since_ms, wanted;                              /* bytes */
    bool (*give_up)(struct holder *holder, enum pressure pressure); /* says whether it holds any, or did */
    void (*retry)(struct holder *holder, bool is_hopeless);         /* called on the first that waits */
};

/* Memory whose return to the kernel is slow, and so is left to a worker. */
struct litter {
    struct list link;
    void (*clear)(struct litter *litter);  /* on a worker */
    void (*forget)(struct litter *litter); /* then on the loop */
};

/* Work for the loop itself, done once before it next waits however often it was asked for. So nothing is called back
 * from inside its own calls, and all that one turn of the loop brings goes out in one message. */
struct chore {
    struct list link;
    void (*run)(struct chore *chore);
};

struct engine_settings {
    unsigned threads;
    uint64_t memory;
    struct limits limits;
    const char *cache_folder; /* or NULL; borrowed */
};

struct engine {
    uv_loop_t *loop;
    struct engine_settings settings;
    uint64_t machine_memory;
    struct pool fillers, loaders, scanners; /* apart, so that a slow disk or a long scan holds up no batch */

    struct budget budget;
    struct budget image_budget; /* inside it, and smaller, so that images never crowd out everything else */
    struct arena arena;
    size_t mappings;     /* of shards */
    uint64_t slot_bytes; /* of all clients */

    struct map shards;
    struct list datasets, image_sets, idle_blocks, spare_runs, loading_windows, holders, waiters;
    uv_timer_t retry_timer, tidy_timer;
    struct list chores;
    uv_prepare_t before_waiting;

    struct list litter, litter_in_hand;
    struct job litter_job;
    bool wants_trim, trims, is_closing;

    struct cache_counters images;
    uint64_t shards_scanned, blocks_loaded, blocks_inflated, bytes_loaded, records_served;
};

int engine_init(struct engine *engine, uv_loop_t *loop, const struct engine_settings *settings, tfrd_error *error);

/* Once every stream is closed: call until it returns true, running the loop in between. */
bool engine_wind_down(struct engine *engine);
void engine_deinit(struct engine *engine);

void engine_set_memory(struct engine *engine, uint64_t memory);

/* Frees what is only kept for later until `bytes` more fit the budget, and says whether they do. */
bool engine_make_room(struct engine *engine, uint64_t bytes);

/* The same, and then takes from holders other than `asker`, up to this pressure. */
bool engine_force_room(struct engine *engine, uint64_t bytes, enum pressure pressure, const struct holder *asker);

/* Holders that lack memory get it in the order in which they came. */
void engine_wait(struct engine *engine, struct holder *holder);
void engine_stop_waiting(struct engine *engine, struct holder *holder);
bool engine_is_turn_of(const struct engine *engine, const struct holder *holder);
void engine_note_freed(struct engine *engine);

/* The chore's link must have been initialised. */
void engine_schedule(struct engine *engine, struct chore *chore);

void engine_discard(struct engine *engine, struct litter *litter);

/* Asks for a look, soon, at what has been lying unused. */
void engine_tidy_later(struct engine *engine);
