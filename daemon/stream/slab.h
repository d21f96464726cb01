/* One client's slots: equal parts of a memfd that is sealed against changes of size, sent once, and then named by
 * number. When a batch outgrows its slot, the whole slab is replaced. */
#pragma once

#include "stream/engine.h"

struct slab {
    struct engine *engine;
    size_t references;
    int fd; /* until whoever sends it takes it */
    uint8_t *data;
    size_t slot_count, slot_bytes;
    struct charge charge;
    struct litter litter;
};

/* Charges `budget`, which is inside the engine's, after making what room it can. */
int slab_new(struct slab **slab, struct engine *engine, struct budget *budget, size_t slot_count, uint64_t slot_bytes,
             tfrd_error *error);
void slab_release(struct slab *slab);

static inline uint8_t *slab_slot(const struct slab *slab, size_t slot)
{
    return slab->data + slot * slab->slot_bytes;
}
