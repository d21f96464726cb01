#include "dataset/measure_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/io.h"

#define MOST_FILES 512 /* for one shard: enough for a mix with a condition for each of hundreds of classes */
#define CHECKSUM_SIZE sizeof(uint64_t)

static void remove_oldest_if_full(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    char oldest[NAME_MAX + 1] = "";
    time_t oldest_time = 0;
    size_t count = 0;
    for (struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        struct stat status;
        if (entry->d_name[0] == '.' || fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (count++ == 0 || status.st_mtime < oldest_time) {
            oldest_time = status.st_mtime;
            snprintf(oldest, sizeof oldest, "%s", entry->d_name);
        }
    }
    if (count >= MOST_FILES)
        unlinkat(dirfd(listing), oldest, 0);
    closedir(listing);
}

static int open_or_create(const char *folder, const char *path)
{
    int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int fd = open(path, flags);
    if (fd >= 0) {
        futimens(fd, NULL);
        return fd;
    }
    if (!io_make_folders(folder, 0700))
        return -1;
    remove_oldest_if_full(folder);
    return open(path, flags | O_CREAT, 0600);
}

void measure_file_open(struct measure_file *file, const char *cache_folder, const char *shard_path, XXH128_hash_t key,
                       size_t width)
{
    *file = (struct measure_file){.seed = key.low64, .width = width};
    if (!cache_folder)
        return;
    XXH128_hash_t shard = XXH3_128bits(shard_path, strlen(shard_path));
    char *folder = io_format("%s/measures/%016" PRIx64 "%016" PRIx64, cache_folder, shard.high64, shard.low64);
    char *path = folder ? io_format("%s/%016" PRIx64 "%016" PRIx64, folder, key.high64, key.low64) : NULL;
    file->fd = path ? open_or_create(folder, path) : -1;
    file->is_open = file->fd >= 0;
    free(path);
    free(folder);
}

void measure_file_close(struct measure_file *file)
{
    if (file->is_open)
        close(file->fd);
    buffer_deinit(&file->bytes);
    *file = (struct measure_file){0};
}

static uint64_t offset_of(const struct measure_file *file, struct measure_place place)
{
    return place.records_before * file->width + place.block * CHECKSUM_SIZE;
}

static uint64_t checksum(const struct measure_file *file, struct measure_place place)
{
    return XXH3_64bits_withSeed(file->bytes.data, place.records * file->width, file->seed + place.block);
}

bool measure_file_read(struct measure_file *file, struct measure_place place, uint32_t *numbers)
{
    size_t size = place.records * file->width;
    if (!file->is_open || !buffer_reserve(&file->bytes, size + CHECKSUM_SIZE))
        return false;
    const uint8_t *bytes = file->bytes.data;
    ssize_t got = io_read_at(file->fd, file->bytes.data, size + CHECKSUM_SIZE, offset_of(file, place));
    if (got != (ssize_t)(size + CHECKSUM_SIZE) || load64(bytes + size) != checksum(file, place))
        return false;
    if (file->width == sizeof *numbers) {
        memcpy(numbers, bytes, size);
        return true;
    }
    for (size_t i = 0; i < size; i++)
        numbers[i] = (uint32_t)(int8_t)bytes[i];
    return true;
}

void measure_file_write(struct measure_file *file, struct measure_place place, const uint32_t *numbers)
{
    size_t size = place.records * file->width;
    if (!file->is_open || !buffer_reserve(&file->bytes, size + CHECKSUM_SIZE))
        return;
    uint8_t *bytes = file->bytes.data;
    if (file->width == sizeof *numbers) {
        memcpy(bytes, numbers, size);
    } else {
        for (size_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)numbers[i];
    }
    store64(bytes + size, checksum(file, place));
    if (pwrite(file->fd, bytes, size + CHECKSUM_SIZE, (off_t)offset_of(file, place)) < 0)
        measure_file_close(file);
}
