#include "server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/log.h"
#include "proto/address.h"
#include "server/systemd.h"

#define BACKLOG 4096
#define ACCEPTS_A_TURN 64
#define PAUSE_MS 100

static void add(struct listeners *listeners, int fd, bool is_remote)
{
    listeners->all[listeners->count++] = (struct listener){.fd = fd, .is_remote = is_remote};
}

static int refuse_second(const char *path, tfrd_error *error)
{
    return error_set(error, TFRD_AGAIN, "another daemon is listening at %s\n  `tfrd stop --socket %s` stops it", path,
                     path);
}

/* Racing daemons agree through the lock. Its holder removes it last, so one that we got may be gone by then. */
static int take_lock(struct listeners *listeners, const char *path, tfrd_error *error)
{
    char *lock_path = io_format("%s.lock", path);
    int code = lock_path ? TFRD_OK : error_memory(error);
    for (struct stat status = {0}; !code && status.st_nlink == 0;) {
        if (listeners->lock_fd >= 0)
            close(listeners->lock_fd);
        listeners->lock_fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (listeners->lock_fd < 0 || flock(listeners->lock_fd, LOCK_EX | LOCK_NB) != 0 ||
            fstat(listeners->lock_fd, &status) != 0)
            code = errno == EWOULDBLOCK ? refuse_second(path, error)
                                        : error_system(error, errno, "cannot listen at %s", path);
    }
    if (code)
        free(lock_path);
    else
        listeners->lock_path = lock_path;
    return code;
}

static int open_local(struct listeners *listeners, const char *path, bool is_private, tfrd_error *error)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(io_base_name(path) - path), path);
    io_make_folders(folder, 0755);
    int code = take_lock(listeners, path, error);
    if (code)
        return code;
    struct stat status;
    int fd = address_connect(path);
    if (fd >= 0) {
        close(fd);
        return refuse_second(path, error);
    }
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(error, TFRD_ERROR_USAGE, "%s exists and is not a socket\n  choose another path", path);
    unlink(path);
    fd = address_bind(path);
    if (fd >= 0) {
        add(listeners, fd, false);
        listeners->path = strdup(path);
    }
    if (fd < 0 || chmod(path, is_private ? 0600 : 0666) != 0 || listen(fd, BACKLOG) != 0)
        return error_system(error, errno, "cannot listen at %s", path);
    return TFRD_OK;
}

static int open_remote(struct listeners *listeners, const char *address, tfrd_error *error)
{
    char host[256], port[8];
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    address_split(address, host, port);
    int on = 1, failure = getaddrinfo(host, port, &hints, &found);
    if (failure)
        return error_set(error, TFRD_ERROR_NOT_FOUND, "cannot listen at %s: %s", address, gai_strerror(failure));
    size_t before = listeners->count;
    for (const struct addrinfo *one = found; one && listeners->count < MAX_LISTENERS; one = one->ai_next) {
        int fd = socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
            bind(fd, one->ai_addr, one->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0) {
            add(listeners, fd, true);
            continue;
        }
        failure = errno;
        if (fd >= 0)
            close(fd);
    }
    freeaddrinfo(found);
    return listeners->count > before ? TFRD_OK : error_system(error, failure, "cannot listen at %s", address);
}

int listeners_open(struct listeners *listeners, const struct config *config, bool is_private, tfrd_error *error)
{
    *listeners = (struct listeners){.lock_fd = -1};
    bool has_local = false, has_remote = false;
    int count = systemd_take_sockets();
    for (int fd = SYSTEMD_FIRST_SOCKET; fd < SYSTEMD_FIRST_SOCKET + MIN(count, MAX_LISTENERS - 2); fd++) {
        int family = 0;
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
        add(listeners, fd, family != AF_UNIX);
        *(family == AF_UNIX ? &has_local : &has_remote) = true;
    }
    int code = has_local ? TFRD_OK : open_local(listeners, config->socket, is_private, error);
    if (!code && has_remote && !config->listen)
        code = error_set(error, TFRD_ERROR_USAGE,
                         "systemd passed a TCP socket, but the configuration has no listen and key_file");
    if (!code && config->listen && !has_remote)
        code = open_remote(listeners, config->listen, error);
    if (code)
        listeners_close(listeners);
    return code;
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer)
{
    uv_poll_start(&container_of(timer, struct listener, pause)->poll, UV_READABLE, on_readable);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct listener *listener = container_of(poll, struct listener, poll);
    int fd = 0;
    for (int i = 0; i < ACCEPTS_A_TURN; i++) {
        fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0 || !listener->on_accept(listener->context, fd, listener->is_remote))
            break;
    }
    if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)) {
        log_warning("cannot accept a client: %s", strerror(errno));
        uv_poll_stop(poll);
        uv_timer_start(&listener->pause, on_pause_over, PAUSE_MS, 0);
    }
}

void listeners_start(struct listeners *listeners, uv_loop_t *loop, accept_callback *on_accept, void *context)
{
    for (struct listener *listener = listeners->all; listener < listeners->all + listeners->count; listener++) {
        listener->on_accept = on_accept;
        listener->context = context;
        uv_timer_init(loop, &listener->pause);
        uv_poll_init(loop, &listener->poll, listener->fd);
        uv_poll_start(&listener->poll, UV_READABLE, on_readable);
    }
}

void listeners_stop(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        uv_close((uv_handle_t *)&listeners->all[i].poll, NULL);
        uv_close((uv_handle_t *)&listeners->all[i].pause, NULL);
    }
    listeners_close(listeners);
}

void listeners_close(struct listeners *listeners)
{
    if (listeners->path)
        unlink(listeners->path);
    while (listeners->count)
        close(listeners->all[--listeners->count].fd);
    if (listeners->lock_path)
        unlink(listeners->lock_path);
    if (listeners->lock_fd >= 0)
        close(listeners->lock_fd);
    free(listeners->path);
    free(listeners->lock_path);
    listeners->path = listeners->lock_path = NULL;
    listeners->lock_fd = -1;
}
