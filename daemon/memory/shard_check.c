#include "memory/shard_check.h"

#include <stdlib.h>

#include "memory/block_cache.h"

static int compare_shards(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct checked_shard *)left)->shard;
    uintptr_t b = (uintptr_t)((const struct checked_shard *)right)->shard;
    return (a > b) - (a < b);
}

static void run_check(struct job *job)
{
    struct check_job *check = container_of(job, struct check_job, job);
    qsort(check->shards, check->count, sizeof *check->shards, compare_shards);
    for (size_t i = 0; !check->code && i < check->count; i++) {
        struct checked_shard *one = &check->shards[i];
        *check->current = one->shard;
        if (i > 0 && one->shard == one[-1].shard)
            one->modified_ns = one[-1].modified_ns;
        else
            check->code = file_check(&one->shard->file, &one->modified_ns, &check->error);
    }
}

struct check_job *check_job_new(size_t capacity, void (*done)(struct job *job))
{
    struct check_job *check = malloc(sizeof *check + capacity * sizeof *check->shards);
    if (check)
        *check = (struct check_job){{.run = run_check, .done = done}};
    return check;
}

void check_job_add(struct check_job *check, struct shard *shard)
{
    if (check->count == 0 || check->shards[check->count - 1].shard != shard)
        check->shards[check->count++] = (struct checked_shard){shard_ref(shard), shard->modified_ns};
}

void check_job_free(struct check_job *check)
{
    for (size_t i = 0; i < check->count; i++) {
        /* A shard that was written to may only have grown. Loading its blocks again tells. */
        struct shard *shard = check->shards[i].shard;
        if (!check->code && shard->modified_ns != check->shards[i].modified_ns) {
            block_cache_forget(shard);
            shard->modified_ns = check->shards[i].modified_ns;
        }
        shard_unref(shard);
    }
    free(check);
}
