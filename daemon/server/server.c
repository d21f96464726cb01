#include "server/server.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "proto/address.h"
#include "proto/quantity.h"
#include "server/feed.h"
#include "server/preload.h"
#include "server/relay.h"
#include "server/status.h"
#include "server/systemd.h"
#include "storage/cache_file.h"

#define SPILL_A_MEMORY 8 /* the default size of the spill file, as a multiple */

#define WIND_DOWN_MS 100

struct server {
    uv_loop_t loop;
    struct server_settings settings;
    struct config config;
    char *cache_folder;
    struct engine engine;
    struct listeners listeners;
    struct sessions sessions;
    struct list preloads;

    uint64_t started_ms;
    uv_signal_t signals[3];
    uv_timer_t idle_timer, watchdog;
    struct reload *reload; /* that is being read */
    bool wants_reload;     /* another, after that one */
    bool is_stopping;
};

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
    if (!settings->is_users_own)
        return config_set(config, "socket", ADDRESS_SYSTEM, "/", error);
    code = address_of_own_daemon(own, error);
    if (code)
        return code;
    return config_set(config, "socket", own, "/", error);
}

static void stop(struct server *server)
{
    if (server->is_stopping)
        return;
    server->is_stopping = true;
    systemd_notify("STOPPING=1");
    listeners_stop(&server->listeners);
    preloads_stop(&server->preloads);
    sessions_close_all(&server->sessions);
    uv_stop(&server->loop);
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
        differ(old->cache_folder, config->cache_folder) || old->threads != config->threads ||
        old->spill != config->spill)
        log_warning("socket, listen, cache_folder, spill and threads change only at a restart");
    config_deinit(old);
    *old = *config;
    log_warnings(old);
    engine_reconfigure(&server->engine, old->memory, old->limits);
    memory_set_client_limits(&server->engine.memory, old->client_memory, old->user_memory);
    preloads_start(&server->preloads, &server->engine.catalogue, &server->config);
    log_info("reloaded the configuration");
}

static void run_reload(struct job *job)
{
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
    server->wants_reload = server->reload != NULL;
    if (server->reload || server->is_stopping)
        return;
    server->reload = malloc(sizeof *server->reload);
    if (!server->reload)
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
        stop(server);
}

static void on_idle(uv_timer_t *timer)
{
    stop(container_of(timer, struct server, idle_timer));
}

static void on_count_change(struct sessions *sessions)
{
    struct server *server = container_of(sessions, struct server, sessions);
    if (sessions->count || !server->settings.idle_seconds)
        uv_timer_stop(&server->idle_timer);
    else
        uv_timer_start(&server->idle_timer, on_idle, 1000 * server->settings.idle_seconds, 0);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    systemd_notify("WATCHDOG=1");
}

static bool on_accept(void *context, int fd, bool is_remote)
{
    return sessions_accept(context, fd, is_remote);
}

static int open_source(struct server *server, struct session *session, const struct message *message, tfrd_error *error)
{
    if (session_begin_open(session, message, error))
        return error->code;
    if (message_field(message, "remote", MSGPACK_OBJECT_STR))
        return relay_open(session, &server->engine, message, error);
    return feed_open(session, &server->engine, message, error);
}

static int stop_on_request(struct server *server, struct session *session, tfrd_error *error)
{
    if (!peer_is_administrator(&session->peer))
        return error_set(error, TFRD_ERROR_ACCESS, "only the daemon's own user and root may stop it");
    session_begin_message(session, "stopping");
    session_end_message(session);
    stop(server);
    return TFRD_OK;
}

static int on_request(struct session *session, const struct message *message, tfrd_error *error)
{
    struct server *server = container_of(session->sessions, struct server, sessions);
    if (message_is(message, "open"))
        return open_source(server, session, message, error);
    if (message_is(message, "stop"))
        return stop_on_request(server, session, error);
    if (message_is(message, "status") && !session_is_remote(session)) {
        struct status_subject subject = {&server->engine, &server->preloads, server->started_ms};
        return status_send(session, &subject, error);
    }
    return message_refuse(message, error);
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
    mallopt(M_TRIM_THRESHOLD, 8 * MiB);
}

static void start(struct server *server)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, numbers[i]);
    }
    uv_timer_init(&server->loop, &server->idle_timer);
    uv_timer_init(&server->loop, &server->watchdog);
    if (systemd_watchdog_ms())
        uv_timer_start(&server->watchdog, on_watchdog, 0, systemd_watchdog_ms());
    list_init(&server->preloads);
    server->started_ms = uv_now(&server->loop);
    on_count_change(&server->sessions);
    listeners_start(&server->listeners, &server->loop, on_accept, &server->sessions);

    const struct config *config = &server->config;
    if (!server->settings.is_users_own)
        log_warnings(config);
    log_info("listening at %s%s%s, with %u threads and %s", config->socket, config->listen ? " and tls://" : "",
             config->listen ? config->listen : "", (unsigned)config->threads, quantity_size(config->memory).text);
    preloads_start(&server->preloads, &server->engine.catalogue, &server->config);
    systemd_notify("READY=1");
}

static void finish(struct server *server)
{
    uv_timer_start(&server->watchdog, on_watchdog, WIND_DOWN_MS, WIND_DOWN_MS); /* so that no turn waits for ever */
    while (!engine_wind_down(&server->engine) || server->sessions.count)
        uv_run(&server->loop, UV_RUN_ONCE);
    sessions_deinit(&server->sessions);
    engine_deinit(&server->engine);
    for (size_t i = 0; i < ARRAY_SIZE(server->signals); i++)
        uv_close((uv_handle_t *)&server->signals[i], NULL);
    uv_close((uv_handle_t *)&server->idle_timer, NULL);
    uv_close((uv_handle_t *)&server->watchdog, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
}

static int init(struct server *server, tfrd_error *error)
{
    static const struct session_handlers handlers = {on_request, on_count_change};
    const struct config *config = &server->config;
    uint64_t spill = config->spill == UINT64_MAX ? SPILL_A_MEMORY * config->memory : config->spill;
    struct engine_settings engine = {(unsigned)config->threads, config->memory, spill, config->limits,
                                     server->cache_folder};
    int failure = uv_loop_init(&server->loop);
    if (failure)
        return error_system(error, -failure, "cannot start the loop");
    if (engine_init(&server->engine, &server->loop, &engine, error))
        return error->code;
    memory_set_client_limits(&server->engine.memory, config->client_memory, config->user_memory);
    return sessions_init(&server->sessions, &handlers, &server->engine.memory, config, server->settings.is_users_own,
                         error);
}

int server_run(const struct server_settings *settings, struct config *config, struct listeners *listeners,
               tfrd_error *error)
{
    static struct server server; /* threads that started before a failure still point into it */
    server = (struct server){.settings = *settings, .config = *config, .listeners = *listeners};
    server.cache_folder = config->cache_folder ? strdup(config->cache_folder) : cache_default_folder();
    prepare_process();
    int code = init(&server, error);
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
