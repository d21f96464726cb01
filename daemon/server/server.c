#include "server/server.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/address.h"
#include "proto/quantity.h"
#include "server/preload.h"
#include "server/session.h"
#include "server/systemd.h"
#include "shard/index.h"

#define HEARTBEAT_MS 100

struct reload {
    struct job job;
    struct server *server;
    struct config config;
    int code;
    tfrd_error error;
};

int server_configure(struct config *config, const struct server_settings *settings, tfrd_error *error)
{
    char own[PATH_MAX], here[PATH_MAX] = "/";
    const char *given[][2] = {
        {"socket", settings->socket}, {"threads", settings->threads}, {"memory", settings->memory}};
    int code = config_load(config, settings->config_path, error);
    if (settings->is_users_own) { /* several can run at once, so they cannot share a place */
        free(config->socket);
        free(config->listen);
        config->socket = config->listen = NULL;
    }
    for (size_t i = 0; !code && i < ARRAY_SIZE(given); i++) {
        if (given[i][1] &&
            (code = config_set(config, given[i][0], given[i][1], getcwd(here, sizeof here) ? here : "/", error)))
            error_prepend(error, "--");
    }
    if (code || config->socket)
        return code;
    if (settings->is_users_own && (code = address_of_own_daemon(own, error)))
        return code;
    return config_set(config, "socket", settings->is_users_own ? own : ADDRESS_SYSTEM, "/", error);
}

bool server_is_private(const struct server *server)
{
    return server->settings.is_users_own || server->config.grant_count == 0;
}

static void log_warnings(const struct config *config)
{
    for (const char *line = (const char *)config->warnings.data; line && *line; line = strchr(line, '\n') + 1)
        log_warning("%.*s", (int)strcspn(line, "\n"), line);
}

static bool differ(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static void adopt(struct server *server, struct config *config)
{
    struct config *old = &server->config;
    if (differ(old->socket, config->socket) || differ(old->listen, config->listen) ||
        differ(old->cache_folder, config->cache_folder) || old->threads != config->threads)
        log_warning("socket, listen, cache_folder and threads change only at a restart");
    config_deinit(old);
    *old = *config;
    log_warnings(old);
    engine_reconfigure(&server->engine, old->memory, old->limits);
    preloads_start(server);
    log_info("reloaded the configuration");
}

static void run_reload(struct job *job, void **local)
{
    (void)local;
    struct reload *reload = container_of(job, struct reload, job);
    reload->code = server_configure(&reload->config, &reload->server->settings, &reload->error);
}

static void start_reload(struct server *server);

static void on_reloaded(struct job *job)
{
    struct reload *reload = container_of(job, struct reload, job);
    struct server *server = reload->server;
    if (reload->code)
        log_error("keeping the old configuration: %s", reload->error.message);
    if (reload->code || server->is_stopping)
        config_deinit(&reload->config);
    else
        adopt(server, &reload->config);
    free(reload);
    server->reload = NULL;
    if (!server->is_stopping)
        systemd_notify("READY=1");
    if (server->wants_reload)
        start_reload(server);
}

static void start_reload(struct server *server)
{
    server->wants_reload = server->reload;
    if (server->reload || server->is_stopping || !(server->reload = malloc(sizeof *server->reload)))
        return;
    systemd_notify("RELOADING=1");
    *server->reload = (struct reload){{.run = run_reload, .done = on_reloaded}, server};
    workers_submit(&server->engine.workers, WORK_LOAD, &server->reload->job);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct server *server = container_of(handle->loop, struct server, loop);
    if (number == SIGHUP)
        start_reload(server);
    else
        server_stop(server);
}

static void on_heartbeat(uv_timer_t *timer)
{
    struct server *server = container_of(timer, struct server, heartbeat);
    bool is_needed = false;
    list_for_each (session, &server->sessions, struct session, link)
        is_needed |= session_beat(session);
    if (!is_needed)
        uv_timer_stop(timer);
}

void server_start_heartbeat(struct server *server)
{
    if (!uv_is_active((uv_handle_t *)&server->heartbeat))
        uv_timer_start(&server->heartbeat, on_heartbeat, HEARTBEAT_MS, HEARTBEAT_MS);
}

static void on_idle(uv_timer_t *timer)
{
    server_stop(container_of(timer, struct server, idle_timer));
}

void server_note_sessions(struct server *server)
{
    if (server->session_count || !server->settings.idle_seconds)
        uv_timer_stop(&server->idle_timer);
    else
        uv_timer_start(&server->idle_timer, on_idle, 1000 * server->settings.idle_seconds, 0);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    systemd_notify("WATCHDOG=1");
}

static void on_accept(void *context, int fd, bool is_remote)
{
    session_start(context, fd, is_remote);
}

void server_stop(struct server *server)
{
    if (server->is_stopping)
        return;
    server->is_stopping = true;
    systemd_notify("STOPPING=1");
    listeners_stop(&server->listeners);
    preloads_stop(&server->preloads);
    list_for_each (session, &server->sessions, struct session, link)
        session_close(session);
    uv_stop(&server->loop);
}

static void prepare_process(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Cached images and blocks' tables would each take one of the kernel's few mappings. */
    mallopt(M_MMAP_THRESHOLD, 4 * MiB);
    mallopt(M_MMAP_MAX, 4096);
    mallopt(M_TRIM_THRESHOLD, 16 * MiB);
}

static void start(struct server *server)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    uv_timer_init(&server->loop, &server->heartbeat);
    uv_timer_init(&server->loop, &server->idle_timer);
    uv_timer_init(&server->loop, &server->watchdog);
    if (systemd_watchdog_ms())
        uv_timer_start(&server->watchdog, on_watchdog, 0, systemd_watchdog_ms());
    list_init(&server->sessions);
    list_init(&server->users);
    list_init(&server->preloads);
    server->started_ms = uv_now(&server->loop);
    server_note_sessions(server);
    listeners_start(&server->listeners, &server->loop, on_accept, server);

    const struct config *config = &server->config;
    if (!server->settings.is_users_own)
        log_warnings(config);
    log_info("listening at %s%s%s, with %u threads and %s", config->socket, config->listen ? " and tls://" : "",
             config->listen ? config->listen : "", (unsigned)config->threads, quantity_size(config->memory).text);
    preloads_start(server);
    systemd_notify("READY=1");
}

static void finish(struct server *server)
{
    uv_timer_start(&server->heartbeat, on_watchdog, HEARTBEAT_MS, HEARTBEAT_MS); /* so that no turn waits for ever */
    while (!engine_wind_down(&server->engine) || server->session_count)
        uv_run(&server->loop, UV_RUN_ONCE);
    engine_deinit(&server->engine);
    for (size_t i = 0; i < ARRAY_SIZE(server->signals); i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    uv_close((uv_handle_t *)&server->heartbeat, NULL);
    uv_close((uv_handle_t *)&server->idle_timer, NULL);
    uv_close((uv_handle_t *)&server->watchdog, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

int server_run(const struct server_settings *settings, struct config *config, struct listeners *listeners,
               tfrd_error *error)
{
    static struct server server; /* threads that started before a failure still point into it */
    server = (struct server){.settings = *settings, .config = *config, .listeners = *listeners};
    server.cache_folder = config->cache_folder ? strdup(config->cache_folder) : index_default_folder();
    prepare_process();
    struct engine_settings engine = {(unsigned)config->threads, config->memory, config->limits, server.cache_folder};
    int failure = uv_loop_init(&server.loop);
    int code = failure ? error_system(error, -failure, "cannot start the loop")
                       : engine_init(&server.engine, &server.loop, &engine, error);
    if (code) {
        listeners_close(&server.listeners);
    } else {
        start(&server);
        uv_run(&server.loop, UV_RUN_DEFAULT);
        finish(&server);
    }
    free(server.cache_folder);
    config_deinit(&server.config);
    return code;
}
