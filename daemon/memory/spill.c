#include "memory/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/log.h"

#define SPILL_QUEUE UINT64_MAX /* stands for no device of a shard */
#define PAUSE_MS 30000
#define DISK_LEFT_FREE (256 * MiB)

static uint64_t free_bytes(const struct statfs *disk)
{
    return (uint64_t)disk->f_bavail * (uint64_t)disk->f_bsize;
}

/* A network file system refuses O_TMPFILE, and one in memory would only hide the memory from the budget. */
static int open_in(const char *folder, uint64_t *room)
{
    struct statfs disk;
    if (!folder || statfs(folder, &disk) != 0 || disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC)
        return -1;
    *room = free_bytes(&disk) / 2;
    return *room >= DISK_LEFT_FREE ? open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600) : -1;
}

void spill_init(struct spill *spill, struct workers *workers, const char *const *folders, size_t count, uint64_t limit)
{
    *spill = (struct spill){.workers = workers, .fd = -1};
    uint64_t room = 0;
    for (size_t i = 0; limit && spill->fd < 0 && i < count; i++)
        spill->fd = open_in(folders[i], &room);
    if (spill->fd < 0)
        return;
    spill->limit = MIN(limit, room);
    spill->arena = (struct arena){.size = 2 * spill->limit, .is_file = true, .fd = spill->fd};
}

void spill_deinit(struct spill *spill)
{
    arena_deinit(&spill->arena);
    if (spill->fd >= 0)
        close(spill->fd);
}

bool spill_is_usable(const struct spill *spill)
{
    return spill->limit && !spill->arena.has_failed && uv_now(spill->workers->loop) >= spill->pause_until_ms;
}

void spill_pause(struct spill *spill)
{
    if (spill_is_usable(spill))
        log_warning("the spill file cannot be written, so trainers take turns at memory; is its disk full?");
    spill->pause_until_ms = uv_now(spill->workers->loop) + PAUSE_MS;
}

static off_t offset_of(const struct spill_run *run)
{
    return run->data - run->spill->arena.base;
}

static void punch(struct job *job)
{
    struct spill_run *run = container_of(job, struct spill_run, punch);
    fallocate(run->spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(run), (off_t)run->size);
}

static void on_punched(struct job *job)
{
    struct spill_run *run = container_of(job, struct spill_run, punch);
    arena_give(&run->spill->arena, run->data, run->size);
    free(run);
}

struct spill_run *spill_take(struct spill *spill, size_t size)
{
    size = round_up(size, ARENA_UNIT);
    if (!spill_is_usable(spill) || spill->used + size > spill->limit)
        return NULL;
    struct spill_run *run = malloc(sizeof *run);
    uint8_t *data = run ? arena_take(&spill->arena, size) : NULL;
    if (!data) {
        free(run);
        return NULL;
    }
    *run = (struct spill_run){spill, data, size, {.run = punch, .done = on_punched}};
    spill->used += size;
    return run;
}

void spill_run_free(struct spill_run *run)
{
    run->spill->used -= run->size;
    /* It can wait for the disk, so it is no cleanup: those must give memory back promptly. */
    workers_submit_read(run->spill->workers, WORK_LOAD, SPILL_QUEUE, 1, &run->punch);
}

bool spill_run_write(const struct spill_run *run, const uint8_t *data, size_t size)
{
    struct statfs disk;
    if (fstatfs(run->spill->fd, &disk) != 0 || free_bytes(&disk) < DISK_LEFT_FREE + size)
        return false;
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(run->spill->fd, data + done, size - done, offset_of(run) + (off_t)done);
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}
