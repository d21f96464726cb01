#include "dataset/choice_pass.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/random.h"
#include "dataset/sift.h"
#include "proto/quantity.h"

#define PORTIONS_A_THREAD 2 /* that are being sifted, or wait to be added */

struct sift_job {
    struct job job;
    struct list link;
    struct choice_pass *pass;
    struct sift_request request;
    struct charge charge;
    bool is_sifted;
    struct sifted sifted;
    int code;
    tfrd_error error;
};

struct choice_pass {
    struct list link; /* among its dataset's, until it is cancelled or over */
    struct list waiters;
    struct deferred advance;
    struct dataset *dataset;
    struct choice *choice;
    struct charge charge;
    atomic_bool cancel;
    atomic_uint_least64_t progress;

    struct queue queue;    /* of its own, so that it waits for no scan when its measures are in the cache */
    struct list sift_jobs; /* in the order of their portions */
    size_t sift_job_count, next_portion;
    size_t running; /* jobs of either kind */

    /* The job that adds owns the rest while it runs. */
    struct job add_job;
    struct sift_job *adding; /* or NULL while it finishes the table */
    enum { PASS_WAITING, PASS_ADDING, PASS_OVER } state;
    struct rows *rows;
    struct row_planner planner;
    uint64_t wanted, matched, left_out;
    char *reason;
    int code;
    tfrd_error error;
};

static int add_sifted(struct choice_pass *pass, struct sifted *sifted, tfrd_error *error)
{
    struct rows *rows = pass->rows;
    const uint64_t *bytes_before = pass->dataset->rows->unit_bytes;
    const struct chosen_block *blocks = (const struct chosen_block *)sifted->blocks.data;
    size_t count = sifted->blocks.size / sizeof *blocks;
    const uint32_t *lengths = (const uint32_t *)sifted->lengths.data;
    for (size_t i = 0; i < count; i++) {
        uint64_t details_end = i + 1 < count ? (uint64_t)blocks[i + 1].details_at : sifted->details.size;
        struct planned_block block = {
            blocks[i], {0}, bytes_before[blocks[i].block + 1] - bytes_before[blocks[i].block], lengths};
        if (details_end > blocks[i].details_at)
            block.details =
                (struct bytes){sifted->details.data + blocks[i].details_at, details_end - blocks[i].details_at};
        int code = row_planner_add(&pass->planner, &block, error);
        if (code)
            return code;
        if (lengths)
            lengths += blocks[i].count * pass->choice->sizes.count;
    }
    pass->wanted += sifted->wanted;
    pass->matched += sifted->matched;
    pass->left_out += sifted->left_out;
    if (!pass->reason) {
        pass->reason = sifted->reason;
        sifted->reason = NULL;
    }
    return sifted->sizes.size ? spool_append(&rows->sizes, sifted->sizes.data, sifted->sizes.size, error) : TFRD_OK;
}

static int refuse_emptiness(const struct choice_pass *pass, tfrd_error *error)
{
    const struct choice *choice = pass->choice;
    error_write(error, TFRD_ERROR_USAGE, "no record is chosen: ");
    if (choice->has_indices && choice->indices.size == 0)
        error_append(error, "indices is empty\n  list at least one, or leave the option out");
    else if (pass->wanted == 0 && choice->has_indices)
        error_append(error, "every one of the indices is damaged, or lies outside the split's slices\n"
                            "  indices are @index values, which a slice does not renumber");
    else if (pass->wanted == 0)
        error_append(error, "the split is empty, or all damaged, among %" PRIu64 " records\n  widen its slice",
                     pass->dataset->records + pass->dataset->skipped);
    else if (pass->matched == 0)
        error_append(error,
                     "where holds for none of %" PRIu64 " records\n"
                     "  `tfrd inspect` shows each key's range, and `tfrd head` some records",
                     pass->wanted);
    else
        error_append(error,
                     "each of %" PRIu64 " records is left out, or has no values to pack\n"
                     "  `tfrd inspect` shows each key's lengths",
                     pass->matched);
    if (pass->reason)
        error_append(error, "\n  %" PRIu64 " were skipped; the first is %s", pass->left_out, pass->reason);
    return TFRD_ERROR_USAGE;
}

static bool has_every_record_once(const struct rows *rows, const struct rows *plain)
{
    return rows->packing == PACKING_NONE && rows->count == plain->count && rows->details.size == 0;
}

static int finish_table(struct choice_pass *pass, tfrd_error *error)
{
    struct rows *rows = pass->rows;
    const struct rows *plain = pass->dataset->rows;
    int code = row_planner_finish(&pass->planner, error);
    if (code)
        return code;
    if (rows->count == 0)
        return refuse_emptiness(pass, error);
    rows->nominal_bytes = plain->nominal_bytes;
    rows->skipped = plain->skipped + pass->left_out;
    rows->fingerprint =
        has_every_record_once(rows, plain) ? plain->fingerprint : random_derive(plain->fingerprint, rows->fingerprint);
    if (rows->sizes.size)
        rows->fingerprint = XXH3_64bits_withSeed(rows->sizes.data, rows->sizes.size, rows->fingerprint);
    if (pass->reason)
        rows->warning = io_format("left out %" PRIu64 " record%s; the first is %s", pass->left_out,
                                  pass->left_out == 1 ? "" : "s", pass->reason);
    return TFRD_OK;
}

static void run_add(struct job *job)
{
    struct choice_pass *pass = container_of(job, struct choice_pass, add_job);
    pass->code =
        pass->adding ? add_sifted(pass, &pass->adding->sifted, &pass->error) : finish_table(pass, &pass->error);
}

static void sift_job_free(struct sift_job *job)
{
    list_remove(&job->link);
    job->pass->sift_job_count--;
    sifted_deinit(&job->sifted);
    charge_refund(&job->charge);
    free(job);
}

static void note_returned(struct choice_pass *pass)
{
    pass->running--;
    workers_defer(pass->dataset->catalogue->workers, &pass->advance);
}

static void on_added(struct job *job)
{
    struct choice_pass *pass = container_of(job, struct choice_pass, add_job);
    pass->state = pass->code || !pass->adding ? PASS_OVER : PASS_WAITING;
    if (pass->adding)
        sift_job_free(pass->adding);
    note_returned(pass);
}

static void run_sift(struct job *job)
{
    struct sift_job *sift_job = container_of(job, struct sift_job, job);
    sift_job->code = sift(&sift_job->request, &sift_job->sifted, &sift_job->error);
}

static void on_sifted(struct job *job)
{
    struct sift_job *sift_job = container_of(job, struct sift_job, job);
    sift_job->is_sifted = true;
    memory_note_heap_freed(sift_job->request.dataset->catalogue->memory, sift_job->request.portion->reading_memory);
    note_returned(sift_job->pass);
}

static int refuse_memory(const struct catalogue *catalogue, uint64_t bytes, tfrd_error *error)
{
    error_write(error, TFRD_ERROR_LIMIT, "choosing the records needs %s, which", quantity_size(bytes).text);
    return catalogue_refuse(catalogue, bytes, error);
}

/* Only the first takes memory from others. */
static int start_sifting(struct choice_pass *pass, tfrd_error *error)
{
    struct catalogue *catalogue = pass->dataset->catalogue;
    while (pass->next_portion < pass->choice->portion_count &&
           pass->sift_job_count < PORTIONS_A_THREAD * catalogue->workers->threads) {
        const struct portion *portion = &pass->choice->portions[pass->next_portion];
        bool is_first = pass->sift_job_count == 0;
        if (is_first && portion->memory > catalogue->memory->budget.limit)
            return refuse_memory(catalogue, portion->memory, error);
        if (!memory_make_room(catalogue->memory, portion->memory, RECLAIM_CACHED) && !is_first)
            return TFRD_OK;
        struct sift_job *job = malloc(sizeof *job);
        if (!job)
            return is_first ? error_memory(error) : TFRD_OK;
        *job = (struct sift_job){{.run = run_sift, .done = on_sifted}, .pass = pass};
        job->request =
            (struct sift_request){pass->choice, portion, pass->dataset, shard_index_request(pass->dataset->shards[0])};
        job->request.shard_request.cancel = &pass->cancel;
        job->request.shard_request.progress = &pass->progress;
        charge_force(&job->charge, &catalogue->memory->passing, portion->memory);
        memory_repay(catalogue->memory);
        list_append(&pass->sift_jobs, &job->link);
        pass->sift_job_count++;
        pass->next_portion++;
        pass->running++;
        queue_submit(&pass->queue, &job->job);
    }
    return TFRD_OK;
}

static int start_adding(struct choice_pass *pass, tfrd_error *error)
{
    struct sift_job *next = pass->sift_job_count ? list_first(&pass->sift_jobs, struct sift_job, link) : NULL;
    if (next && !next->is_sifted)
        return TFRD_OK;
    if (next && next->code) {
        *error = next->error;
        return next->code;
    }
    assert(next || pass->next_portion == pass->choice->portion_count);
    pass->adding = next;
    pass->state = PASS_ADDING;
    pass->running++;
    workers_submit(pass->dataset->catalogue->workers, WORK_SCAN, &pass->add_job);
    return TFRD_OK;
}

static void tell_waiters(struct choice_pass *pass)
{
    list_remove(&pass->link);
    pass->cancel = true;
    if (!pass->code)
        list_append(&pass->dataset->tables, &pass->rows->link);
    while (!list_is_empty(&pass->waiters)) {
        struct choice_waiter *waiter = container_of(list_shift(&pass->waiters), struct choice_waiter, link);
        waiter->done(waiter, pass->code ? NULL : pass->rows, &pass->error);
    }
}

static void pass_free(struct choice_pass *pass)
{
    struct memory *memory = pass->dataset->catalogue->memory;
    list_for_each (job, &pass->sift_jobs, struct sift_job, link)
        sift_job_free(job);
    list_remove(&pass->advance.link);
    row_planner_deinit(&pass->planner);
    rows_unref(pass->rows);
    choice_free(pass->choice);
    charge_refund(&pass->charge);
    dataset_unref(pass->dataset);
    free(pass->reason);
    free(pass);
    memory_note_freed(memory);
}

static void advance(struct deferred *deferred)
{
    struct choice_pass *pass = container_of(deferred, struct choice_pass, advance);
    if (!pass->cancel && pass->state != PASS_OVER) {
        tfrd_error error;
        int code = start_sifting(pass, &error);
        if (!code && pass->state == PASS_WAITING)
            code = start_adding(pass, &error);
        if (code) {
            assert(pass->state == PASS_WAITING);
            pass->code = code;
            pass->error = error;
            pass->state = PASS_OVER;
        }
    }
    if (!pass->cancel && pass->state == PASS_OVER)
        tell_waiters(pass);
    if (pass->cancel && pass->running == 0)
        pass_free(pass);
}

static bool has_key(const uint64_t key[2], const struct choice *choice)
{
    return key[0] == choice->key[0] && key[1] == choice->key[1];
}

struct rows *choice_find_rows(struct dataset *dataset, const struct choice *choice)
{
    list_for_each (rows, &dataset->tables, struct rows, link) {
        if (has_key(rows->key, choice))
            return rows;
    }
    return NULL;
}

static int pass_new(struct choice_pass **result, struct dataset *dataset, struct choice *choice, tfrd_error *error)
{
    struct catalogue *catalogue = dataset->catalogue;
    struct budget *budget = &catalogue->memory->budget;
    uint64_t bytes = rows_cost(choice->blocks, choice->packing) + choice_memory(choice);
    if (!memory_allow_lasting(catalogue->memory, bytes))
        return refuse_memory(catalogue, bytes, error);
    struct choice_pass *pass = malloc(sizeof *pass);
    struct rows *rows = rows_new(choice->blocks, choice->packing, budget, catalogue->cache_folder);
    if (!pass || !rows) {
        free(pass);
        rows_unref(rows);
        return error_memory(error);
    }
    *pass = (struct choice_pass){
        .dataset = dataset_ref(dataset), .choice = choice, .add_job = {.run = run_add, .done = on_added}, .rows = rows};
    memcpy(rows->key, choice->key, sizeof rows->key);
    row_planner_init(&pass->planner, rows, &choice->sizes, budget);
    charge_force(&pass->charge, &catalogue->memory->passing, choice_memory(choice));
    queue_init(&pass->queue, &catalogue->workers->pools[WORK_SCAN], PORTIONS_A_THREAD * catalogue->workers->threads);
    list_init(&pass->waiters);
    list_init(&pass->sift_jobs);
    list_append(&dataset->passes, &pass->link);
    deferred_init(&pass->advance, advance);
    workers_defer(catalogue->workers, &pass->advance);
    *result = pass;
    return TFRD_OK;
}

int choice_await(struct dataset *dataset, struct choice *choice, struct choice_waiter *waiter, tfrd_error *error)
{
    struct choice_pass *found = NULL;
    list_for_each (pass, &dataset->passes, struct choice_pass, link) {
        if (has_key(pass->choice->key, choice))
            found = pass;
    }
    int code = found ? TFRD_OK : pass_new(&found, dataset, choice, error);
    assert(code || found);
    if (code || found->choice != choice)
        choice_free(choice);
    if (code)
        return code;
    waiter->pass = found;
    list_append(&found->waiters, &waiter->link);
    return TFRD_OK;
}

void choice_stop_waiting(struct choice_waiter *waiter)
{
    struct choice_pass *pass = waiter->pass;
    list_remove(&waiter->link);
    if (!list_is_empty(&pass->waiters) || pass->cancel)
        return;
    list_remove(&pass->link);
    pass->cancel = true;
    workers_defer(pass->dataset->catalogue->workers, &pass->advance);
}

void choice_progress(const struct choice_waiter *waiter, uint64_t *done, uint64_t *total)
{
    *done += waiter->pass->progress;
    *total += waiter->pass->choice->bytes;
}
