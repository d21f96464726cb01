#include "storage/remote/disk_cache.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/io.h"
#include "base/macro.h"
#include "storage/cache_file.h"

#define SUFFIX "bytes"
#define NAME_SIZE (32 + sizeof "." SUFFIX)
#define UNUSED_SECONDS 600        /* after which a file may make room for others */
#define FULL_SECONDS 5            /* for which a cache that was found full is not counted again */
#define MOST_KEPT_FREE (16 * GiB) /* of the disk; a twentieth of a smaller one */
#define WORTH_PAGES 32            /* fewer than these in a row are not worth ending a request for */
#define LOOK_AHEAD (64 * MiB)

/* Other processes write too, so this one takes only a share of the room that it finds, and then counts again. */
#define SHARES 4

static struct {
    pthread_mutex_t lock;
    uint64_t counted;   /* a hash of the folder and the limit that the rest is for */
    uint64_t allowance; /* that may be written before the next count */
    uint64_t writing;   /* granted, and perhaps not yet on the disk */
    time_t full_until;
} room = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct held_file {
    time_t used;
    uint64_t bytes;
    char name[NAME_SIZE];
};

static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == 32 && strcmp(name + 32, "." SUFFIX) == 0;
}

static uint64_t list_files(DIR *folder, struct buffer *files)
{
    uint64_t total = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        struct stat status;
        if (!is_ours(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        struct held_file file = {status.st_mtime, 512 * (uint64_t)status.st_blocks};
        memcpy(file.name, entry->d_name, sizeof file.name);
        buffer_append(files, &file, sizeof file); /* if it fails, the file is counted but stays */
        total += file.bytes;
    }
    return total;
}

static int compare_use(const void *left, const void *right)
{
    time_t a = ((const struct held_file *)left)->used, b = ((const struct held_file *)right)->used;
    return (a > b) - (a < b);
}

/* The most that the cache may hold, by its limit and by what the disk must keep free. */
static uint64_t find_capacity(DIR *folder, uint64_t limit, uint64_t held)
{
    struct statvfs disk;
    if (fstatvfs(dirfd(folder), &disk) != 0)
        return 0;
    uint64_t kept_free = MIN((uint64_t)disk.f_blocks * disk.f_frsize / 20, MOST_KEPT_FREE);
    uint64_t reachable = held + (uint64_t)disk.f_bavail * disk.f_frsize;
    return MIN(limit, reachable - MIN(reachable, kept_free));
}

/* Counts the folder, removes what must or may go, and returns the room that is left. */
static uint64_t count_room(const struct cached_object *object, uint64_t wanted)
{
    DIR *folder = io_make_folders(object->folder, 0700) ? opendir(object->folder) : NULL;
    if (!folder)
        return 0;
    struct buffer listed = {0};
    uint64_t held = list_files(folder, &listed);
    uint64_t capacity = find_capacity(folder, object->limit, held);
    struct held_file *files = (struct held_file *)listed.data;
    size_t count = listed.size / sizeof *files;
    if (count)
        qsort(files, count, sizeof *files, compare_use);
    time_t now = time(NULL);
    for (size_t i = 0; i < count; i++) {
        bool may_go = files[i].used < now - UNUSED_SECONDS && held + wanted + capacity / 16 > capacity;
        if (held <= capacity && !may_go)
            break;
        if (unlinkat(dirfd(folder), files[i].name, 0) == 0)
            held -= files[i].bytes;
    }
    buffer_deinit(&listed);
    closedir(folder);
    return capacity - MIN(capacity, held);
}

static bool take_room(const struct cached_object *object, uint64_t bytes)
{
    uint64_t counted = XXH3_64bits_withSeed(object->folder, strlen(object->folder), object->limit);
    pthread_mutex_lock(&room.lock);
    if (room.counted != counted) {
        room.counted = counted;
        room.allowance = 0;
        room.full_until = 0;
    }
    if (room.allowance < bytes && time(NULL) >= room.full_until) {
        uint64_t left = count_room(object, bytes + room.writing);
        bool is_full = left < bytes;
        left -= MIN(left, room.writing);
        room.allowance = left < bytes ? 0 : MAX(left / SHARES, bytes);
        room.full_until = is_full ? time(NULL) + FULL_SECONDS : 0;
    }
    bool is_granted = room.allowance >= bytes;
    if (is_granted) {
        room.allowance -= bytes;
        room.writing += bytes;
    }
    pthread_mutex_unlock(&room.lock);
    return is_granted;
}

static void finish_writing(uint64_t bytes, bool has_succeeded)
{
    pthread_mutex_lock(&room.lock);
    assert(room.writing >= bytes);
    room.writing -= bytes;
    if (!has_succeeded)
        room.allowance = 0;
    pthread_mutex_unlock(&room.lock);
}

static void open_file(struct cached_object *object, int flags)
{
    char *path = cache_file_path(object->folder, object->key, SUFFIX);
    object->fd = path ? open(path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600) : -1;
    free(path);
}

void disk_cache_open(struct cached_object *object)
{
    open_file(object, 0);
    if (object->fd >= 0)
        futimens(object->fd, NULL); /* its time says when it was last used */
}

void disk_cache_close(struct cached_object *object)
{
    if (object->fd >= 0)
        close(object->fd);
    object->fd = -1;
}

/* The file is the checksums, each 0 while its page is absent, and then the pages. */
static uint64_t checksum_at(uint64_t offset)
{
    assert(offset % DISK_PAGE == 0);
    return offset / DISK_PAGE * sizeof(uint64_t);
}

static uint64_t page_at(const struct cached_object *object, uint64_t offset)
{
    return round_up(checksum_at(round_up(object->size, DISK_PAGE)), DISK_PAGE) + offset;
}

/* Of the page at `at` in a run of `size` bytes that starts at `offset`. */
static uint64_t checksum(const struct cached_object *object, const uint8_t *data, size_t size, uint64_t offset,
                         size_t at)
{
    return XXH3_64bits_withSeed(data + at, MIN(size - at, DISK_PAGE), object->key.high64 + offset + at) | 1;
}

/* Returns how many it read. */
static size_t read_checksums(const struct cached_object *object, uint64_t *checksums, size_t count, uint64_t offset)
{
    ssize_t got =
        object->fd < 0 ? 0 : io_read_at(object->fd, checksums, count * sizeof *checksums, checksum_at(offset));
    return (size_t)MAX(got, 0) / sizeof *checksums;
}

size_t disk_cache_read(struct cached_object *object, uint8_t *data, size_t size, uint64_t offset)
{
    assert(size <= DISK_MAX_PAGES * DISK_PAGE);
    uint64_t checksums[DISK_MAX_PAGES];
    size_t known = read_checksums(object, checksums, divide_up(size, DISK_PAGE), offset);
    size_t present = 0;
    while (present < known && checksums[present])
        present++;
    size = MIN(size, present * DISK_PAGE);
    if (size == 0 || io_read_at(object->fd, data, size, page_at(object, offset)) != (ssize_t)size)
        return 0;
    size_t good = 0;
    while (good < size && checksums[good / DISK_PAGE] == checksum(object, data, size, offset, good))
        good += DISK_PAGE;
    return MIN(good, size);
}

void disk_cache_write(struct cached_object *object, const uint8_t *data, size_t size, uint64_t offset)
{
    assert(size <= DISK_MAX_PAGES * DISK_PAGE && (size % DISK_PAGE == 0 || offset + size == object->size));
    uint64_t bytes = round_up(size, DISK_PAGE) + 3 * DISK_PAGE; /* checksums, and the file system's own tables */
    if (!take_room(object, bytes))
        return;
    if (object->fd < 0)
        open_file(object, O_CREAT);
    uint64_t checksums[DISK_MAX_PAGES];
    size_t count = divide_up(size, DISK_PAGE);
    for (size_t i = 0; i < count; i++)
        checksums[i] = checksum(object, data, size, offset, i * DISK_PAGE);
    size_t table_size = count * sizeof *checksums;
    bool is_written = object->fd >= 0 &&
                      pwrite(object->fd, data, size, (off_t)page_at(object, offset)) == (ssize_t)size &&
                      pwrite(object->fd, checksums, table_size, (off_t)checksum_at(offset)) == (ssize_t)table_size;
    finish_writing(bytes, is_written);
}

uint64_t disk_cache_next_present(struct cached_object *object, uint64_t offset, uint64_t end)
{
    uint64_t checksums[512];
    size_t in_a_row = 0;
    for (uint64_t at = offset + DISK_PAGE; at < end;) {
        if (at - offset > LOOK_AHEAD)
            return at;
        size_t count =
            read_checksums(object, checksums, MIN(divide_up(end - at, DISK_PAGE), ARRAY_SIZE(checksums)), at);
        if (count == 0)
            break;
        for (size_t i = 0; i < count; i++) {
            at += DISK_PAGE;
            in_a_row = checksums[i] ? in_a_row + 1 : 0;
            if (in_a_row == WORTH_PAGES)
                return at - WORTH_PAGES * DISK_PAGE;
        }
    }
    return end;
}
