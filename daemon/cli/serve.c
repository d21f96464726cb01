#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/command.h"
#include "proto/quantity.h"
#include "server/server.h"
#include "storage/name.h"

#define OWN_IDLE_SECONDS 60

/* As closefrom, which needs glibc 2.34. The list's own descriptor is among them, and is closed already. */
static void close_inherited_files(void)
{
    char **names;
    size_t count;
    if (name_list_folder("/proc/self/fd", SIZE_MAX, &names, &count))
        return;
    for (size_t i = 0; i < count; i++) {
        long fd = strtol(names[i], NULL, 10);
        if (fd > STDERR_FILENO)
            close((int)fd);
    }
    name_list_free(names, count);
}

/* Before the configuration is read, since the number of threads follows from the CPUs that we may use. */
static void shed_starter(void)
{
    static const char *const variables[] = {"NOTIFY_SOCKET", "LISTEN_PID", "WATCHDOG_USEC", "JOURNAL_STREAM",
                                            "CACHE_DIRECTORY"};
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        unsetenv(variables[i]);
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
    close_inherited_files();
}

/* The parent returns only on failure. The socket is listening already, so its exit tells the starter to connect. */
static int detach(const char *socket, tfrd_error *error)
{
    char *log_path = io_format("%s.log", socket);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    int log = log_path ? open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600) : -1;
    free(log_path);
    pid_t child = null >= 0 && chdir("/") == 0 ? fork() : -1;
    if (child < 0)
        return error_system(error, errno, "cannot go into the background");
    if (child > 0)
        _exit(EXIT_SUCCESS);
    setsid();
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(log >= 0 ? log : null, STDERR_FILENO);
    close(null);
    if (log >= 0)
        close(log);
    return TFRD_OK;
}

static int serve(const struct server_settings *settings, bool checks, bool detaches)
{
    struct config config;
    struct listeners listeners;
    tfrd_error error;
    int code = server_configure(&config, settings, &error);
    if (!code && checks) {
        fputs(config.warnings.data ? (char *)config.warnings.data : "", stderr);
        printf("%s is good\n", settings->config_path ? settings->config_path : "the default configuration");
        config_deinit(&config);
        return EXIT_SUCCESS;
    }
    if (!code)
        code = listeners_open(&listeners, &config, settings->is_users_own, &error);
    if (!code && detaches) {
        code = detach(config.socket, &error);
        if (code)
            listeners_close(&listeners);
    }
    if (code)
        config_deinit(&config);
    else
        code = server_run(settings, &config, &listeners, &error);
    if (!code || (code == TFRD_AGAIN && detaches))
        return EXIT_SUCCESS;
    int status = command_fail(&error);
    return strncmp(error.message, "--", 2) == 0 ? status : EXIT_FAILURE; /* a mistake in a file is no misuse */
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},    {"socket", required_argument, NULL, 's'},
        {"threads", required_argument, NULL, 't'},   {"memory", required_argument, NULL, 'm'},
        {"idle-exit", required_argument, NULL, 'i'}, {"check", no_argument, NULL, 'k'},
        {"background", no_argument, NULL, 'b'},      {0}};
    struct server_settings settings = {0};
    const char *idle = getenv("TFRD_IDLE_EXIT");
    bool checks = false, detaches = false, has_idle = false;
    for (int option; (option = command_option(&command_serve, argc, argv, "", options)) != OPTION_END;) {
        const char **text = option == 'c'   ? &settings.config_path
                            : option == 's' ? &settings.socket
                            : option == 't' ? &settings.threads
                            : option == 'm' ? &settings.memory
                            : option == 'i' ? &idle
                                            : NULL;
        if (text)
            *text = optarg;
        checks |= option == 'k';
        detaches |= option == 'b';
        has_idle |= option == 'i';
    }
    if (optind < argc)
        return command_misuse(&command_serve, "unexpected argument \"%s\"", argv[optind]);
    settings.idle_seconds = detaches ? OWN_IDLE_SECONDS : 0;
    if (idle && (has_idle || detaches) &&
        (!quantity_parse_count(idle, &settings.idle_seconds) || settings.idle_seconds > UINT32_MAX))
        return command_misuse(&command_serve, "--idle-exit takes whole seconds, not \"%s\"", idle);
    if (detaches)
        shed_starter();

    settings.is_users_own = !settings.config_path;
    char *path = settings.is_users_own ? config_user_path() : detaches ? realpath(settings.config_path, NULL) : NULL;
    settings.config_path = path ? path : settings.config_path;
    int status = serve(&settings, checks, detaches);
    free(path);
    return status;
}

const struct command command_serve = {
    "serve",
    "run the daemon",
    "usage: tfrd serve [--config FILE] [--socket PATH] [--threads N] [--memory SIZE] [--check]\n\n"
    "Runs the daemon in the foreground. Loaders start one by themselves when they find none.\n\n"
    "  --config FILE    serve the datasets and roots in FILE to those it names; SIGHUP reads it again.\n"
    "                   Without it the daemon serves you alone, and reads ~/.config/tfrd/tfrd.conf if there is one\n"
    "  --socket PATH    listen here, for clients that set `address` or TFRD_ADDRESS\n"
    "  --threads N      workers that fill batches (default: one a core)\n"
    "  --memory SIZE    for shuffle buffers, batches and caches, as in 8GiB or 25% (the default)\n"
    "  --check          read the configuration, report any mistake and exit\n"
    "  --idle-exit N    exit after N seconds with no client\n"
    "  --background     detach once listening, log beside the socket, and exit after a minute with no client\n",
    run,
};
