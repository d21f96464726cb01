#include "client/supply.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "client/launch.h"

#define MAX_DEATHS 8 /* with no batch in between */
#define LAUNCH_AGAIN_US 500000
#define LONGEST_RETRY_US 250000

/* So the daemon hears of each batch of a real trainer, and of a few at once from a fast loop. */
#define REPORT_US 2000
#define EAGER_BATCHES 32

uint64_t clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static int use_own_daemon(struct supply *supply, tfrd_error *error)
{
    supply->route = ROUTE_OWN;
    return address_of_own_daemon(supply->path, error);
}

static int choose_route(struct supply *supply, const char *address, tfrd_error *error)
{
    char folder[PATH_MAX];
    if (strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) == 0 || (!*address && access(ADDRESS_SYSTEM, F_OK) != 0))
        return use_own_daemon(supply, error);
    if (strstr(address, "://"))
        return error_set(error, TFRD_ERROR_USAGE, "address must be the path of a socket or tls://HOST:PORT, not \"%s\"",
                         address);
    supply->route = *address ? ROUTE_GIVEN : ROUTE_SYSTEM;
    bool is_relative = *address && *address != '/' && getcwd(folder, sizeof folder);
    if (snprintf(supply->path, PATH_MAX, "%s%s%s", is_relative ? folder : "", is_relative ? "/" : "",
                 *address ? address : ADDRESS_SYSTEM) >= PATH_MAX)
        return error_set(error, TFRD_ERROR_USAGE, "address is too long for a path");
    return TFRD_OK;
}

int supply_init(struct supply *supply, const tfrd_options *options, tfrd_error *error)
{
    const char *variable = secure_getenv("TFRD_ADDRESS");
    const char *address = options->values.address[0] || !variable ? options->values.address : variable;
    memset(supply, 0, sizeof *supply);
    supply->options = options->values;
    link_init(&supply->link);
    writer_init(&supply->request);
    int code = request_write(options, address, &supply->request, error);
    return code ? code : choose_route(supply, address, error);
}

static void disconnect(struct supply *supply)
{
    link_drop(&supply->link);
    slots_release(supply->slots);
    supply->slots = NULL;
    supply->freed_count = 0;
    supply->is_greeted = supply->is_open = supply->is_started = false;
}

void supply_deinit(struct supply *supply)
{
    supply_stop(supply);
    disconnect(supply);
    link_deinit(&supply->link);
    writer_deinit(&supply->request);
    catalog_release(supply->catalog);
    while (supply->warning_count)
        free(supply->warnings[--supply->warning_count]);
    free(supply->freed);
    free(supply->pins);
}

static void send_open(struct supply *supply)
{
    struct writer *output = &supply->link.output;
    writer_begin(output, "open");
    writer_raw(output, supply->request.bytes.data, supply->request.bytes.size);
    output->fields += supply->request.fields;
    writer_put_options(output, &supply->options);
    if (supply->pins)
        writer_put_bytes(output, "pins", supply->pins, supply->pins_size);
    writer_end(output);
}

static void put_report(struct supply *supply, struct cursor cursor)
{
    struct writer *output = &supply->link.output;
    writer_put_number(output, "epoch", cursor.epoch);
    writer_put_number(output, "position", cursor.position);
    writer_put_number(output, "records", supply->handed_records);
    writer_put_number(output, "waited", supply->waited_us);
}

static void send_start(struct supply *supply)
{
    struct writer *output = &supply->link.output;
    writer_begin(output, "start");
    writer_put_number(output, "run", ++supply->run);
    writer_put_number(output, "lanes", supply->expected.lanes);
    put_report(supply, supply->expected);
    writer_put_options(output, &supply->options);
    writer_end(output);
    supply->is_started = true;
}

static void collect_released(struct supply *supply)
{
    struct slots *slots = supply->slots;
    for (tfrd_batch *batch = slots && slots->returned ? atomic_exchange(&slots->returned, NULL) : NULL, *next; batch;
         batch = next) {
        next = batch->next;
        slots->lent -= batch->is_lent;
        if (supply->freed && supply->freed_count < slots->count)
            supply->freed[supply->freed_count++] = (uint32_t)batch->slot;
        free(batch);
    }
}

static void send_release(struct supply *supply)
{
    struct writer *output = &supply->link.output;
    writer_begin(output, "release");
    writer_put_number(output, "slab", supply->slots->number);
    writer_key(output, "slots");
    msgpack_pack_array(&output->packer, supply->freed_count);
    for (size_t i = 0; i < supply->freed_count; i++)
        msgpack_pack_uint32(&output->packer, supply->freed[i]);
    put_report(supply, supply->reported);
    writer_end(output);
    supply->freed_count = 0;
}

static void retry_later(struct supply *supply)
{
    supply->retry_us = clock_us() + MIN((UINT64_C(500) << MIN(supply->attempts, 16)) - 500, LONGEST_RETRY_US);
    supply->attempts++;
}

/* `error` says why the connection failed or ended. Returns TFRD_OK if another is worth trying. */
static int recover(struct supply *supply, tfrd_error *error)
{
    bool has_died =
        supply->is_greeted && error->code == TFRD_ERROR_UNAVAILABLE && (supply->is_open || !supply->is_refused);
    bool is_other_version = !supply->is_greeted && supply->is_refused && error->code == TFRD_ERROR_UNAVAILABLE;
    bool is_unserved = error->code == TFRD_ERROR_ACCESS || error->code == TFRD_ERROR_NOT_FOUND || !supply->is_greeted;
    supply->is_refused = false;
    disconnect(supply);
    if (supply->route == ROUTE_SYSTEM && !supply->catalog && is_unserved) {
        supply->was_refused_by_system = error->code == TFRD_ERROR_ACCESS;
        return use_own_daemon(supply, error);
    }
    if (error->code == TFRD_ERROR_NOT_FOUND && supply->was_refused_by_system)
        error_append(error, "\n  the system service was asked first, and serves nothing of that name to you");
    if (error->code != TFRD_ERROR_UNAVAILABLE || is_other_version)
        return error->code;
    if (has_died && supply->deaths++ == 0)
        supply->life_us = clock_us();
    if (supply->deaths >= MAX_DEATHS) {
        supply->deaths = 0;
        return error_set(error, TFRD_ERROR_UNAVAILABLE,
                         "the daemon at %s has died %d times at epoch %" PRIu64 ", position %" PRIu64
                         "\n  its log may say why; for your own daemon that is the socket's path with .log added",
                         supply->path, MAX_DEATHS, supply->expected.epoch, supply->expected.position);
    }
    supply->trouble = *error;
    retry_later(supply);
    return TFRD_OK;
}

static int try_to_connect(struct supply *supply, tfrd_error *error)
{
    int number = link_connect(&supply->link, supply->path);
    bool is_absent = number == ENOENT || number == ECONNREFUSED;
    if (is_absent && supply->route == ROUTE_OWN &&
        (!supply->launched_us || clock_us() - supply->launched_us > LAUNCH_AGAIN_US)) {
        if (address_of_own_daemon(supply->path, error) || launch_daemon(supply->path, error))
            return error->code;
        supply->launched_us = clock_us();
        number = link_connect(&supply->link, supply->path);
    }
    if (!number) {
        supply->launched_us = 0;
        send_open(supply);
        return TFRD_OK;
    }
    int code = error_system(error, number, "cannot reach a daemon at %s", supply->path);
    error->code = code == TFRD_ERROR_NOT_FOUND ? TFRD_ERROR_UNAVAILABLE : code;
    return recover(supply, error);
}

static bool is_satisfied(const struct supply *supply)
{
    return supply->is_running ? supply->first || supply->has_failure : supply->catalog != NULL;
}

/* Sends what is owed and takes what has come, without waiting. */
static int exchange(struct supply *supply, tfrd_error *error)
{
    for (;;) {
        collect_released(supply);
        if (supply->is_open && supply->is_running && !supply->is_started)
            send_start(supply);
        if (supply->freed_count && !is_satisfied(supply))
            send_release(supply);
        enum link_result sending = link_flush(&supply->link);

        /* A daemon that has hung up may first have said why. */
        struct message message;
        enum link_result result = link_receive(&supply->link, &message, !is_satisfied(supply));
        if (result == LINK_WAIT && sending != LINK_LOST)
            return TFRD_OK;
        if (result == LINK_DONE) {
            int code = supply_handle(supply, &message, error);
            message_deinit(&message);
            if (!(supply->is_refused = code))
                continue;
        } else {
            supply->is_refused = result == LINK_MALFORMED;
            error_write(error, TFRD_ERROR_UNAVAILABLE,
                        result == LINK_MALFORMED ? "what listens at %s does not speak tfrd's protocol"
                                                 : "the daemon at %s has gone",
                        supply->path);
        }
        return recover(supply, error);
    }
}

static int give_up(struct supply *supply, tfrd_error *error)
{
    if (supply->trouble.code)
        *error = supply->trouble;
    else
        error_write(error, TFRD_ERROR_UNAVAILABLE, "the daemon at %s is silent: it is stopped, or stuck on a disk",
                    supply->path);
    error_append(error, "\n  gave up after %g seconds; see that the daemon runs, or raise timeout",
                 (double)supply->options.timeout_ms / 1000);
    disconnect(supply);
    return TFRD_ERROR_UNAVAILABLE;
}

uint64_t supply_due_us(const struct supply *supply)
{
    if (!supply->is_waiting)
        return 0;
    uint64_t deadline = supply->life_us + 1000 * supply->options.timeout_ms;
    return supply->link.fd < 0 ? MIN(deadline, supply->retry_us) : deadline;
}

static int work(struct supply *supply, int timeout_ms, tfrd_error *error)
{
    uint64_t now = clock_us(), end = timeout_ms < 0 ? UINT64_MAX : now + 1000 * (uint64_t)timeout_ms;
    if (!supply->is_waiting)
        supply->life_us = supply->waiting_since_us = now;
    supply->is_waiting = true;
    for (;; now = clock_us()) {
        int code = supply->link.fd < 0 && now >= supply->retry_us ? try_to_connect(supply, error) : TFRD_OK;
        if (code || (supply->link.fd >= 0 && (code = exchange(supply, error))) || is_satisfied(supply))
            return code;
        if (now > supply->life_us + 1000 * supply->options.timeout_ms)
            return give_up(supply, error);
        if (now >= end)
            return TFRD_AGAIN;
        uint64_t until = MIN(supply_due_us(supply), end);
        if (!link_wait(&supply->link, (int)MIN((until - MIN(until, now) + 999) / 1000, INT_MAX)) && timeout_ms >= 0)
            return TFRD_AGAIN;
    }
}

int supply_wait(struct supply *supply, int timeout_ms, tfrd_error *error)
{
    int code = is_satisfied(supply) ? TFRD_OK : work(supply, timeout_ms, error);
    if (code == TFRD_AGAIN)
        return code;
    if (supply->is_waiting && supply->is_running)
        supply->waited_us += clock_us() - supply->waiting_since_us;
    supply->is_waiting = false;
    if (code && supply->first) { /* the batches that came before it are good */
        supply->failure = *error;
        supply->has_failure = true;
    }
    if (supply->first || (!code && !supply->has_failure))
        return TFRD_OK;
    if (!code)
        code = (*error = supply->failure).code;
    supply_stop(supply);
    return code;
}

void supply_stop(struct supply *supply)
{
    for (tfrd_batch *batch; (batch = supply->first); tfrd_batch_release(batch))
        supply->first = batch->next;
    supply->is_running = supply->is_started = supply->has_failure = supply->is_waiting = false;
}

void supply_seek(struct supply *supply, struct cursor cursor)
{
    const tfrd_batch *first = supply->first;
    struct cursor next =
        first ? (struct cursor){first->info.epoch, first->info.position, first->lanes} : supply->expected;
    if (supply->is_running && next.epoch == cursor.epoch && next.position == cursor.position &&
        (!cursor.position || next.lanes == cursor.lanes))
        return;
    supply_stop(supply);
    supply->expected = supply->reported = cursor;
    supply->handed_in_run = 0;
    supply->is_running = true;
}

tfrd_batch *supply_take(struct supply *supply)
{
    tfrd_batch *batch = supply->first, *handed = batch;
    struct slots *slots = batch->slots;
    collect_released(supply);
    assert(slots); /* only a copy has none, and copies are never queued */
    if (slots == supply->slots && slots->lent >= MAX(slots->count / 2, 2) && !(handed = batch_copy(batch)))
        return NULL;
    supply->first = batch->next;
    supply->reported = supply_after(supply, (struct cursor){batch->info.epoch, batch->info.position}, batch->lanes);
    supply->handed_records += batch->info.rows;
    handed->info.has_warning = supply->warning_count > 0;
    if (handed == batch)
        slots->lent += batch->is_lent = true;
    else
        tfrd_batch_release(batch);

    uint64_t now = clock_us();
    bool is_due = now - supply->reported_us > REPORT_US || supply->handed_in_run++ < EAGER_BATCHES;
    if (supply->slots && !link_is_sending(&supply->link) &&
        (is_due || supply->freed_count > supply->slots->count / 4)) {
        collect_released(supply);
        send_release(supply);
        link_flush(&supply->link);
        supply->reported_us = now;
    }
    return handed;
}
