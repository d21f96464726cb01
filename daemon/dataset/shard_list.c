#include "dataset/shard_list.h"

#include <stdlib.h>

/* What is left of a list that is being let go of. */
struct dropped_list {
    struct list link;
    struct shard_list shards;
};

bool shard_list_init(struct shard_list *list, size_t capacity)
{
    *list = (struct shard_list){.all = calloc(capacity + 1, sizeof *list->all)};
    return list->all != NULL;
}

void shard_list_add(struct shard_list *list, struct shard *shard)
{
    shard->datasets++;
    list->all[list->count++] = shard;
}

void shard_list_count(struct shard_list *list, size_t place)
{
    list->blocks += list->all[place]->index->block_count;
    list->index_bytes += list->all[place]->charge.bytes;
}

static void drop_last(struct shard_list *list, struct catalogue *catalogue, size_t most)
{
    for (size_t end = list->count - MIN(most, list->count); list->count > end;) {
        struct shard *shard = list->all[--list->count];
        shard->datasets--;
        if (shard->datasets == 0 && catalogue->listener)
            catalogue->listener->on_shard_unused(catalogue->listener, shard);
        shard_unref(shard);
    }
}

void shard_list_deinit(struct shard_list *list, struct catalogue *catalogue)
{
    struct dropped_list *dropped = list->count > SHARDS_A_TURN ? malloc(sizeof *dropped) : NULL;
    if (dropped) {
        dropped->shards = *list;
        list_append(&catalogue->dropped_lists, &dropped->link);
        workers_defer_to_next_turn(catalogue->workers, &catalogue->drop_more);
    } else {
        drop_last(list, catalogue, list->count);
        free(list->all);
    }
    *list = (struct shard_list){0};
}

/* Says whether there was anything to let go of. */
static bool drop_slice(struct catalogue *catalogue)
{
    if (list_is_empty(&catalogue->dropped_lists))
        return false;
    struct dropped_list *dropped = list_first(&catalogue->dropped_lists, struct dropped_list, link);
    drop_last(&dropped->shards, catalogue, SHARDS_A_TURN);
    if (dropped->shards.count == 0) {
        list_remove(&dropped->link);
        free(dropped->shards.all);
        free(dropped);
    }
    return true;
}

static void drop_more(struct deferred *deferred)
{
    struct catalogue *catalogue = container_of(deferred, struct catalogue, drop_more);
    if (drop_slice(catalogue))
        workers_defer_to_next_turn(catalogue->workers, deferred);
}

static bool reclaim_dropped(struct reclaimer *reclaimer, uint64_t bytes)
{
    (void)bytes;
    return drop_slice(container_of(reclaimer, struct catalogue, dropped_reclaimer));
}

void shard_lists_init(struct catalogue *catalogue)
{
    list_init(&catalogue->dropped_lists);
    deferred_init(&catalogue->drop_more, drop_more);
    catalogue->dropped_reclaimer.reclaim = reclaim_dropped;
    memory_add_reclaimer(catalogue->memory, &catalogue->dropped_reclaimer, RECLAIM_SPARE);
}
