#include "storage/local.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/macro.h"
#include "record/frame.h"
#include "storage/path.h"

static int64_t nanoseconds(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + time.tv_nsec);
}

/* Looks at `path`, or at `fd` if that is "". Leaves errno set on failure. */
static bool identify(int fd, const char *path, struct file_identity *identity, unsigned *mode)
{
    struct statx status;
    if (statx(fd, path, AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) != 0)
        return false;
    int64_t born_ns = status.stx_mask & STATX_BTIME ? nanoseconds(status.stx_btime) : 0;
    *identity = (struct file_identity){
        .size = status.stx_size,
        .modified_ns = nanoseconds(status.stx_mtime),
        .changed_ns = nanoseconds(status.stx_ctime),
        .mark = {{status.stx_ino, (uint64_t)born_ns}},
        .queue = makedev(status.stx_dev_major, status.stx_dev_minor),
    };
    *mode = status.stx_mode;
    return true;
}

static bool is_network_type(uint32_t type)
{
    static const uint32_t types[] = {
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
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        if (type == types[i])
            return true;
    }
    return false;
}

/* Asking costs a round trip on a network, so a thread remembers the answer for one device, for a second. */
static bool is_on_network(int fd, uint64_t device)
{
    static _Thread_local struct {
        uint64_t device;
        time_t asked;
        bool is_remote;
    } last;
    time_t now = time(NULL);
    if (last.device != device || last.asked != now) {
        struct statfs status;
        last.is_remote = fstatfs(fd, &status) == 0 && is_network_type((uint32_t)status.f_type);
        last.device = device;
        last.asked = now;
    }
    return last.is_remote;
}

/* Where an open file really lies, or "" if the kernel will not say. */
static void find_real_path(int fd, char real[PATH_MAX])
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, real, PATH_MAX - 1);
    real[MAX(size, 0)] = '\0';
}

static uint64_t place_of(int fd)
{
    char real[PATH_MAX];
    find_real_path(fd, real);
    return XXH3_64bits(real, strlen(real));
}

static bool local_is_inside(const char *path, const char *const *roots)
{
    char existing[PATH_MAX], real[PATH_MAX];
    if ((size_t)snprintf(existing, sizeof existing, "%s", path) >= sizeof existing)
        return false;
    struct stat status;
    while (lstat(existing, &status) != 0) {
        char *slash = strrchr(existing, '/');
        if (!slash || slash == existing)
            return path_is_under("/", roots);
        *slash = '\0';
    }
    return realpath(existing, real) && path_is_under(real, roots);
}

static int explain_unreachable(const struct stat_request *request, int number, enum file_type *type, tfrd_error *error)
{
    struct stat link;
    if (request->roots && !local_is_inside(request->path, request->roots))
        *type = FILE_OUTSIDE;
    else if (number != ENOENT && number != ENOTDIR)
        return error_system(error, number, "%s: cannot reach the file", request->path);
    else
        *type = lstat(request->path, &link) == 0 ? FILE_BROKEN_LINK : FILE_ABSENT;
    return TFRD_OK;
}

/* The roots are checked on the open file, so that no link can change between the check and the look. */
static int stat_open_file(int fd, const struct stat_request *request, struct shard_file *file, enum file_type *type,
                          tfrd_error *error)
{
    if (request->roots) {
        char real[PATH_MAX];
        find_real_path(fd, real);
        if (!*real || !path_is_under(real, request->roots)) {
            *type = FILE_OUTSIDE;
            return TFRD_OK;
        }
    }
    unsigned mode;
    if (!identify(fd, "", &file->identity, &mode))
        return error_system(error, errno, "%s", request->path);
    if (!S_ISREG(mode)) {
        *type = S_ISDIR(mode) ? FILE_FOLDER : FILE_SPECIAL;
        return TFRD_OK;
    }
    *type = FILE_REGULAR;
    file->is_remote = is_on_network(fd, file->identity.queue);
    if (file->is_remote)
        file->identity.place = place_of(fd);
    return TFRD_OK;
}

static int local_stat(struct storage *storage, const struct stat_request *request, struct shard_file *file,
                      enum file_type *type, tfrd_error *error)
{
    (void)storage;
    int fd = open(request->path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return explain_unreachable(request, errno, type, error);
    int code = stat_open_file(fd, request, file, type, error);
    close(fd);
    return code;
}

static bool is_real_folder(DIR *folder, const struct dirent *entry)
{
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    struct stat status;
    return fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/* Returns 0 or an errno value. */
static int read_entries(DIR *folder, const struct list_request *request, struct buffer *entries)
{
    while (entries->size / sizeof(struct listing_entry) <= request->limit) {
        errno = 0;
        const struct dirent *found = readdir(folder);
        if (!found)
            return errno;
        if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0)
            continue;
        struct listing_entry entry = {.name = strdup(found->d_name), .is_folder = is_real_folder(folder, found)};
        if (!entry.name || !buffer_append(entries, &entry, sizeof entry)) {
            free(entry.name);
            return ENOMEM;
        }
    }
    return 0;
}

static int local_list(struct storage *storage, const struct list_request *request, struct listing *listing,
                      tfrd_error *error)
{
    (void)storage;
    struct buffer entries = {0};
    DIR *folder = opendir(request->folder);
    int number = folder ? read_entries(folder, request, &entries) : errno;
    if (folder)
        closedir(folder);
    *listing = (struct listing){(struct listing_entry *)entries.data, entries.size / sizeof *listing->entries};
    if (number && number != ENOENT && number != ENOTDIR)
        return error_system(error, number, "%s: cannot list the folder", request->folder);
    return TFRD_OK;
}

static char *local_real_name(const struct shard_file *file)
{
    return realpath(file->path, NULL);
}

static int fail_to_reach(const struct shard_file *file, int number, tfrd_error *error)
{
    if (number == ENOENT || number == ENOTDIR || number == ESTALE)
        return file_report_change(file->path, "was removed", error);
    int code = error_system(error, number, "cannot read the shard");
    error_locate(error, file->path, -1, -1);
    return code;
}

/* A network file system may number its files anew at any time, or give two of them one number. There the path must
 * lead to where it led when the roots were checked, and the blocks' digests tell the rest. */
static bool is_same_file(const struct shard_file *file, int fd, const struct file_identity *now)
{
    const struct file_identity *then = &file->identity;
    bool has_same_mark = now->queue == then->queue && memcmp(&now->mark, &then->mark, sizeof now->mark) == 0;
    if (!file->is_remote)
        return has_same_mark;
    return place_of(fd) == then->place && (has_same_mark || now->modified_ns == then->modified_ns);
}

static int compare(const struct shard_file *file, int fd, const char *path, int64_t *modified_ns, tfrd_error *error)
{
    struct file_identity now;
    unsigned mode;
    if (!identify(fd, path, &now, &mode))
        return fail_to_reach(file, errno, error);
    if (!S_ISREG(mode) || !is_same_file(file, fd, &now))
        return file_report_change(file->path, "was replaced", error);
    if (now.size < file->identity.size) {
        char happened[96];
        snprintf(happened, sizeof happened, "was cut from %" PRIu64 " to %" PRIu64 " bytes", file->identity.size,
                 now.size);
        return file_report_change(file->path, happened, error);
    }
    *modified_ns = now.modified_ns;
    return TFRD_OK;
}

static int open_checked(const struct shard_file *file, int flags, int *fd, int64_t *modified_ns, tfrd_error *error)
{
    *fd = open(file->path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* a FIFO may have taken its place */
    if (*fd < 0)
        return fail_to_reach(file, errno, error);
    int code = compare(file, *fd, "", modified_ns, error);
    if (code)
        close(*fd);
    return code;
}

static int local_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error)
{
    if (!file->is_remote)
        return compare(file, AT_FDCWD, file->path, modified_ns, error);
    int fd;
    int code = open_checked(file, O_PATH, &fd, modified_ns, error);
    if (!code)
        close(fd);
    return code;
}

static int local_open(struct file_reader *reader, tfrd_error *error)
{
    int64_t modified_ns;
    return open_checked(reader->file, O_RDONLY, &reader->fd, &modified_ns, error);
}

static void local_expect(struct file_reader *reader, uint64_t offset, uint64_t size)
{
    /* Doubles the kernel's read-ahead, which would only read past the end of a short range. */
    if (size > 8 * MiB)
        posix_fadvise(reader->fd, (off_t)offset, 0, POSIX_FADV_SEQUENTIAL);
}

static ssize_t note_failure(struct file_reader *reader, ssize_t got)
{
    if (got < 0)
        error_system(&reader->error, errno, "cannot read the file");
    return got;
}

static ssize_t local_read(struct file_reader *reader, void *data, size_t size, uint64_t offset)
{
    return note_failure(reader, io_read_at(reader->fd, data, size, offset));
}

static void local_close(struct file_reader *reader)
{
    close(reader->fd);
}

static int local_map(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error)
{
    int fd;
    int64_t modified_ns;
    int code = open_checked(file, O_RDONLY, &fd, &modified_ns, error);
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

/* Whoever may read the folder may read the file. */
static int local_put(struct storage *storage, const char *path, struct bytes content, tfrd_error *error)
{
    (void)storage;
    char *folder = strdup(path);
    struct new_file file;
    bool is_started =
        folder && path_cut_last_part(folder) && io_make_folders(folder, 0777) && new_file_start(&file, path);
    int number = errno;
    if (is_started)
        new_file_share_like(&file, folder);
    free(folder);
    if (!is_started)
        return error_system(error, number, "cannot write %s", path);
    if (!io_write(file.fd, content.data, content.size)) {
        new_file_discard(&file);
        return error_system(error, errno, "cannot write %s", path);
    }
    if (!new_file_finish(&file, path))
        return error_system(error, errno, "cannot finish %s, as where a file system cannot rename files", path);
    return TFRD_OK;
}

static int local_remove(struct storage *storage, const char *path, tfrd_error *error)
{
    (void)storage;
    return unlink(path) == 0 ? TFRD_OK : error_system(error, errno, "cannot remove %s", path);
}

struct storage *local_storage(void)
{
    static const struct storage_driver driver = {
        .is_inside = local_is_inside,
        .stat = local_stat,
        .list = local_list,
        .real_name = local_real_name,
        .check = local_check,
        .open = local_open,
        .expect = local_expect,
        .read = local_read,
        .close = local_close,
        .map = local_map,
        .put = local_put,
        .remove = local_remove,
    };
    static struct storage storage = {&driver};
    return &storage;
}

static ssize_t stream_read(struct file_reader *reader, void *data, size_t size, uint64_t offset)
{
    (void)offset; /* always where the last read ended */
    return note_failure(reader, io_read(reader->fd, data, size));
}

static void stream_close(struct file_reader *reader)
{
    (void)reader;
}

void local_read_stream(struct file_reader *reader, struct shard_file *file, int fd, uint64_t size, const char *name)
{
    static const struct storage_driver driver = {.expect = local_expect, .read = stream_read, .close = stream_close};
    static struct storage storage = {&driver};
    *file = (struct shard_file){.path = (char *)name, .identity.size = size, .storage = &storage};
    *reader = (struct file_reader){.file = file, .fd = fd};
}

bool new_file_start(struct new_file *file, const char *path)
{
    file->hidden_path = io_format("%.*s.tfrd-XXXXXX", (int)(io_base_name(path) - path), path);
    file->fd = file->hidden_path ? mkostemp(file->hidden_path, O_CLOEXEC) : -1;
    if (file->fd < 0)
        free(file->hidden_path);
    return file->fd >= 0;
}

void new_file_share_like(const struct new_file *file, const char *model)
{
    struct stat status;
    if (stat(model, &status) == 0)
        fchmod(file->fd, status.st_mode & 0666);
}

struct file_mark new_file_mark(const struct new_file *file)
{
    struct file_identity identity = {0};
    unsigned mode;
    identify(file->fd, "", &identity, &mode);
    return identity.mark;
}

void new_file_discard(struct new_file *file)
{
    int number = errno;
    if (file->fd >= 0)
        close(file->fd);
    unlink(file->hidden_path);
    free(file->hidden_path);
    errno = number;
}

bool new_file_finish(struct new_file *file, const char *path)
{
    bool is_written = close(file->fd) == 0;
    file->fd = -1;
    if (!is_written || rename(file->hidden_path, path) != 0) {
        new_file_discard(file);
        return false;
    }
    free(file->hidden_path);
    return true;
}

int new_file_probe(const char *path, tfrd_error *error)
{
    int folder_size = (int)(io_base_name(path) - path);
    struct new_file probe;
    if (!new_file_start(&probe, path))
        return error_system(error, errno, "cannot write in %.*s", folder_size, path);
    char renamed[PATH_MAX + 16];
    snprintf(renamed, sizeof renamed, "%s-renamed", probe.hidden_path);
    if (!new_file_finish(&probe, renamed)) {
        error_system(error, errno, "the file system of %.*s cannot rename files", folder_size, path);
        error->code = TFRD_ERROR_ACCESS;
        return error->code;
    }
    unlink(renamed);
    return TFRD_OK;
}
