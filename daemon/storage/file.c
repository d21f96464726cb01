#include "storage/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/macro.h"
#include "record/frame.h"

#define REMEDY "\n  leave shards as they are while they are read, or open a new loader for the new data"

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

static int identify(int fd, const char *path, struct file_identity *identity, unsigned *mode)
{
    struct statx status;
    if (statx(fd, path, AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) != 0) {
        int number = errno;
        return number ? number : EIO;
    }
    *identity = (struct file_identity){.device = makedev(status.stx_dev_major, status.stx_dev_minor),
                                       .inode = status.stx_ino,
                                       .size = status.stx_size,
                                       .modified_ns = nanoseconds(status.stx_mtime),
                                       .changed_ns = nanoseconds(status.stx_ctime),
                                       .born_ns = status.stx_mask & STATX_BTIME ? nanoseconds(status.stx_btime) : 0};
    *mode = status.stx_mode;
    return 0;
}

int file_identify(int fd, struct file_identity *identity, unsigned *mode)
{
    return identify(fd, "", identity, mode);
}

bool file_is_remote(int fd)
{
    static const uint32_t remote[] = {
        0x6969,     /* NFS */
        0x65735546, /* FUSE */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x00c36400, /* Ceph */
        0x19830326, /* BeeGFS */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x01021997, /* 9P */
    };
    struct statfs status;
    if (fstatfs(fd, &status) != 0)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(remote); i++) {
        if ((uint32_t)status.f_type == remote[i])
            return true;
    }
    return false;
}

static int fail_to_reach(const struct shard_file *file, int number, tfrd_error *error)
{
    if (number == ENOENT || number == ENOTDIR || number == ESTALE)
        return error_data(error, file->path, -1, -1, "the shard was removed after the loader opened" REMEDY);
    int code = error_system(error, number, "cannot read the shard");
    error_locate(error, file->path, -1, -1);
    return code;
}

static int compare(const struct shard_file *file, int fd, const char *path, int64_t *modified_ns, tfrd_error *error)
{
    struct file_identity now;
    unsigned mode;
    int number = identify(fd, path, &now, &mode);
    if (number)
        return fail_to_reach(file, number, error);
    const struct file_identity *then = &file->identity;
    /* A FUSE file system may number its files anew at any time. The blocks' digests still tell. */
    bool is_same = (now.device == then->device && now.inode == then->inode && now.born_ns == then->born_ns) ||
                   (file->is_remote && now.device == then->device && now.modified_ns == then->modified_ns);
    if (!is_same)
        return error_data(error, file->path, -1, -1, "the shard was replaced after the loader opened" REMEDY);
    if (now.size < then->size)
        return error_data(error, file->path, -1, -1,
                          "the shard was cut from %" PRIu64 " to %" PRIu64 " bytes after the loader opened" REMEDY,
                          then->size, now.size);
    *modified_ns = now.modified_ns;
    return TFRD_OK;
}

int file_open(const struct shard_file *file, int *fd, tfrd_error *error)
{
    *fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* a FIFO may have taken its place */
    if (*fd < 0)
        return fail_to_reach(file, errno, error);
    int64_t modified_ns;
    int code = compare(file, *fd, "", &modified_ns, error);
    if (code)
        close(*fd);
    return code;
}

int file_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error)
{
    return compare(file, AT_FDCWD, file->path, modified_ns, error);
}

int file_map(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error)
{
    int fd, code = file_open(file, &fd, error);
    if (code)
        return code;
    /* The slack may lie past the file's last page, so the file is laid over zeros. */
    size_t size = file->identity.size;
    void *area = mmap(NULL, size + FRAME_SLACK, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (area == MAP_FAILED || mmap(area, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        code = error_system(error, errno, "%s: cannot map the shard", file->path);
        if (area != MAP_FAILED)
            file_unmap(file, area);
    } else {
        madvise(area, size, MADV_RANDOM); /* blocks ask for their own read-ahead */
        *mapping = area;
    }
    close(fd);
    return code;
}

void file_unmap(const struct shard_file *file, const uint8_t *mapping)
{
    munmap((void *)mapping, file->identity.size + FRAME_SLACK);
}
