#include <stdio.h>

#include "base/macro.h"
#include "cli/ask.h"
#include "cli/command.h"
#include "proto/quantity.h"

static const struct metric {
    const char *name, *group, *field, *help;
} metrics[] = {
    {"uptime_seconds", NULL, "uptime_seconds", "Time since the daemon started."},
    {"threads", NULL, "threads", "Workers that fill batches."},
    {"memory_limit_bytes", "memory", "limit", "The memory budget."},
    {"memory_used_bytes", "memory", "used", "Memory charged to the budget."},
    {"memory_slots_bytes", "memory", "slots", "Memory in trainers' slots."},
    {"memory_images_bytes", "memory", "images", "Memory in the image cache."},
    {"memory_working_bytes", "memory", "working", "Memory in trainers' working space."},
    {"spilled_bytes", "memory", "spilled", "Blocks in the spill file."},
    {"image_cache_hits_total", "image_cache", "hits", "Images taken from the cache."},
    {"image_decodes_total", "image_cache", "decodes", "Images decoded."},
    {"cpu_seconds_total", "work", "cpu_seconds", "CPU time of the daemon."},
    {"requests_total", "work", "requests", "Requests to object stores and web servers."},
    {"retries_total", "work", "retries", "Those that failed and were tried again."},
    {"fetched_bytes_total", "work", "fetched_bytes", "Bytes of objects that they brought."},
    {"disk_cache_read_bytes_total", "work", "disk_cache_bytes", "Bytes of objects taken from the disk cache instead."},
    {"shards_scanned_total", "work", "shards_scanned", "Shards that had no index."},
    {"blocks_loaded_total", "work", "blocks_loaded", "Blocks brought into the shuffle buffer."},
    {"blocks_inflated_total", "work", "blocks_inflated", "Blocks inflated."},
    {"loaded_bytes_total", "work", "bytes_loaded", "Bytes brought into the shuffle buffer."},
    {"served_records_total", "work", "records_served", "Records put into batches."},
    {"dataset_records", "datasets", "records", "Records in a dataset."},
    {"dataset_bytes", "datasets", "bytes", "Size of a dataset, inflated."},
    {"dataset_trainers", "datasets", "trainers", "Trainers on a dataset."},
    {"trainer_epoch", "trainers", "epoch", "The epoch that a trainer is in."},
    {"trainer_position", "trainers", "position", "Its position in that epoch."},
    {"trainer_records_total", "trainers", "records", "Records handed to a trainer."},
    {"trainer_records_per_second", "trainers", "records_per_second", "Its rate over the last few seconds."},
    {"trainer_waiting_ratio", "trainers", "waiting_share", "The share of those seconds that it waited for batches."},
};

static const char *text_of(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

/* Sources are other users' text, which must not break the format or drive a terminal. */
static void print_text(const json_t *object, const char *name, bool is_label)
{
    for (const char *at = text_of(object, name); *at; at++)
        printf(is_label && strchr("\"\\", *at) ? "\\%c" : "%c", (unsigned char)*at < ' ' ? '?' : *at);
}

static void print_prometheus(const json_t *status)
{
    for (const struct metric *metric = metrics; metric < metrics + ARRAY_SIZE(metrics); metric++) {
        const json_t *items = metric->group ? json_object_get(status, metric->group) : NULL;
        printf("# HELP tfrd_%s %s\n# TYPE tfrd_%s %s\n", metric->name, metric->help, metric->name,
               strstr(metric->name, "_total") ? "counter" : "gauge");
        if (!json_is_array(items))
            printf("tfrd_%s %.15g\n", metric->name, status_number(status, metric->group, metric->field));
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *item = json_array_get(items, i);
            printf("tfrd_%s{id=\"%.0f\",source=\"", metric->name,
                   json_object_get(item, "id") ? status_number(item, NULL, "id") : (double)i);
            print_text(item, "source", true);
            printf("\"} %.15g\n", status_number(item, NULL, metric->field));
        }
    }
}

static struct size_text size_of(const json_t *status, const char *group, const char *name)
{
    return quantity_size((uint64_t)status_number(status, group, name));
}

static void print_trainer(const json_t *trainer)
{
    char rank[32], who[32];
    snprintf(rank, sizeof rank, "%.0f/%.0f", status_number(trainer, NULL, "rank"),
             status_number(trainer, NULL, "world_size"));
    snprintf(who, sizeof who, "%.0f", status_number(trainer, NULL, "pid"));
    printf("%-15s %-8s %7s %6.0f %12.0f %11.0f %7.0f%%  ",
           *text_of(trainer, "address") ? text_of(trainer, "address") : who, text_of(trainer, "state"), rank,
           status_number(trainer, NULL, "epoch"), status_number(trainer, NULL, "position"),
           status_number(trainer, NULL, "records_per_second"), 100 * status_number(trainer, NULL, "waiting_share"));
    print_text(trainer, "source", false);
    if (*text_of(trainer, "waits_for"))
        printf("\n  waits for ");
    print_text(trainer, "waits_for", false);
    putchar('\n');
}

static void print_table(const json_t *status, const char *path)
{
    printf("tfrd %s at %s: pid %.0f, %.0f threads, up %.0f s\n", text_of(status, "version"), path,
           status_number(status, NULL, "pid"), status_number(status, NULL, "threads"),
           status_number(status, NULL, "uptime_seconds"));
    printf("memory: %s of %s, with %s of slots and %s of images\n", size_of(status, "memory", "used").text,
           size_of(status, "memory", "limit").text, size_of(status, "memory", "slots").text,
           size_of(status, "memory", "images").text);
    if (status_number(status, "memory", "spilled") > 0)
        printf("spill file: %s of %s\n", size_of(status, "memory", "spilled").text,
               size_of(status, "memory", "spill_limit").text);
    printf("image cache: %.0f hits, %.0f decodes, hit rate %.0f%%\n", status_number(status, "image_cache", "hits"),
           status_number(status, "image_cache", "decodes"), 100 * status_number(status, "image_cache", "hit_rate"));
    const json_t *datasets = json_object_get(status, "datasets"), *trainers = json_object_get(status, "trainers");
    if (json_array_size(datasets))
        printf("\n%7s %12s %10s %8s  %s\n", "shards", "records", "size", "trainers", "dataset");
    for (size_t i = 0; i < json_array_size(datasets); i++) {
        const json_t *dataset = json_array_get(datasets, i);
        printf("%7.0f %12.0f %10s %8.0f  ", status_number(dataset, NULL, "shards"),
               status_number(dataset, NULL, "records"), size_of(dataset, NULL, "bytes").text,
               status_number(dataset, NULL, "trainers"));
        print_text(dataset, "source", false);
        putchar('\n');
    }
    if (json_array_size(trainers))
        printf("\n%-15s %-8s %7s %6s %12s %11s %8s  %s\n", "trainer", "state", "rank", "epoch", "position", "records/s",
               "waiting", "dataset");
    for (size_t i = 0; i < json_array_size(trainers); i++)
        print_trainer(json_array_get(trainers, i));
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"socket", required_argument, NULL, 's'},
                                            {"address", required_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"prometheus", no_argument, NULL, 'p'},
                                            {0}};
    const char *socket = NULL;
    int format = 0;
    for (int option; (option = command_option(&command_status, argc, argv, "", options)) != OPTION_END;) {
        if (option != 's' && format && format != option)
            return command_misuse(&command_status, "choose --json or --prometheus");
        socket = option == 's' ? optarg : socket;
        format = option == 's' ? format : option;
    }
    if (optind < argc)
        return command_misuse(&command_status, "unexpected argument \"%s\"", argv[optind]);
    char path[PATH_MAX];
    json_t *status = NULL;
    tfrd_error error;
    if (ask_find(socket, path, &error) || ask_status(path, &status, &error))
        return command_fail(&error);
    if (format == 'p')
        print_prometheus(status);
    else if (format != 'j')
        print_table(status, path);
    else if (json_dumpf(status, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) == 0)
        putchar('\n');
    json_decref(status);
    return EXIT_SUCCESS;
}

const struct command command_status = {
    "status",
    "show a daemon's datasets, memory and trainers",
    "usage: tfrd status [--json | --prometheus] [--socket PATH | --address PATH]\n\n"
    "Asks the daemon at PATH, else at $TFRD_ADDRESS, else your own, else the system's. For each of your trainers it\n"
    "shows the position, and over the last few seconds the records/s and the share of time spent waiting for "
    "batches.\n",
    run,
};
