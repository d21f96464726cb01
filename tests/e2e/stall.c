/* Preloaded into a daemon, it stands in for a disk that hangs: a read of FILE waits while FILE.stall exists. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_while_stalled(int fd)
{
    char link[64], flag[PATH_MAX + sizeof ".stall"];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, flag, PATH_MAX);
    if (length < 0)
        return;
    memcpy(flag + length, ".stall", sizeof ".stall");
    while (access(flag, F_OK) == 0)
        usleep(5000);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    wait_while_stalled(fd);
    return syscall(SYS_pread64, fd, data, size, offset);
}
