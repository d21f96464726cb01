#include "memory/slab.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/quantity.h"

static size_t mapped_bytes(const struct slab *slab)
{
    return slab_bytes(slab) + (slab->has_claims ? slab->slot_count * sizeof(slot_claim) : 0);
}

static slot_claim *claim_of(const struct slab *slab, size_t slot)
{
    assert(slab->has_claims && slot < slab->slot_count);
    return (slot_claim *)(void *)(slab->data + slab_bytes(slab)) + slot;
}

void slab_offer(struct slab *slab, size_t slot)
{
    atomic_store_explicit(claim_of(slab, slot), SLOT_OFFERED, memory_order_relaxed);
}

bool slab_revoke(struct slab *slab, size_t slot)
{
    uint32_t offered = SLOT_OFFERED;
    slab->was_revoked = true;
    return atomic_compare_exchange_strong(claim_of(slab, slot), &offered, SLOT_REVOKED);
}

/* The client's own mapping would keep them for as long as it sleeps. */
static void punch_revoked(const struct slab *slab)
{
    uint64_t page = (uint64_t)getpagesize();
    for (size_t first = 0, end; first < slab->slot_count; first = end + 1) {
        for (end = first; end < slab->slot_count && *claim_of(slab, end) == SLOT_REVOKED;)
            end++;
        uint64_t from = round_up(first * slab->slot_bytes, page), to = end * slab->slot_bytes / page * page;
        if (from < to)
            madvise(slab->data + from, to - from, MADV_REMOVE);
    }
}

static void unmap(struct cleanup *cleanup)
{
    struct slab *slab = container_of(cleanup, struct slab, cleanup);
    if (slab->was_revoked)
        punch_revoked(slab);
    munmap(slab->data, mapped_bytes(slab));
    if (slab->fd >= 0)
        close(slab->fd);
}

static void on_unmapped(struct cleanup *cleanup)
{
    free(container_of(cleanup, struct slab, cleanup));
}

struct slab *slab_ref(struct slab *slab)
{
    slab->references++;
    return slab;
}

void slab_unref(struct slab *slab)
{
    if (!slab || --slab->references)
        return;
    struct memory *memory = slab->accounts->memory;
    memory->held_by_loaders -= slab->charge.bytes;
    slab->accounts->slot_bytes -= slab->charge.bytes;
    slab->cleanup.bytes = slab->charge.bytes;
    charge_refund(&slab->charge);
    memory_note_freed(memory);
    workers_clean_up(memory->workers, &slab->cleanup);
}

/* Leaves errno set on failure. */
static bool map_slab(struct slab *slab)
{
    slab->fd = memfd_create("tfrd-slots", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (slab->fd < 0 || ftruncate(slab->fd, (off_t)mapped_bytes(slab)) != 0 ||
        fcntl(slab->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return false;
    void *data = mmap(NULL, mapped_bytes(slab), PROT_READ | PROT_WRITE, MAP_SHARED, slab->fd, 0);
    if (data == MAP_FAILED)
        return false;
    madvise(data, slab_bytes(slab), MADV_HUGEPAGE);
    slab->data = data;
    return true;
}

int slab_new(struct slab **result, struct account *account, size_t slot_count, uint64_t slot_bytes, bool has_claims,
             tfrd_error *error)
{
    assert(slot_bytes % OUTPUT_ALIGNMENT == 0);
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return error_memory(error);
    *slab = (struct slab){.accounts = account->accounts,
                          .references = 1,
                          .slot_count = slot_count,
                          .slot_bytes = slot_bytes,
                          .has_claims = has_claims,
                          .cleanup = {.run = unmap, .done = on_unmapped}};
    if (!map_slab(slab)) {
        int code =
            error_system(error, errno, "the daemon cannot make %s of slots", quantity_size(slab_bytes(slab)).text);
        if (slab->fd >= 0)
            close(slab->fd);
        free(slab);
        return code;
    }
    charge_force(&slab->charge, account->budget, slab_bytes(slab));
    account->accounts->memory->held_by_loaders += slab->charge.bytes;
    account->accounts->slot_bytes += slab->charge.bytes;
    *result = slab;
    return TFRD_OK;
}
