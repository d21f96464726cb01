#include "memory/slab.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/quantity.h"

static void unmap_slab(struct cleanup *cleanup)
{
    struct slab *slab = container_of(cleanup, struct slab, cleanup);
    if (slab->data)
        munmap(slab->data, slab->slot_count * slab->slot_bytes);
    if (slab->fd >= 0)
        close(slab->fd);
}

static void free_slab(struct cleanup *cleanup)
{
    free(container_of(cleanup, struct slab, cleanup));
}

void slabs_init(struct slabs *slabs, struct memory *memory)
{
    *slabs = (struct slabs){memory};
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
    slab->slabs->bytes -= slab->charge.bytes;
    charge_refund(&slab->charge);
    memory_note_freed(slab->slabs->memory);
    workers_clean_up(slab->slabs->memory->workers, &slab->cleanup);
}

static int charge_slab(struct slab *slab, struct budget *budget, uint64_t bytes, tfrd_error *error)
{
    struct memory *memory = slab->slabs->memory;
    struct budget *lacking = budget_lacking(budget, bytes);
    if (!lacking || (lacking == &memory->budget && memory_make_room(memory, bytes, RECLAIM_BUSY))) {
        charge_force(&slab->charge, budget, bytes);
        slab->slabs->bytes += bytes;
        return TFRD_OK;
    }
    const char *setting = lacking == &memory->budget ? "memory" : lacking == budget ? "client_memory" : "user_memory";
    return error_set(error, TFRD_ERROR_LIMIT,
                     "%zu slots of %s for batches do not fit the daemon's %s, which is %s with %s in use\n"
                     "  lower batch_size or prefetch, or raise %s in the daemon's configuration",
                     slab->slot_count, quantity_size(slab->slot_bytes).text, setting,
                     quantity_size(lacking->limit).text, quantity_size(lacking->used).text, setting);
}

static int map_slab(struct slab *slab, uint64_t bytes, tfrd_error *error)
{
    slab->fd = memfd_create("tfrd-slots", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *data = slab->fd >= 0 && ftruncate(slab->fd, (off_t)bytes) == 0 &&
                         fcntl(slab->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0
                     ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, slab->fd, 0)
                     : MAP_FAILED;
    if (data == MAP_FAILED)
        return error_system(error, errno, "the daemon cannot make %s of slots", quantity_size(bytes).text);
    madvise(data, bytes, MADV_HUGEPAGE);
    slab->data = data;
    return TFRD_OK;
}

int slab_new(struct slab **result, struct slabs *slabs, struct budget *budget, size_t slot_count, uint64_t slot_bytes,
             tfrd_error *error)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return error_memory(error);
    *slab =
        (struct slab){slabs, 1, -1, NULL, slot_count, slot_bytes, .cleanup = {.run = unmap_slab, .done = free_slab}};
    uint64_t bytes;
    if (__builtin_mul_overflow(slot_count, slot_bytes, &bytes))
        bytes = UINT64_MAX;
    int code = charge_slab(slab, budget, bytes, error);
    if (code || (code = map_slab(slab, bytes, error)))
        slab_unref(slab);
    else
        *result = slab;
    return code;
}
