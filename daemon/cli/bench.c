#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/macro.h"
#include "cli/ask.h"
#include "cli/loader_flags.h"
#include "client/request.h"
#include "proto/address.h"
#include "proto/clock.h"
#include "proto/quantity.h"

#define PAGE 4096

struct run {
    double seconds;
    uint64_t records, bytes;
    json_t *before, *after; /* the daemon's status, or NULL */
};

static int take_for(tfrd_loader *loader, double seconds, struct run *run, tfrd_error *error)
{
    uint64_t start = clock_us();
    run->records = run->bytes = 0;
    do {
        tfrd_batch *batch;
        tfrd_batch_info info;
        int code = tfrd_next_with_info(loader, &batch, &info, -1, error);
        if (code)
            return code;
        for (size_t at = 0; at < info.size; at += PAGE)
            (void)((volatile const uint8_t *)info.data)[at];
        tfrd_batch_release(batch);
        run->records += info.rows;
        run->bytes += info.size;
        run->seconds = (double)(clock_us() - start) / 1e6;
    } while (run->seconds < seconds);
    return TFRD_OK;
}

/* Of the daemon that has this process as a trainer and fills its batches itself; or NULL. */
static json_t *find_status(const char *address)
{
    char paths[2][PATH_MAX] = {"", ADDRESS_SYSTEM};
    tfrd_error error;
    ask_find(address, paths[0], &error);
    for (size_t p = 0; p < ARRAY_SIZE(paths); p++) {
        json_t *status = NULL;
        const json_t *trainers = ask_status(paths[p], &status, &error) ? NULL : json_object_get(status, "trainers");
        for (size_t i = 0; i < json_array_size(trainers); i++) {
            const json_t *trainer = json_array_get(trainers, i);
            const char *state = json_string_value(json_object_get(trainer, "state"));
            if (status_number(trainer, NULL, "pid") == getpid() && state && strcmp(state, "open") == 0)
                return status;
        }
        json_decref(status);
    }
    return NULL;
}

static double change(const struct run *run, const char *group, const char *name)
{
    return status_number(run->after, group, name) - status_number(run->before, group, name);
}

static const char *find_limit(const struct run *run)
{
    double capacity = status_number(run->after, NULL, "threads") * run->seconds;
    double filling = change(run, "work", "fill_seconds"), loading = change(run, "work", "load_seconds");
    bool is_cpu_spare = change(run, "work", "cpu_seconds") < 0.6 * capacity;
    if (is_cpu_spare && loading > 0.5 * run->seconds)
        return "reading the shards: the disk or the network file system. More memory for the page cache, or a faster "
               "disk, would help";
    if (change(run, "work", "blocks_inflated") > 0 && loading > filling)
        return "inflating. Give the daemon memory to keep the blocks, or store the shards plain with `tfrd pack`";
    if (change(run, "image_cache", "decodes") > change(run, "image_cache", "hits") / 10)
        return "decoding images. Later epochs come from the cache if it has room; a resize before any random step "
               "makes entries smaller";
    if (filling > 0.6 * capacity)
        return "the workers that fill batches. More cores, or fewer bytes a record (uint8 in place of float32), would "
               "help";
    return "the trainer's side: handing over one batch at a time. A larger batch_size would help";
}

static void report(const struct run *run, const tfrd_loader_info *info, double open_seconds, double first)
{
    double rate = (double)run->records / run->seconds;
    printf("%.0f records/s (%s/s of batches), so an epoch of %" PRIu64 " records takes %.3g s\n", rate,
           quantity_size((uint64_t)((double)run->bytes / run->seconds)).text, info->records,
           (double)info->records / rate);
    printf("opening took %.3f s, and the first batch %.3f s more\n", open_seconds, first);
    if (!run->before || !run->after) {
        puts("limited by: the link or the remote daemon; `tfrd status` there shows how busy it is");
        return;
    }
    double cpu = change(run, "work", "cpu_seconds");
    printf("the daemon used %.1f cores with %.0f threads, %.3g CPU seconds for a million records, %s of memory and "
           "%s/s from disk\n",
           cpu / run->seconds, status_number(run->after, NULL, "threads"), cpu * 1e6 / (double)run->records,
           quantity_size((uint64_t)status_number(run->after, "memory", "used")).text,
           quantity_size((uint64_t)(change(run, "work", "disk_bytes") / run->seconds)).text);
    printf("limited by: %s\n", find_limit(run));
}

static int measure(tfrd_loader *loader, double seconds, const char *address, double open_seconds, tfrd_error *error)
{
    struct run run = {0};
    int code = take_for(loader, 0, &run, error);
    double first = run.seconds;
    if (!code)
        code = take_for(loader, seconds / 4, &run, error);
    if (code)
        return code;
    run.before = find_status(address);
    code = take_for(loader, seconds, &run, error);
    run.after = find_status(address);
    tfrd_loader_info info;
    tfrd_get_info(loader, &info);
    if (!code)
        report(&run, &info, open_seconds, first);
    json_decref(run.before);
    json_decref(run.after);
    return code;
}

static int open_and_measure(tfrd_loader **loader, tfrd_options *options, int argc, char **argv, tfrd_error *error)
{
    struct own_flag duration = {.name = "seconds", .value = "3"};
    if (tfrd_options_set(options, "epochs", "none", error) || tfrd_options_set(options, "batch_size", "256", error) ||
        loader_flags_read(options, &command_bench, argc, argv, &duration, error))
        return error->code;
    char *end;
    double seconds = strtod(duration.value, &end);
    if (*end || !(seconds > 0))
        return error_set(error, TFRD_ERROR_USAGE, "--seconds takes a number above 0, not \"%s\"", duration.value);

    uint64_t start = clock_us();
    if (loader_open_with_progress(loader, options, error))
        return error->code;
    const char *address = options->values.address[0] ? options->values.address : NULL;
    return measure(*loader, seconds, address, (double)(clock_us() - start) / 1e6, error);
}

static int run(int argc, char **argv)
{
    tfrd_error error;
    tfrd_options *options = tfrd_options_new();
    tfrd_loader *loader = NULL;
    int code = open_and_measure(&loader, options, argc, argv, &error);
    tfrd_close(loader);
    tfrd_options_free(options);
    return code ? command_fail(&error) : EXIT_SUCCESS;
}

const struct command command_bench = {
    "bench",
    "measure records/s on your own data, and say what limits it",
    "usage: tfrd bench SOURCE... [-f NAME=EXPR]... [-b N] [--seconds S]\n\n"
    "Takes batches as fast as they come, through the daemon that a loader would use.\n\n"
    "  -f NAME=EXPR   an output, as in -f 'x=image | image | resize(224, 224)' (default: every key as stored)\n"
    "  -b N           the batch size (default: 256)\n"
    "  --seconds S    how long to measure, after a warm-up of a quarter of that (default: 3)\n" LOADER_FLAGS_HELP,
    run,
};
