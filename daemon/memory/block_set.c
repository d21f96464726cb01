#include "memory/block_set.h"

#include <assert.h>
#include <stdlib.h>

#include "memory/block_load.h"
#include "memory/placement.h"
#include "memory/probe.h"
#include "memory/shard_check.h"

#define AHEAD_RETRY_MS 100

enum set_state { SET_NEW, SET_CHECKING, SET_CHECKED, SET_LOADING, SET_READY, SET_FAILED, SET_FREED };

struct block_set {
    struct holding holding;
    struct list loading_link;
    struct account *account; /* NULL once it is freed, while its jobs are still out */
    struct block_cache *cache;
    void (*on_ready)(void *context);
    void *context;

    enum set_state state;
    enum block_urgency urgency;
    tfrd_error *error;      /* why it failed; NULL if for want of memory */
    uint64_t failed_in_run; /* of its account, if it was needed then; else UINT64_MAX */
    bool was_taken_back;
    bool has_copies_in_memory, has_spilled;
    uint64_t memory_bytes; /* of its blocks, of which others may hold some too */
    uint64_t copied_bytes; /* the part of that which it was the one to copy */
    size_t users, jobs, checks;
    size_t claimed, loaded; /* the blocks before these places are being loaded, and are ready */
    uint64_t retry_ms;      /* when to try reading it ahead again */
    struct charge charge;
    struct charge staging; /* for one job, while it loads into the spill file */

    /* Shared with its jobs. */
    atomic_bool is_cancelled;
    atomic_uint_least64_t read_progress;
    struct shard *_Atomic being_checked;

    size_t count, capacity;
    struct wanted_block entries[]; /* all have their block while it is held; before that, those that were cached */
};

static struct memory *memory_of(const struct block_set *set)
{
    return set->cache->memory;
}

static bool is_held(const struct block_set *set)
{
    return set->state == SET_LOADING || set->state == SET_READY;
}

static void drop_blocks(struct block_set *set)
{
    for (struct wanted_block *entry = set->entries; entry < set->entries + set->count; entry++) {
        if (entry->block)
            block_unref(entry->block);
        entry->block = NULL;
    }
    set->memory_bytes = 0;
    set->copied_bytes = 0;
    charge_refund(&set->staging);
}

static void stop_holding(struct block_set *set, enum set_state state)
{
    assert(set->users == 0);
    if (set->memory_bytes)
        memory_note_freed(memory_of(set));
    drop_blocks(set);
    list_remove(&set->loading_link);
    set->claimed = 0;
    set->loaded = 0;
    set->state = state;
}

static void fail(struct block_set *set, const tfrd_error *error)
{
    free(set->error);
    set->error = error ? malloc(sizeof *error) : NULL;
    if (set->error)
        *set->error = *error;
    set->failed_in_run = set->urgency == BLOCKS_NEEDED ? set->account->run : UINT64_MAX;
    stop_holding(set, SET_FAILED);
}

static void finish_job(struct block_set *set)
{
    set->jobs--;
    if (set->state == SET_FREED && set->jobs == 0)
        free(set);
}

static void submit(struct block_set *set, const struct shard *shard, struct job *job)
{
    set->jobs++;
    workers_submit_read(memory_of(set)->workers, WORK_LOAD, file_queue(&shard->file), file_queue_depth(&shard->file),
                        job);
}

/* ---- Checking ---- */

static void on_checked(struct job *job)
{
    struct check_job *check = container_of(job, struct check_job, job);
    struct block_set *set = check->owner;
    set->checks--;
    if (set->state == SET_CHECKING && check->code)
        fail(set, &check->error);
    if (set->state == SET_CHECKING && set->checks == 0)
        set->state = SET_CHECKED;
    if (set->account)
        set->account->on_turn(set->account);
    check_job_free(check);
    finish_job(set);
}

/* One job for each device, in the order of their numbers. */
static void start_checks(struct block_set *set)
{
    set->state = set->count ? SET_CHECKING : SET_CHECKED;
    for (size_t checked = 0, least_device = 0; checked < set->count;) {
        uint64_t device = UINT64_MAX;
        for (const struct wanted_block *entry = set->entries; entry < set->entries + set->count; entry++) {
            if (file_queue(&entry->shard->file) >= least_device)
                device = MIN(device, file_queue(&entry->shard->file));
        }
        struct check_job *check = check_job_new(set->count - checked, on_checked);
        if (!check) {
            fail(set, NULL);
            return;
        }
        for (const struct wanted_block *entry = set->entries; entry < set->entries + set->count; entry++) {
            if (file_queue(&entry->shard->file) == device) {
                check_job_add(check, entry->shard);
                checked++;
            }
        }
        check->owner = set;
        check->current = &set->being_checked;
        set->being_checked = check->shards[0].shard;
        set->checks++;
        submit(set, check->shards[0].shard, &check->job);
        least_device = device + 1;
    }
}

/* ---- Loading ---- */

static void on_loaded(struct job *job);

/* A set can always have one job, so that it never waits for another's device. */
static bool may_start_load(const struct block_set *set, const struct block *block)
{
    struct memory *memory = memory_of(set);
    const struct shard_file *file = &block->shard->file;
    uint64_t bytes = load_job_memory(block);

    /* Inflating wants a core for each job, and a disk wants several reads at a time. */
    size_t most = memory->workers->threads + (block->shard->index->points ? 0 : 2);
    if (set->jobs >= MAX(most, file_queue_depth(file)))
        return false;
    if (block->mapping)
        return true;
    set->account->has_untouched |= !block->run || !block->run->is_populated;
    return account_may_touch(set->account) && (set->jobs == 0 || memory_make_room(memory, bytes, RECLAIM_CACHED));
}

static bool start_load(struct block_set *set, struct block *first)
{
    struct load_job *load = malloc(sizeof *load);
    if (!load)
        return false;
    *load = (struct load_job){{.run = load_job_run, .done = on_loaded}, set, shard_index_request(first->shard)};
    load->most_blocks = load_job_blocks(first, set->count);
    load->request.cancel = &set->is_cancelled;
    load->request.progress = &set->read_progress;
    for (; set->claimed < set->count; set->claimed++) {
        struct block *block = set->entries[set->claimed].block;
        if (block->state == BLOCK_EMPTY && !load_job_add(load, block))
            break;
    }
    if (set->jobs > 0 || !budget_lacking(&memory_of(set)->budget, load_job_memory(first)))
        charge_force(&load->charge, &memory_of(set)->passing, load_job_memory(first));
    submit(set, first->shard, &load->job);
    return true;
}

static void start_loads(struct block_set *set)
{
    while (set->claimed < set->count) {
        struct block *block = set->entries[set->claimed].block;
        if (block->state != BLOCK_EMPTY) {
            set->claimed++;
        } else if (!may_start_load(set, block)) {
            return;
        } else if (!start_load(set, block)) {
            fail(set, NULL);
            return;
        }
    }
}

static void advance(struct block_set *set)
{
    size_t loaded_before = set->loaded;
    while (set->loaded < set->count && set->entries[set->loaded].block->state == BLOCK_READY)
        set->loaded++;
    if (set->loaded > loaded_before && set->urgency == BLOCKS_NEEDED)
        account_note_work(set->account);
    if (set->loaded == set->count) {
        set->state = SET_READY;
        charge_refund(&set->staging);
        list_remove(&set->loading_link);
        set->on_ready(set->context);
        return;
    }
    const struct block *next = set->entries[set->loaded].block;
    if (next->state == BLOCK_EMPTY) /* perhaps the job that had it was cancelled */
        set->claimed = set->loaded;
    if (next->state == BLOCK_FAILED)
        fail(set, next->error);
    else if (next->state == BLOCK_MISPLACED)
        stop_holding(set, SET_CHECKED);
    else
        start_loads(set);
}

/* Any set may have been waiting for a job's blocks, or for its memory. */
static void advance_all(struct block_cache *cache, enum block_urgency urgency)
{
    list_for_each (set, &cache->loading_sets, struct block_set, loading_link) {
        if (set->urgency != urgency)
            continue;
        advance(set);
        if (set->state != SET_LOADING)
            set->account->on_turn(set->account);
    }
}

static void on_loaded(struct job *job)
{
    struct load_job *load = container_of(job, struct load_job, job);
    struct block_set *set = load->owner;
    struct block_cache *cache = set->cache;
    load_job_finish(load);
    charge_refund(&load->charge);
    free(load);
    finish_job(set);
    advance_all(cache, BLOCKS_NEEDED);
    advance_all(cache, BLOCKS_AHEAD);
}

/* ---- Holding ---- */

static enum give_back_result give_back(struct holding *holding, enum reclaim_rank rank);

/* NULL for a holding of another kind. */
static const struct block_set *set_of(const struct holding *holding)
{
    return holding->give_back == give_back ? container_of(holding, struct block_set, holding) : NULL;
}

/* What a client's or a user's budget leaves, beside the copies that its loaders have made. */
static uint64_t room_in(const struct accounts *accounts, const struct budget *budget)
{
    uint64_t used = budget->used;
    list_for_each (account, &accounts->list, struct account, link) {
        if (account->budget != budget && account->budget->parent != budget)
            continue;
        list_for_each (holding, &account->holdings, struct holding, link)
            used += set_of(holding) ? set_of(holding)->copied_bytes : 0;
    }
    return budget->limit - MIN(used, budget->limit);
}

static uint64_t room_for_copies(const struct account *account)
{
    uint64_t room = room_in(account->accounts, account->budget);
    if (account->accounts->memory->is_user_limit_set)
        room = MIN(room, room_in(account->accounts, account->budget->parent));
    return room;
}

static bool get_blocks(struct block_set *set)
{
    struct placer placer = {set->account, .may_take_from_idle = !set->was_taken_back,
                            .may_overdraw = set->account->may_overdraw && set->urgency == BLOCKS_NEEDED,
                            .most_copied = room_for_copies(set->account)};
    if (!placement_get_blocks(&placer, set->entries, set->count)) {
        drop_blocks(set);
        return false;
    }
    set->copied_bytes = placer.copied;
    if (placer.has_spilled)
        charge_force(&set->staging, &memory_of(set)->passing, SPILL_STAGING);
    return true;
}

static void start_loading(struct block_set *set)
{
    set->memory_bytes = 0;
    set->has_copies_in_memory = false;
    set->has_spilled = false;
    for (const struct wanted_block *entry = set->entries; entry < set->entries + set->count; entry++) {
        struct block *block = entry->block;
        bool is_small = entry->shard->dataset_bytes <= memory_of(set)->budget.limit;
        block->is_worth_keeping |= block->mapping ? is_small : set->account->caches;
        set->memory_bytes += block_memory(block);
        set->has_spilled |= block->spill_run != NULL;
        set->has_copies_in_memory |= !block->mapping && !block->spill_run;
    }
    set->state = SET_LOADING;
    list_append(&set->cache->loading_sets, &set->loading_link);
    advance(set);
}

static void hold_needed(struct block_set *set)
{
    struct account *account = set->account;
    const struct spill *spill = &set->cache->spill;
    struct block_cost cost = placement_cost(set->cache, set->entries, set->count);
    bool can_spill = spill_is_usable(spill) && cost.copied <= spill->limit - spill->used;
    uint64_t bytes = cost.tables + (can_spill ? MIN(SPILL_STAGING, cost.copied) : cost.copied);
    account->has_had_turn = false;
    if (account_is_next(account, cost.tables + cost.copied) && get_blocks(set))
        start_loading(set);
    else
        account_wait(account, bytes, LACK_BLOCKS);
}

static void hold_ahead(struct block_set *set)
{
    uint64_t now = memory_now_ms(memory_of(set));
    if (now < set->retry_ms || memory_first_waiter(memory_of(set)) || account_is_idle(set->account))
        return;
    if (get_blocks(set))
        start_loading(set);
    else
        set->retry_ms = now + AHEAD_RETRY_MS;
}

/* Blocks in the spill file hold little memory and are dear to make again, so they go last. */
static uint64_t size_to_give_back(const struct holding *holding, enum reclaim_rank rank)
{
    const struct block_set *set = container_of(holding, struct block_set, holding);
    if (rank == RECLAIM_BORROWED && (set->urgency == BLOCKS_NEEDED || set->users))
        return 0;
    if (rank < RECLAIM_BUSY && set->has_spilled && !set->has_copies_in_memory)
        return 0;
    return set->memory_bytes;
}

static enum give_back_result give_back(struct holding *holding, enum reclaim_rank rank)
{
    (void)rank;
    struct block_set *set = container_of(holding, struct block_set, holding);
    if (set->users)
        return IN_USE;
    stop_holding(set, is_held(set) ? SET_CHECKED : set->state);
    set->was_taken_back = true;
    set->retry_ms = memory_now_ms(memory_of(set)) + AHEAD_RETRY_MS;
    return GIVEN_BACK;
}

/* ---- The interface ---- */

struct block_set *block_set_new(struct account *account, size_t capacity, void (*on_ready)(void *context),
                                void *context)
{
    size_t size = sizeof(struct block_set) + capacity * sizeof(struct wanted_block);
    struct block_set *set = malloc(size);
    if (!set)
        return NULL;
    *set = (struct block_set){.holding = {.size = size_to_give_back, .give_back = give_back, .is_shared = true},
                              .account = account,
                              .cache = account->accounts->blocks,
                              .on_ready = on_ready,
                              .context = context,
                              .capacity = capacity};
    list_init(&set->loading_link);
    account_add_holding(account, &set->holding);
    charge_force(&set->charge, account->budget, size);
    return set;
}

void block_set_add(struct block_set *set, struct shard *shard, uint32_t number)
{
    assert(set->state == SET_NEW && set->count < set->capacity && number < shard->index->block_count);

    /* The set that it follows is about to go, and may have the only other reference. */
    struct block *block = block_cache_find(shard, number);
    set->entries[set->count++] = (struct wanted_block){shard, number, block};
    set->memory_bytes += block ? block_memory(block) : 0;
}

void block_set_free(struct block_set *set)
{
    if (!set)
        return;
    stop_holding(set, SET_FREED);
    account_remove_holding(set->account, &set->holding);
    charge_refund(&set->charge);
    free(set->error);
    set->account = NULL;
    set->is_cancelled = true;
    if (set->jobs == 0)
        free(set);
}

int block_set_request(struct block_set *set, enum block_urgency urgency, tfrd_error *error)
{
    set->urgency = urgency;
    if (set->state == SET_FAILED && urgency == BLOCKS_NEEDED && set->failed_in_run != set->account->run)
        set->state = SET_NEW; /* what was wrong then may have been mended */
    if (set->state == SET_NEW)
        start_checks(set);
    if (set->state == SET_CHECKED && urgency == BLOCKS_NEEDED)
        hold_needed(set);
    else if (set->state == SET_CHECKED)
        hold_ahead(set);
    else if (set->state == SET_LOADING && set->jobs == 0)
        advance(set);

    if (set->state != SET_FAILED)
        return set->state == SET_READY ? TFRD_OK : TFRD_AGAIN;
    if (!set->error)
        return error_memory(error);
    *error = *set->error;
    return error->code;
}

struct block_view block_set_view(const struct block_set *set, size_t place)
{
    const struct wanted_block *entry = &set->entries[place];
    assert(place < set->count && entry->block);
    return (struct block_view){entry->shard, entry->number, entry->block->data, entry->block->records};
}

void block_set_use(struct block_set *set)
{
    assert(set->state == SET_READY);
    set->users++;
}

void block_set_unuse(struct block_set *set)
{
    assert(set->users > 0);
    set->users--;
}

uint64_t block_set_progress(const struct block_set *set)
{
    return set->loaded + set->state + set->read_progress;
}

void block_sets_probe(struct account *account)
{
    if (account->probe)
        return;
    struct buffer blocks = {0};
    list_for_each (holding, &account->holdings, struct holding, link) {
        const struct block_set *set = set_of(holding);
        for (size_t i = 0; set && set->users && i < set->count; i++) {
            struct block *block = set->entries[i].block;
            if (block->mapping && buffer_append(&blocks, &block, sizeof block))
                block_ref(block);
        }
    }
    if (blocks.size)
        probe_start(&account->probe, account->accounts->memory->workers, &blocks);
}

const struct shard *block_sets_awaited_shard(const struct account *account)
{
    if (account->probe)
        return account->probe->current;
    list_for_each (holding, &account->holdings, struct holding, link) {
        const struct block_set *set = set_of(holding);
        if (!set)
            continue;
        if (set->urgency == BLOCKS_NEEDED && set->state == SET_CHECKING)
            return set->being_checked;
        if (set->urgency == BLOCKS_NEEDED && set->state == SET_LOADING) {
            const struct block *block = set->entries[set->loaded].block;
            return block->state == BLOCK_LOADING ? block->job->current : block->shard;
        }
    }
    return NULL;
}
