/* One client's slots: equal parts of a memfd that is sealed against changes of size, sent once, and then named by
 * number. When a batch outgrows its slot, the whole slab is replaced. */
#pragma once

#include "base/memory.h"
#include "proto/error.h"

/* All clients' slabs. */
struct slabs {
    struct memory *memory;
    uint64_t bytes;
};

void slabs_init(struct slabs *slabs, struct memory *memory);

struct slab {
    struct slabs *slabs;
    size_t references;
    int fd; /* until whoever sends it takes it */
    uint8_t *data;
    size_t slot_count, slot_bytes;
    struct charge charge;
    struct cleanup cleanup;
};

/* Charges `budget`, which is inside the daemon's, after making what room it can. */
int slab_new(struct slab **slab, struct slabs *slabs, struct budget *budget, size_t slot_count, uint64_t slot_bytes,
             tfrd_error *error);
struct slab *slab_ref(struct slab *slab);
void slab_unref(struct slab *slab);

static inline uint8_t *slab_slot(const struct slab *slab, size_t slot)
{
    return slab->data + slot * slab->slot_bytes;
}
