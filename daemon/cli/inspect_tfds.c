#include "cli/inspect_tfds.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/io.h"

#define MAX_WRONG_COUNTS 10

static void print_warnings(const struct buffer *warnings)
{
    for (size_t at = 0; at < warnings->size;) {
        const char *line = (const char *)warnings->data + at;
        size_t size = strcspn(line, "\n");
        fprintf(stderr, "tfrd: warning: %.*s\n", (int)size, line);
        at += size + 1;
    }
}

/* Other tools write a file of this name too, so one that cannot be read only means that TFDS did not write it. */
static void read_info(struct tfds_info *info, const struct source_request *request, const char *shard_path)
{
    char *path = io_format("%.*s" TFDS_INFO_FILE, (int)(io_base_name(shard_path) - shard_path), shard_path);
    struct buffer json = {0};
    tfrd_error ignored;
    if (path && source_read_file(request, path, TFDS_MAX_JSON_BYTES, &json, &ignored) == TFRD_OK)
        tfds_info_init(info, (struct bytes){json.data, json.size}, path, &ignored);
    buffer_deinit(&json);
    free(path);
}

/* Returns whether dataset_info.json names any of the shards. */
static bool compare_shards(struct tfds_report *report, const struct shards *shards)
{
    const struct tfds_split *chosen = NULL;
    bool has_several = false;
    struct buffer warnings = {0};
    for (size_t i = 0, wrong = 0; i < shards->source.count; i++) {
        const char *path = shards->source.files[i].path;
        const struct index_totals *totals = &shards->indexes[i]->totals;
        const struct tfds_split *split;
        size_t shard;
        if (!tfds_info_locate(&report->info, path, &split, &shard))
            continue;
        if (wrong < MAX_WRONG_COUNTS)
            wrong += tfds_info_compare(&report->info, path, totals->records + totals->skipped, &warnings);
        has_several |= chosen && split != chosen;
        if (!chosen || strcmp(split->name, "train") == 0)
            chosen = split;
    }
    report->split = has_several ? chosen->name : NULL;
    print_warnings(&warnings);
    buffer_deinit(&warnings);
    return chosen != NULL;
}

void tfds_report_init(struct tfds_report *report, const struct shards *shards, const struct schema *schema)
{
    *report = (struct tfds_report){0};
    const char *shard_path = shards->source.files[0].path;
    read_info(&report->info, &shards->request, shard_path);
    if (!compare_shards(report, shards)) {
        tfds_info_deinit(&report->info);
        return;
    }
    struct tfds_leaves leaves;
    struct plan_request settings = {.limits = shards->limits};
    tfrd_error error;
    int code = tfds_leaves_read(&leaves, &shards->request, shard_path, &error);
    if (!code)
        code = tfds_features_init(&report->features, &leaves, schema, &settings, &error);
    if (code && code != TFRD_ERROR_NOT_FOUND)
        fprintf(stderr, "tfrd: warning: %.*s\n", (int)strcspn(error.message, "\n"), error.message);
    report->has_features = code == TFRD_OK;
    print_warnings(&report->features.warnings);
    tfds_leaves_deinit(&leaves);
}

void tfds_report_deinit(struct tfds_report *report)
{
    tfds_features_deinit(&report->features);
    tfds_info_deinit(&report->info);
}

void tfds_report_print_splits(const struct tfds_report *report)
{
    for (size_t i = 0; i < report->info.split_count; i++) {
        const struct tfds_split *split = &report->info.splits[i];
        printf("%-8s %s: %" PRIu64 " records in %zu shard%s\n", i ? "" : "splits", split->name, split->records,
               split->shard_count, split->shard_count == 1 ? "" : "s");
    }
}

json_t *tfds_report_json_splits(const struct tfds_report *report)
{
    json_t *splits = report->info.split_count ? json_array() : NULL;
    for (size_t i = 0; i < report->info.split_count; i++) {
        const struct tfds_split *split = &report->info.splits[i];
        json_array_append_new(splits, json_pack("{ss sI sI}", "name", split->name, "records",
                                                (json_int_t)split->records, "shards", (json_int_t)split->shard_count));
    }
    return splits;
}
