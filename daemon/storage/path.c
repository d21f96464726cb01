#include "storage/path.h"

#include <string.h>
#include <strings.h>

#include "base/io.h"

bool path_is_url(const char *path)
{
    size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+.-");
    return scheme > 0 && strncmp(path + scheme, "://", 3) == 0;
}

static void trim_url(char *url)
{
    if (strncasecmp(url, "http", 4) == 0 && strchr(url, '?'))
        return; /* a signature may end with a slash */
    const char *host = strstr(url, "://") + 3;
    char *end = url + strlen(url);
    while (end > host && end[-1] == '/')
        end--;
    *end = '\0';
}

static void tidy_path(char *path, bool fold)
{
    char *end = path;
    const char *part = path + strspn(path, "/");
    while (*part) {
        size_t size = strcspn(part, "/");
        if (fold && size == 2 && part[0] == '.' && part[1] == '.') {
            char *slash = memrchr(path, '/', (size_t)(end - path));
            end = slash ? slash : path;
        } else if (size != 1 || part[0] != '.') {
            *end++ = '/';
            memmove(end, part, size);
            end += size;
        }
        part += size;
        part += strspn(part, "/");
    }
    if (end == path)
        *end++ = '/';
    *end = '\0';
}

char *path_join(const char *folder, const char *name, bool fold)
{
    const char *before = name[0] == '/' ? "" : folder;
    const char *root = path_is_url(before) ? "" : "/"; /* tidy_path works in place, and needs a slash to start */
    char *path = path_is_url(name) ? strdup(name) : io_format("%s%s/%s", root, before, name);
    if (path && path_is_url(path))
        trim_url(path);
    else if (path)
        tidy_path(path, fold);
    return path;
}

size_t path_top_size(const char *path)
{
    if (!path_is_url(path))
        return 1;
    const char *host = strstr(path, "://") + 3;
    return (size_t)(host - path) + strcspn(host, "/");
}

bool path_cut_last_part(char *path)
{
    size_t top = path_top_size(path);
    if (strlen(path) <= top)
        return false;
    char *slash = strrchr(path + top, '/');
    *(slash ? slash : path + top) = '\0';
    return true;
}

void path_cut_to_folder_of(char *folder, const char *path)
{
    const char *const roots[] = {folder, NULL};
    while (!(path_is_under(path, roots) && strcmp(path, folder) != 0) && path_cut_last_part(folder))
        continue;
}

/* The "@" that ends a URL's user, or NULL. A password that was not encoded may hold a slash, as half of AWS's secrets
 * do, and then shows by a colon that no port follows. */
static char *find_end_of_user(char *host, bool is_web)
{
    size_t size = strcspn(host, is_web ? "/?" : "/");
    char *at = memrchr(host, '@', size);
    const char *colon = memchr(host, ':', size);
    if (at || !colon || host[0] == '[')
        return at;
    const char *after_port = colon + 1 + strspn(colon + 1, "0123456789");
    bool has_port = is_web && after_port > colon + 1 && after_port == host + size;
    return has_port ? NULL : strchr(host, '@');
}

bool path_hide_secrets(char *path)
{
    if (!path_is_url(path))
        return false;
    bool is_web = strncasecmp(path, "http", 4) == 0;
    char *host = strstr(path, "://") + 3;
    char *at = find_end_of_user(host, is_web);
    if (at)
        memmove(host, at + 1, strlen(at + 1) + 1);
    char *query = is_web ? strchr(host, '?') : NULL;
    if (query)
        *query = '\0';
    return query || at;
}

bool path_is_under(const char *path, const char *const *roots)
{
    for (; *roots; roots++) {
        size_t size = strcmp(*roots, "/") == 0 ? 0 : strlen(*roots);
        if (strncmp(path, *roots, size) == 0 && (path[size] == '/' || path[size] == '\0'))
            return true;
    }
    return false;
}
