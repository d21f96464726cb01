/* Slots for batches: equal parts of a memfd that is sealed against changes of size, sent once, and then named by
 * number. When a batch outgrows its slot, the whole slab is replaced.
 *
 * After the slots lies a word for each, by which a client claims a batch before it reads it (see proto/output.h). So
 * the memory of the batches that it has not claimed can be taken back even while it sleeps. */
#pragma once

#include "memory/account.h"
#include "proto/output.h"

struct slab {
    struct accounts *accounts;
    size_t references;
    int fd; /* until whoever sends it takes it */
    uint8_t *data;
    size_t slot_count, slot_bytes;
    bool has_claims; /* its client makes them */
    bool was_revoked;
    struct charge charge;
    struct cleanup cleanup;
};

/* Charges the account's budget whatever its limit: the caller has asked for the memory. */
int slab_new(struct slab **slab, struct account *account, size_t slot_count, uint64_t slot_bytes, bool has_claims,
             tfrd_error *error);
struct slab *slab_ref(struct slab *slab);
void slab_unref(struct slab *slab); /* takes NULL too */

/* For a slab with claims, once the client has released a slot. */
void slab_offer(struct slab *slab, size_t slot);

/* Fails if the client has claimed the slot. Its pages go back to the kernel when the slab is freed. */
bool slab_revoke(struct slab *slab, size_t slot);

static inline uint8_t *slab_slot(const struct slab *slab, size_t slot)
{
    return slab->data + slot * slab->slot_bytes;
}

static inline uint64_t slab_bytes(const struct slab *slab)
{
    return slab->slot_count * slab->slot_bytes;
}
