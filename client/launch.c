#include "client/launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* The one that came with this library, wherever the two were installed together; else the first on PATH. */
static void find_program(char path[PATH_MAX])
{
    static const char *const nearby[] = {"tfrd", "../daemon/tfrd", "../bin/tfrd", "../../bin/tfrd"};
    const char *chosen = secure_getenv("TFRD_PROGRAM");
    Dl_info self;
    snprintf(path, PATH_MAX, "%s", chosen ? chosen : "");
    if (*path)
        return;
    const char *slash = dladdr(nearby, &self) && self.dli_fname ? strrchr(self.dli_fname, '/') : NULL;
    if (slash && strcmp(program_invocation_short_name, "tfrd") == 0 && realpath("/proc/self/exe", path))
        return;
    for (size_t i = 0; slash && strncmp(slash, "/libtfrd", 8) == 0 && i < sizeof nearby / sizeof *nearby; i++) {
        snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - self.dli_fname), self.dli_fname, nearby[i]);
        if (is_program(path))
            return;
    }
    snprintf(path, PATH_MAX, "tfrd");
}

/* What the trainer preloads or links against is not for the daemon. */
static char **clean_environment(void)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **kept = calloc(count + 1, sizeof *kept), **next = kept;
    for (size_t i = 0; kept && i < count; i++) {
        if (strncmp(environ[i], "LD_PRELOAD=", 11) != 0)
            *next++ = environ[i];
    }
    return kept;
}

static int spawn(pid_t *child, const char *program, const char *socket, int messages)
{
    const char *arguments[10] = {"tfrd", "serve", "--background", "--socket", socket}, **more = arguments + 5;
    static const char *const settings[][2] = {{"TFRD_MEMORY", "--memory"}, {"TFRD_THREADS", "--threads"}};
    for (size_t i = 0; i < 2; i++) {
        if ((more[1] = secure_getenv(settings[i][0]))) {
            more[0] = settings[i][1];
            more += 2;
        }
    }
    sigset_t none, every;
    sigemptyset(&none);
    sigfillset(&every);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &every);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);

    char **environment = clean_environment();
    int number =
        environment ? posix_spawnp(child, program, &actions, &attributes, (char **)arguments, environment) : ENOMEM;
    if (number == ENOENT && strcmp(program, "tfrd") == 0)
        number = posix_spawn(child, TFRD_INSTALLED_PROGRAM, &actions, &attributes, (char **)arguments, environment);
    free(environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return number;
}

int launch_daemon(const char *socket, tfrd_error *error)
{
    char program[PATH_MAX], said[1024];
    int ends[2], status = 0;
    pid_t child = 0;
    find_program(program);
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return error_system(error, errno, "cannot start a daemon");
    int number = spawn(&child, program, socket, ends[1]);
    close(ends[1]);
    while (!number && waitpid(child, &status, 0) < 0 && errno == EINTR)
        ;
    ssize_t size = read(ends[0], said, sizeof said - 1);
    close(ends[0]);
    if (number)
        return error_set(error, TFRD_ERROR_UNAVAILABLE,
                         "no daemon is running, and the program %s cannot be started: %s\n"
                         "  put tfrd on PATH, or name it in TFRD_PROGRAM",
                         program, strerror(number));
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
        return error_set(error, TFRD_ERROR_UNAVAILABLE, "your daemon did not start: %.*s", size > 0 ? (int)size - 1 : 0,
                         said);
    return TFRD_OK;
}
