/* Preloaded into a daemon, it stands in for a disk that hangs: a read of FILE waits while FILE.stall exists. If FILE is
 * $MAPPED_FILE, so does whoever touches its mapping, once. */
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FLAG_SIZE (PATH_MAX + sizeof ".stall")

static sem_t pages_are_back;

static bool name_flag(int fd, char flag[FLAG_SIZE])
{
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, flag, PATH_MAX);
    if (length >= 0)
        memcpy(flag + length, ".stall", sizeof ".stall");
    return length >= 0;
}

static void await_flag(const char *flag, bool exists)
{
    while ((access(flag, F_OK) == 0) != exists)
        usleep(5000);
}

ssize_t pread64(int fd, void *data, size_t size, off64_t offset)
{
    char flag[FLAG_SIZE];
    if (name_flag(fd, flag))
        await_flag(flag, false);
    return syscall(SYS_pread64, fd, data, size, offset);
}

static void on_fault(int number)
{
    (void)number;
    sem_wait(&pages_are_back); /* NOLINT(bugprone-signal-handler): a fault never interrupts the semaphore's own code */
    sem_post(&pages_are_back);
}

static void protect_mappings(const char *path, int protection)
{
    char line[FLAG_SIZE + 128];
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, maps)) {
        char *start, *end;
        if (strstr(line, path) && sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2)
            mprotect(start, (size_t)(end - start), protection);
    }
    fclose(maps);
}

static void *hide_pages(void *path)
{
    char flag[FLAG_SIZE];
    snprintf(flag, sizeof flag, "%s.stall", (const char *)path);
    await_flag(flag, true);
    sem_init(&pages_are_back, 0, 0);
    signal(SIGSEGV, on_fault);
    protect_mappings(path, PROT_NONE);
    await_flag(flag, false);
    protect_mappings(path, PROT_READ);
    sem_post(&pages_are_back);
    return NULL;
}

__attribute__((constructor)) static void watch_mapped_file(void)
{
    pthread_t thread;
    if (getenv("MAPPED_FILE"))
        pthread_create(&thread, NULL, hide_pages, getenv("MAPPED_FILE"));
}
