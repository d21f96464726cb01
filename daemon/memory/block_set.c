#include "memory/block_set.h"

#include <assert.h>
#include <stdlib.h>

#include "memory/block_cache.h"

#define JOB_BYTES (4 * MiB)
#define JOB_BLOCKS 64
#define AHEAD_RETRY_MS 100

enum set_state { SET_NEW, SET_CHECKING, SET_CHECKED, SET_LOADING, SET_READY, SET_FAILED, SET_FREED };

struct entry {
    struct shard *shard;
    uint32_t number;
    struct block *block; /* a reference, while the set is loading or ready */
};

struct block_set {
    struct holding holding;
    struct list loading_link;
    struct account *account; /* NULL once it is freed, while its jobs are still out */
    struct block_cache *cache;
    void (*on_ready)(void *context);
    void *context;

    enum set_state state;
    enum block_urgency urgency;
    tfrd_error *error; /* why it failed; NULL if for want of memory */
    size_t users, jobs;
    size_t claimed, loaded; /* the blocks before these places are being loaded, and are ready */
    uint64_t retry_ms;      /* when to try reading it ahead again */
    struct charge charge;

    size_t count, capacity;
    struct entry entries[];
};

struct checked_shard {
    struct shard *shard;
    int64_t modified_ns;
};

struct check_job {
    struct job job;
    struct block_set *set;
    int code;
    tfrd_error error;
    size_t count;
    struct checked_shard shards[];
};

struct load_job {
    struct job job;
    struct block_set *set;
    struct index_request request;
    size_t count;
    struct block *blocks[JOB_BLOCKS];
};

static struct memory *memory_of(const struct block_set *set)
{
    return set->cache->memory;
}

static void drop_blocks(struct block_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->entries[i].block)
            block_unref(set->entries[i].block);
        set->entries[i].block = NULL;
    }
}

static void stop_holding(struct block_set *set, enum set_state state)
{
    if (set->state == SET_LOADING || set->state == SET_READY) {
        set->account->sets_held--;
        drop_blocks(set);
        memory_note_freed(memory_of(set));
    }
    list_remove(&set->loading_link);
    set->claimed = 0;
    set->loaded = 0;
    set->state = state;
}

static void fail(struct block_set *set, const tfrd_error *error)
{
    set->error = error ? malloc(sizeof *error) : NULL;
    if (set->error)
        *set->error = *error;
    stop_holding(set, SET_FAILED);
}

static bool give_back(struct holding *holding, enum reclaim_rank rank)
{
    struct block_set *set = container_of(holding, struct block_set, holding);
    bool is_held = set->state == SET_LOADING || set->state == SET_READY;
    if (!is_held || set->users || (rank == RECLAIM_BORROWED && set->urgency == BLOCKS_NEEDED))
        return false;
    stop_holding(set, SET_CHECKED);
    set->retry_ms = memory_now_ms(memory_of(set)) + AHEAD_RETRY_MS;
    set->account->on_turn(set->account);
    return true;
}

struct block_set *block_set_new(struct account *account, size_t capacity, void (*on_ready)(void *context),
                                void *context)
{
    size_t size = sizeof(struct block_set) + capacity * sizeof(struct entry);
    struct block_set *set = malloc(size);
    if (!set)
        return NULL;
    *set = (struct block_set){.holding.give_back = give_back,
                              .account = account,
                              .cache = account->accounts->blocks,
                              .on_ready = on_ready,
                              .context = context,
                              .capacity = capacity};
    list_init(&set->loading_link);
    list_append(&account->holdings, &set->holding.link);
    charge_force(&set->charge, account->budget, size);
    return set;
}

void block_set_add(struct block_set *set, struct shard *shard, uint32_t number)
{
    assert(set->state == SET_NEW && set->count < set->capacity && number < shard->index->block_count);
    set->entries[set->count++] = (struct entry){shard, number};
}

void block_set_free(struct block_set *set)
{
    if (!set)
        return;
    assert(set->users == 0);
    stop_holding(set, SET_FREED);
    list_remove(&set->holding.link);
    charge_refund(&set->charge);
    free(set->error);
    set->account = NULL;
    if (set->jobs == 0)
        free(set);
}

static void finish_job(struct block_set *set)
{
    set->jobs--;
    if (set->state == SET_FREED && set->jobs == 0)
        free(set);
}

static int compare_shards(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct checked_shard *)left)->shard;
    uintptr_t b = (uintptr_t)((const struct checked_shard *)right)->shard;
    return (a > b) - (a < b);
}

static void run_check(struct job *job, void **local)
{
    (void)local;
    struct check_job *check = container_of(job, struct check_job, job);
    qsort(check->shards, check->count, sizeof *check->shards, compare_shards);
    for (size_t i = 0; !check->code && i < check->count; i++) {
        struct checked_shard *one = &check->shards[i];
        if (i && one->shard == one[-1].shard)
            one->modified_ns = one[-1].modified_ns;
        else
            check->code = file_check(&one->shard->file, &one->modified_ns, &check->error);
    }
}

static void on_checked(struct job *job)
{
    struct check_job *check = container_of(job, struct check_job, job);
    struct block_set *set = check->set;
    for (size_t i = 0; i < check->count; i++) {
        /* A shard that was written to may only have grown. Loading its blocks again tells. */
        struct shard *shard = check->shards[i].shard;
        if (!check->code && shard->modified_ns != check->shards[i].modified_ns) {
            block_cache_forget(shard);
            shard->modified_ns = check->shards[i].modified_ns;
        }
        shard_unref(shard);
    }
    if (set->state == SET_CHECKING) {
        set->state = SET_CHECKED;
        if (check->code)
            fail(set, &check->error);
        set->account->on_turn(set->account);
    }
    free(check);
    finish_job(set);
}

static void start_check(struct block_set *set)
{
    struct check_job *check = malloc(sizeof *check + set->count * sizeof *check->shards);
    if (!check) {
        fail(set, NULL);
        return;
    }
    *check = (struct check_job){{.run = run_check, .done = on_checked}, set};
    for (size_t i = 0; i < set->count; i++) {
        struct shard *shard = set->entries[i].shard;
        if (!check->count || check->shards[check->count - 1].shard != shard)
            check->shards[check->count++].shard = shard_ref(shard);
    }
    set->state = SET_CHECKING;
    set->jobs++;
    workers_submit(memory_of(set)->workers, WORK_LOAD, &check->job);
}

static void run_load(struct job *job, void **local)
{
    (void)local;
    struct load_job *load = container_of(job, struct load_job, job);
    for (size_t i = 0; i < load->count; i++)
        block_start_reading(load->blocks[i], &load->request);
    for (size_t i = 0; i < load->count; i++)
        block_read(load->blocks[i], &load->request);
}

static void on_loaded(struct job *job);

/* Claims the next blocks that nobody is loading. */
static bool start_load(struct block_set *set)
{
    struct load_job *load = malloc(sizeof *load);
    if (!load)
        return false;
    *load = (struct load_job){{.run = run_load, .done = on_loaded}, set};
    for (uint64_t bytes = 0; set->claimed < set->count && load->count < JOB_BLOCKS && bytes < JOB_BYTES;) {
        struct block *block = set->entries[set->claimed++].block;
        if (block->state != BLOCK_EMPTY)
            continue;
        block->state = BLOCK_LOADING;
        bytes += block->shard->index->blocks[block->number].bytes;
        load->blocks[load->count++] = block_ref(block);
    }
    if (!load->count) {
        free(load);
        return true;
    }
    load->request = shard_index_request(load->blocks[0]->shard);
    set->jobs++;
    workers_submit(memory_of(set)->workers, WORK_LOAD, &load->job);
    return true;
}

static void advance(struct block_set *set)
{
    while (set->loaded < set->count && set->entries[set->loaded].block->state == BLOCK_READY)
        set->loaded++;
    if (set->loaded == set->count) {
        set->state = SET_READY;
        list_remove(&set->loading_link);
        set->on_ready(set->context);
        return;
    }
    const struct block *next = set->entries[set->loaded].block;
    if (next->state == BLOCK_FAILED) {
        fail(set, next->error);
        return;
    }
    /* Inflating wants a core for each job, and a disk wants several reads at a time. */
    size_t most = memory_of(set)->workers->threads + (next->shard->index->points ? 0 : 2);
    while (set->state == SET_LOADING && set->claimed < set->count && set->jobs < most) {
        if (!start_load(set))
            fail(set, NULL);
    }
}

static void on_loaded(struct job *job)
{
    struct load_job *load = container_of(job, struct load_job, job);
    struct block_cache *cache = load->set->cache;
    for (size_t i = 0; i < load->count; i++) {
        block_finish_reading(load->blocks[i]);
        block_unref(load->blocks[i]);
    }
    finish_job(load->set);
    free(load);

    /* Any set may have been waiting for these blocks. */
    list_for_each (set, &cache->loading_sets, struct block_set, loading_link) {
        advance(set);
        if (set->state != SET_LOADING)
            set->account->on_turn(set->account);
    }
}

/* What holding it would add to the budget now. */
static uint64_t missing_cost(const struct block_set *set)
{
    uint64_t cost = 0;
    for (size_t i = 0; i < set->count; i++)
        cost += block_cache_cost(set->cache, set->entries[i].shard, set->entries[i].number);
    return cost;
}

/* Takes every block and starts loading, or takes none. */
static bool hold(struct block_set *set)
{
    /* Those that are there first, so that making room for the others cannot evict them. */
    for (struct entry *entry = set->entries; entry < set->entries + set->count; entry++)
        entry->block = block_cache_find(entry->shard, entry->number);
    for (struct entry *entry = set->entries; entry < set->entries + set->count; entry++) {
        if (!entry->block)
            entry->block = block_cache_get(set->cache, entry->shard, entry->number);
        if (!entry->block) {
            drop_blocks(set);
            return false;
        }
    }
    for (struct entry *entry = set->entries; entry < set->entries + set->count; entry++) {
        bool is_small = entry->shard->dataset_bytes <= memory_of(set)->budget.limit;
        entry->block->is_worth_keeping |= entry->block->mapping ? is_small : set->account->caches;
    }
    set->state = SET_LOADING;
    set->account->sets_held++;
    list_append(&set->cache->loading_sets, &set->loading_link);
    advance(set);
    return true;
}

static int hold_needed(struct block_set *set, tfrd_error *error)
{
    set->account->has_had_turn = false;
    if ((account_is_next(set->account) || missing_cost(set) == 0) && hold(set))
        return TFRD_OK;
    return account_wait(set->account, missing_cost(set), error);
}

static void hold_ahead(struct block_set *set)
{
    uint64_t now = memory_now_ms(memory_of(set));
    if (now >= set->retry_ms && (memory_first_waiter(memory_of(set)) || !hold(set)))
        set->retry_ms = now + AHEAD_RETRY_MS;
}

int block_set_request(struct block_set *set, enum block_urgency urgency, tfrd_error *error)
{
    set->urgency = urgency;
    if (set->state == SET_NEW)
        start_check(set);
    if (set->state == SET_CHECKED && urgency == BLOCKS_AHEAD)
        hold_ahead(set);
    if (set->state == SET_CHECKED && urgency == BLOCKS_NEEDED) {
        int code = hold_needed(set, error);
        if (code)
            return code;
    }
    if (set->state != SET_FAILED)
        return set->state == SET_READY ? TFRD_OK : TFRD_AGAIN;
    if (!set->error)
        return error_memory(error);
    *error = *set->error;
    return error->code;
}

struct block_view block_set_view(const struct block_set *set, size_t place)
{
    const struct entry *entry = &set->entries[place];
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
    return set->loaded + set->state;
}
