#include "storage/cache_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "storage/local.h"

char *cache_default_folder(void)
{
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && cache[0] == '/')
        return io_format("%s/tfrd", cache);
    const char *service = getenv("CACHE_DIRECTORY");
    if (service && service[0] == '/')
        return io_format("%.*s", (int)strcspn(service, ":"), service);
    const char *home = getenv("HOME");
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return home ? io_format("%s/.cache/tfrd", home) : NULL;
}

char *cache_file_path(const char *folder, XXH128_hash_t key, const char *suffix)
{
    if (!folder)
        return NULL;
    return io_format("%s/%016" PRIx64 "%016" PRIx64 ".%s", folder, key.high64, key.low64, suffix + (*suffix == '.'));
}

/* The file is this and then the content. The key goes into it, so that a file under another's name is refused. */
static uint64_t checksum(XXH128_hash_t key, const void *content, size_t size)
{
    return XXH3_64bits_withSeed(content, size, key.low64 ^ key.high64);
}

static bool read_checked(int fd, XXH128_hash_t key, size_t limit, struct buffer *content)
{
    struct stat status;
    uint64_t stored;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) || (size_t)status.st_size < sizeof stored)
        return false;
    size_t size = (size_t)status.st_size - sizeof stored;
    if (size > limit || !buffer_reserve(content, size + 1))
        return false;
    content->size = size;
    return io_read(fd, &stored, sizeof stored) == sizeof stored && io_read(fd, content->data, size) == (ssize_t)size &&
           stored == checksum(key, content->data, size);
}

bool cache_file_load(const char *folder, XXH128_hash_t key, const char *suffix, size_t limit, struct buffer *content)
{
    char *path = cache_file_path(folder, key, suffix);
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
    free(path);
    if (fd < 0)
        return false;
    bool is_loaded = read_checked(fd, key, limit, content);
    close(fd);
    if (!is_loaded)
        buffer_deinit(content);
    return is_loaded;
}

bool cache_file_save(const char *folder, XXH128_hash_t key, const char *suffix, struct bytes content)
{
    char *path = cache_file_path(folder, key, suffix);
    struct new_file file;
    bool is_saved = false;
    if (path && io_make_folders(folder, 0700) && new_file_start(&file, path)) {
        uint64_t sum = checksum(key, content.data, content.size);
        if (io_write(file.fd, &sum, sizeof sum) && io_write(file.fd, content.data, content.size))
            is_saved = new_file_finish(&file, path);
        else
            new_file_discard(&file);
    }
    free(path);
    return is_saved;
}
