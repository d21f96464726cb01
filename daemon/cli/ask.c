#include "cli/ask.h"

#include <stdio.h>
#include <unistd.h>

#include "client/link.h"
#include "proto/address.h"
#include "proto/clock.h"

#define PATIENCE_US 20000000

int ask_find(const char *socket, char path[PATH_MAX], tfrd_error *error)
{
    const char *variable = getenv("TFRD_ADDRESS");
    if (!socket && variable && *variable && strncmp(variable, ADDRESS_TLS, strlen(ADDRESS_TLS)) != 0)
        socket = variable;
    if (socket && strstr(socket, "://"))
        return error_set(error, TFRD_ERROR_USAGE, "a daemon answers this only on its own machine's socket, not at %s",
                         socket);
    int code = socket ? TFRD_OK : address_of_own_daemon(path, error);
    int fd = socket || code ? -1 : address_connect(path);
    if (fd >= 0)
        close(fd);
    else if (socket || access(ADDRESS_SYSTEM, F_OK) == 0)
        return snprintf(path, PATH_MAX, "%s", socket ? socket : ADDRESS_SYSTEM) < 0;
    return code;
}

/* Gives the next message but hello; TFRD_END when the daemon hangs up. */
static int await(struct link *link, const char *path, struct message *message, tfrd_error *error)
{
    for (uint64_t start = clock_us(); clock_us() - start < PATIENCE_US;) {
        link_flush(link);
        enum link_result result = link_receive(link, message, true);
        if (result == LINK_WAIT) {
            link_wait(link, 1000);
            continue;
        }
        if (result != LINK_DONE)
            return error_write(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s hung up", path), TFRD_END;
        int code = message_is(message, "error") ? message_error(message, error) : TFRD_OK;
        if (!code && !message_is(message, "hello"))
            return TFRD_OK;
        message_deinit(message);
        if (code)
            return code;
    }
    return error_set(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s does not answer", path);
}

/* The caller deinitialises the link, and on success the answer. */
static int ask(struct link *link, const char *path, const char *type, struct message *answer, tfrd_error *error)
{
    link_init(link);
    int number = link_connect(link, path);
    if (number)
        return error_set(
            error, TFRD_ERROR_UNAVAILABLE,
            "no daemon is running at %s: %s\n  a loader starts one when it needs it, and so does `tfrd serve`", path,
            strerror(number));
    writer_begin(&link->output, type);
    writer_end(&link->output);
    return await(link, path, answer, error) ? error->code : TFRD_OK;
}

int ask_status(const char *path, json_t **status, tfrd_error *error)
{
    struct link link;
    struct message answer;
    int code = ask(&link, path, "status", &answer, error);
    if (!code) {
        const msgpack_object *text = message_field(&answer, "json", MSGPACK_OBJECT_STR);
        *status = text ? json_loadb(text->via.str.ptr, text->via.str.size, 0, NULL) : NULL;
        if (!*status)
            code = error_set(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s gave no status", path);
        message_deinit(&answer);
    }
    link_deinit(&link);
    return code;
}

int ask_to_stop(const char *path, tfrd_error *error)
{
    struct link link;
    struct message answer;
    int code = ask(&link, path, "stop", &answer, error);
    for (; !code; code = await(&link, path, &answer, error))
        message_deinit(&answer);
    link_deinit(&link);
    return code == TFRD_END ? TFRD_OK : code;
}

double status_number(const json_t *status, const char *group, const char *name)
{
    return json_number_value(json_object_get(group ? json_object_get(status, group) : status, name));
}
