#include "dataset/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macro.h"

#define MOST_IN_MEMORY (8 * MiB)
#define WRITTEN_AT_ONCE (256 * KiB)

void spool_init(struct spool *spool, struct budget *budget, const char *folder)
{
    *spool = (struct spool){.budget = budget, .folder = folder};
}

void spool_deinit(struct spool *spool)
{
    if (spool->state == SPOOL_IN_FILE)
        close(spool->fd);
    if (spool->state == SPOOL_MAPPED)
        munmap((void *)spool->data, spool->size);
    buffer_deinit(&spool->memory);
    charge_refund(&spool->charge);
    *spool = (struct spool){0};
}

/* A folder that cannot be written is tried once. The spool then stays in memory for as long as the budget allows. */
static void open_file(struct spool *spool)
{
    char *path = io_format("%s/.tfrd-XXXXXX", spool->folder);
    spool->fd = path && io_make_folders(spool->folder, 0700) ? mkostemp(path, O_CLOEXEC) : -1;
    if (spool->fd >= 0) {
        unlink(path);
        spool->state = SPOOL_IN_FILE;
    } else {
        spool->folder = NULL;
    }
    free(path);
}

static int write_out(struct spool *spool, tfrd_error *error)
{
    if (!io_write(spool->fd, spool->memory.data, spool->memory.size))
        return error_set(error, TFRD_ERROR_LIMIT,
                         "cannot write the table of chosen records in %s: %s\n"
                         "  make room there, or give the daemon another cache folder",
                         spool->folder, strerror(errno));
    buffer_deinit(&spool->memory);
    charge_refund(&spool->charge);
    return TFRD_OK;
}

int spool_append(struct spool *spool, const void *data, size_t size, tfrd_error *error)
{
    bool is_large = spool->size + size > MIN(MOST_IN_MEMORY, spool->budget->limit / 64);
    if (spool->state == SPOOL_IN_MEMORY && spool->folder && is_large)
        open_file(spool);
    /* A worker cannot have caches freed, so it takes what is small for granted. */
    if (!is_large || spool->state == SPOOL_IN_FILE)
        charge_force(&spool->charge, spool->budget, size);
    else if (!charge_take(&spool->charge, spool->budget, size))
        return error_set(error, TFRD_ERROR_LIMIT,
                         "the table of chosen records does not fit the daemon's memory\n"
                         "  give the daemon a cache folder that it can write, or more memory");
    if (!buffer_append(&spool->memory, data, size))
        return error_memory(error);
    spool->size += size;
    if (spool->state == SPOOL_IN_FILE && spool->memory.size >= WRITTEN_AT_ONCE)
        return write_out(spool, error);
    return TFRD_OK;
}

/* Rows read it at random, and on small pages nearly every read would miss the TLB. If this fails it stays as it is. */
static void move_to_huge_pages(struct spool *spool)
{
    size_t size = round_up(spool->size, HUGE_PAGE);
    uint8_t *data = aligned_alloc(HUGE_PAGE, size);
    if (!data)
        return;
    madvise(data, size, MADV_HUGEPAGE);
    memcpy(data, spool->memory.data, spool->size);
    charge_force(&spool->charge, spool->budget, size - spool->size);
    buffer_deinit(&spool->memory);
    spool->memory = (struct buffer){.data = data, .size = spool->size, .capacity = size};
}

int spool_finish(struct spool *spool, tfrd_error *error)
{
    if (spool->state == SPOOL_IN_MEMORY) {
        if (spool->size >= HUGE_PAGE / 2)
            move_to_huge_pages(spool);
        spool->data = spool->memory.data;
        return TFRD_OK;
    }
    int code = write_out(spool, error);
    if (code)
        return code;
    void *mapping = mmap(NULL, spool->size, PROT_READ, MAP_SHARED, spool->fd, 0);
    if (mapping == MAP_FAILED)
        return error_system(error, errno, "cannot map the table of chosen records");
    close(spool->fd);
    spool->data = mapping;
    spool->state = SPOOL_MAPPED;
    return TFRD_OK;
}
