#include "storage/path.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"

char *path_join(const char *folder, const char *name, bool fold)
{
    char *path = io_format("%s/%s", name[0] == '/' ? "" : folder, name);
    if (!path)
        return NULL;
    char *end = path;
    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t size = strcspn(part, "/");
        if (fold && size == 2 && part[0] == '.' && part[1] == '.') {
            while (end > path && *--end != '/')
                ;
        } else if (size != 1 || part[0] != '.') {
            *end++ = '/';
            memmove(end, part, size);
            end += size;
        }
        part += size;
    }
    if (end == path)
        *end++ = '/';
    *end = '\0';
    return path;
}

static bool real_is_inside(const char *real, const char *const *roots)
{
    for (; *roots; roots++) {
        size_t size = strcmp(*roots, "/") == 0 ? 0 : strlen(*roots);
        if (strncmp(real, *roots, size) == 0 && (real[size] == '/' || real[size] == '\0'))
            return true;
    }
    return false;
}

bool path_fd_is_inside(int fd, const char *const *roots)
{
    char link[32], real[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, real, sizeof real - 1);
    if (size <= 0)
        return false;
    real[size] = '\0';
    return real_is_inside(real, roots);
}

bool path_is_inside(const char *path, const char *const *roots)
{
    char existing[PATH_MAX], real[PATH_MAX];
    struct stat status;
    if ((size_t)snprintf(existing, sizeof existing, "%s", path) >= sizeof existing)
        return false;
    while (lstat(existing, &status) != 0) {
        char *slash = strrchr(existing, '/');
        if (!slash || slash == existing)
            return real_is_inside("/", roots);
        *slash = '\0';
    }
    return realpath(existing, real) && real_is_inside(real, roots);
}
