#include "client/route.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#define FIRST_PAUSE_US 500
#define LONGEST_PAUSE_US 250000
#define MAX_URL_ATTEMPTS 30

static int use_own_daemon(struct route *route, tfrd_error *error)
{
    route->kind = ROUTE_OWN;
    return address_of_own_daemon(route->path, error);
}

/* The path is made absolute, because the program may change its folder before it reconnects. */
static int use_given_daemon(struct route *route, const char *address, const char *folder, tfrd_error *error)
{
    int length;
    if (strstr(address, "://"))
        return error_set(error, TFRD_ERROR_USAGE, "address must be the path of a socket or tls://HOST:PORT, not \"%s\"",
                         address);
    if (address[0] != '/')
        length = snprintf(route->path, PATH_MAX, "%s/%s", folder, address);
    else
        length = snprintf(route->path, PATH_MAX, "%s", address);
    if (length >= PATH_MAX)
        return error_set(error, TFRD_ERROR_USAGE, "address is too long for a path");
    route->kind = ROUTE_GIVEN;
    return TFRD_OK;
}

int route_init(struct route *route, const char *address, const char *folder, tfrd_error *error)
{
    *route = (struct route){.kind = ROUTE_SYSTEM, .path = ADDRESS_SYSTEM};
    if (strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) == 0)
        return use_own_daemon(route, error);
    if (address[0])
        return use_given_daemon(route, address, folder, error);
    if (access(ADDRESS_SYSTEM, F_OK) != 0)
        return use_own_daemon(route, error);
    return TFRD_OK;
}

/* Whether the user's own daemon might succeed where the system service has failed. */
static bool is_worth_leaving_system(enum ending ending, int code)
{
    if (ending == ENDING_REFUSED)
        return code == TFRD_ERROR_ACCESS || code == TFRD_ERROR_NOT_FOUND;
    return ending == ENDING_UNREACHED || ending == ENDING_STRANGER || ending == ENDING_UNABLE;
}

static int leave_system(struct route *route, enum ending ending, tfrd_error *error)
{
    if (ending == ENDING_UNABLE)
        snprintf(route->system_answer, sizeof route->system_answer, "said: %.*s", (int)strcspn(error->message, "\n"),
                 error->message);
    else if (error->code == TFRD_ERROR_ACCESS)
        strcpy(route->system_answer, "serves nothing of that name to you");
    return use_own_daemon(route, error);
}

/* A daemon that dies again and again before one batch will go on doing so. A network may recover, so it gets the
 * whole timeout too. */
static int count_death(struct route *route, struct route_failure failure, tfrd_error *error)
{
    if (route->deaths == 0)
        route->first_death_us = failure.now_us;
    route->deaths++;
    if (route->deaths < ROUTE_MAX_DEATHS)
        return TFRD_OK;
    if (failure.ending == ENDING_CUT && failure.now_us - route->first_death_us < failure.timeout_us)
        return TFRD_OK;

    if (failure.ending == ENDING_CUT)
        error_append(error,
                     "\n  that happened %u times with no whole batch in between\n"
                     "  see to the network and the remote daemon's log, or lower batch_size",
                     route->deaths);
    else
        error_write(error, TFRD_ERROR_UNAVAILABLE,
                    "the daemon at %s has died %u times with no batch in between\n"
                    "  its log may say why; for your own daemon that is the socket's path with .log added",
                    route->path, route->deaths);
    route->deaths = 0;
    return TFRD_ERROR_UNAVAILABLE;
}

/* A loader that has opened once also waits for room, should others have come first to a daemon that started anew. */
static bool may_pass(struct route_failure failure, int code)
{
    if (code == TFRD_ERROR_LIMIT)
        return failure.has_opened && failure.ending == ENDING_STRANGER;
    return code == TFRD_ERROR_UNAVAILABLE && failure.ending != ENDING_STRANGER;
}

/* The first retry is at once. */
static void pause_before_retry(struct route *route, uint64_t now_us)
{
    uint64_t pause_us = ((uint64_t)FIRST_PAUSE_US << MIN(route->attempts, 16)) - FIRST_PAUSE_US;
    route->retry_us = now_us + MIN(pause_us, LONGEST_PAUSE_US);
    route->attempts++;
}

int route_recover(struct route *route, struct route_failure failure, tfrd_error *error)
{
    if (route->kind == ROUTE_SYSTEM && !failure.has_opened && is_worth_leaving_system(failure.ending, error->code))
        return leave_system(route, failure.ending, error);
    if (error->code == TFRD_ERROR_NOT_FOUND && route->system_answer[0])
        error_append(error, "\n  the system service was asked first, and %s", route->system_answer);
    if (!may_pass(failure, error->code))
        return error->code;

    /* The daemon has tried a URL for long enough itself. A loader that was running gives it more chances. */
    bool is_about_url = failure.ending == ENDING_REFUSED && strstr(error->path, "://");
    if (is_about_url && (!failure.has_opened || route->attempts >= MAX_URL_ATTEMPTS))
        return error->code;
    if (failure.ending == ENDING_DIED || failure.ending == ENDING_CUT) {
        int code = count_death(route, failure, error);
        if (code)
            return code;
    }
    pause_before_retry(route, failure.now_us);
    return TFRD_OK;
}

void route_note_success(struct route *route)
{
    route->attempts = 0;
    route->deaths = 0;
}
