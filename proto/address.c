#include "proto/address.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/quantity.h"

static uint64_t hash_more(uint64_t hash, const char *data, ssize_t size)
{
    for (ssize_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* Slurm gives each task of a step a group of its own, ".../step_N/.../task_N", and sets its limits on the step. */
static size_t length_without_slurm_task(const char *line)
{
    const char *step = strstr(line, "/step_");
    const char *task = step ? strstr(step, "/task_") : NULL;
    return task ? (size_t)(task - line) : strlen(line);
}

static uint64_t hash_cgroups(uint64_t hash)
{
    char line[PATH_MAX];
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return hash;
    while (fgets(line, sizeof line, file))
        hash = hash_more(hash, line, (ssize_t)length_without_slurm_task(line));
    fclose(file);
    return hash;
}

/* Processes that differ in any of these see other files or live under other limits, and must not share a daemon. */
static uint64_t hash_surroundings(void)
{
    char text[4096] = "";
    gethostname(text, sizeof text - 1);
    uint64_t hash = hash_more(UINT64_C(0xcbf29ce484222325), text, (ssize_t)strlen(text) + 1);
    hash = hash_more(hash, text, readlink("/proc/self/ns/mnt", text, sizeof text));
    hash = hash_more(hash, text, readlink("/proc/self/ns/net", text, sizeof text));
    return hash_cgroups(hash);
}

static bool make_private_folder(const char *folder)
{
    struct stat status;
    mkdir(folder, 0700);
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           (status.st_mode & 0077) == 0;
}

int address_of_own_daemon(char path[PATH_MAX], tfrd_error *error)
{
    char folder[PATH_MAX - 64];
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR"), *temporary = secure_getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/tfrd", runtime ? runtime : "");
    if (!runtime || runtime[0] != '/' || !make_private_folder(folder)) {
        snprintf(folder, sizeof folder, "%s/tfrd-%u", temporary && temporary[0] == '/' ? temporary : "/tmp", geteuid());
        if (!make_private_folder(folder))
            return error_set(error, TFRD_ERROR_ACCESS,
                             "%s must be a folder of yours with mode 0700, to hold your daemon's socket\n"
                             "  remove it, or set XDG_RUNTIME_DIR to a folder of your own",
                             folder);
    }
    snprintf(path, PATH_MAX, "%s/%s-%016" PRIx64 ".sock", folder, TFRD_BUILD_VERSION, hash_surroundings());
    return TFRD_OK;
}

/* A path too long for a socket's address is reached through a descriptor of its folder. */
static int open_socket(const char *path, bool binds)
{
    struct sockaddr_un address = {AF_UNIX};
    const char *slash = strrchr(path, '/');
    int folder = -1;
    size_t length = (size_t)snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (length >= sizeof address.sun_path && slash) {
        char name[PATH_MAX];
        snprintf(name, sizeof name, "%.*s/", (int)(slash - path), path);
        folder = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder < 0)
            return -1;
        length = (size_t)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", folder, slash);
    }
    errno = ENAMETOOLONG;
    int fd = length < sizeof address.sun_path ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0) : -1;
    bool ok = fd >= 0 && (binds ? bind(fd, (struct sockaddr *)&address, sizeof address)
                                : connect(fd, (struct sockaddr *)&address, sizeof address)) == 0;
    int number = errno;
    if (folder >= 0)
        close(folder);
    if (!ok && fd >= 0)
        close(fd);
    errno = number;
    return ok ? fd : -1;
}

int address_connect(const char *path)
{
    return open_socket(path, false);
}

int address_bind(const char *path)
{
    return open_socket(path, true);
}

bool address_split(const char *address, char host[256], char port[8])
{
    bool is_bracketed = address[0] == '[';
    const char *start = address + is_bracketed, *end = start + strcspn(start, is_bracketed ? "]" : ":");
    const char *rest = end + (is_bracketed && *end);
    uint64_t number = 0;
    if (end == start || end - start > 255 || (is_bracketed && !*end) ||
        (*rest && (*rest != ':' || !quantity_parse_count(rest + 1, &number) || number > 65535)))
        return false;
    snprintf(host, 256, "%.*s", (int)(end - start), start);
    snprintf(port, 8, *rest ? "%u" : ADDRESS_PORT, (unsigned)number);
    return true;
}
