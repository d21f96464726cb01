#include "base/io.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static ssize_t read_whole(int fd, char *data, size_t size, int64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got =
            offset < 0 ? read(fd, data + done, size - done) : pread(fd, data + done, size - done, offset + (off_t)done);
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

ssize_t io_read(int fd, void *data, size_t size)
{
    return read_whole(fd, data, size, -1);
}

ssize_t io_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    return offset > INT64_MAX / 2 ? 0 : read_whole(fd, data, size, (int64_t)offset);
}

bool io_write(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = write(fd, (const char *)data + done, size - done);
        if (put < 0 && errno != EINTR)
            return false;
        done += put > 0 ? (size_t)put : 0;
    }
    return true;
}

bool io_make_folders(const char *path, mode_t mode)
{
    char partial[PATH_MAX];
    if ((size_t)snprintf(partial, sizeof partial, "%s/", path) >= sizeof partial) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(partial, F_OK) != 0 && mkdir(partial, mode) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

const char *io_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *io_format(const char *format, ...)
{
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return length < 0 ? NULL : text;
}
