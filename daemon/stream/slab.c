#include "stream/slab.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/quantity.h"

static void clear_slab(struct litter *litter)
{
    struct slab *slab = container_of(litter, struct slab, litter);
    if (slab->data)
        munmap(slab->data, slab->slot_count * slab->slot_bytes);
    if (slab->fd >= 0)
        close(slab->fd);
}

static void forget_slab(struct litter *litter)
{
    free(container_of(litter, struct slab, litter));
}

void slab_release(struct slab *slab)
{
    if (!slab || --slab->references)
        return;
    slab->engine->slot_bytes -= slab->charge.bytes;
    charge_refund(&slab->charge);
    engine_note_freed(slab->engine);
    engine_discard(slab->engine, &slab->litter);
}

static int charge_slab(struct slab *slab, struct budget *budget, uint64_t bytes, tfrd_error *error)
{
    struct engine *engine = slab->engine;
    struct budget *lacking = budget_lacking(budget, bytes);
    if (!lacking || (lacking == &engine->budget && engine_force_room(engine, bytes, PRESSURE_ALL, NULL))) {
        charge_force(&slab->charge, budget, bytes);
        engine->slot_bytes += bytes;
        return TFRD_OK;
    }
    const char *setting = lacking == &engine->budget ? "memory" : lacking == budget ? "client_memory" : "user_memory";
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

int slab_new(struct slab **result, struct engine *engine, struct budget *budget, size_t slot_count, uint64_t slot_bytes,
             tfrd_error *error)
{
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return error_memory(error);
    *slab = (struct slab){
        engine, 1, -1, NULL, slot_count, slot_bytes, .litter = {.clear = clear_slab, .forget = forget_slab}};
    uint64_t bytes;
    if (__builtin_mul_overflow(slot_count, slot_bytes, &bytes))
        bytes = UINT64_MAX;
    int code = charge_slab(slab, budget, bytes, error);
    if (code || (code = map_slab(slab, bytes, error)))
        slab_release(slab);
    else
        *result = slab;
    return code;
}
