#include "memory/probe.h"

#include <stdlib.h>

#include "base/guard.h"

#define STRIDE (4 * KiB) /* no page is smaller */

static void drop_blocks(struct buffer *list)
{
    struct block **blocks = (struct block **)list->data;
    for (size_t i = 0; i < list->size / sizeof *blocks; i++)
        block_unref(blocks[i]);
    buffer_deinit(list);
}

static void touch_pages(void *context)
{
    const struct block *block = context;
    const volatile uint8_t *data = block->data;
    uint64_t size = block_facts(block)->bytes;
    for (uint64_t at = 0; at < size; at += STRIDE)
        (void)data[at];
    (void)data[size - 1];
}

static void run_probe(struct job *job)
{
    struct probe *probe = container_of(job, struct probe, job);
    struct block **blocks = (struct block **)probe->blocks.data;
    for (size_t i = 0; i < probe->blocks.size / sizeof *blocks && !probe->is_abandoned; i++) {
        probe->current = blocks[i]->shard;
        guard_call(touch_pages, blocks[i]); /* a page that fails is for the batch's own job to report */
        probe->progress++;
    }
}

static void on_probed(struct job *job)
{
    struct probe *probe = container_of(job, struct probe, job);
    if (!probe->is_abandoned)
        *probe->holder = NULL;
    drop_blocks(&probe->blocks);
    free(probe);
}

void probe_start(struct probe **holder, struct workers *workers, struct buffer *blocks)
{
    struct probe *probe = malloc(sizeof *probe);
    if (!probe) {
        drop_blocks(blocks);
        return;
    }
    *probe = (struct probe){.job = {.run = run_probe, .done = on_probed}, .holder = holder, .blocks = *blocks};
    *holder = probe;
    workers_submit(workers, WORK_LOAD, &probe->job);
}

void probe_abandon(struct probe *probe)
{
    *probe->holder = NULL;
    probe->is_abandoned = true;
}
