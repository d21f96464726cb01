#include "dataset/tfds_info.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataset/tfds_json.h"

#define DEFAULT_TEMPLATE "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
#define LEAST_DIGITS 5
#define MAX_COUNT (INT64_C(1) << 40) /* of shards, and of the records in one; so no sum overflows */
#define MAX_SPLITS 4096
#define MAX_NAME 1024 /* of the dataset, a split, the format and a template */

static int refuse(const char *path, const char *reason, tfrd_error *error)
{
    return error_data(error, path, -1, -1, "%s, so this is not a file that TFDS wrote", reason);
}

static bool read_count(const json_t *value, uint64_t *count)
{
    int64_t integer;
    if (!tfds_json_integer(value, &integer) || integer < 0 || integer > MAX_COUNT)
        return false;
    *count = (uint64_t)integer;
    return true;
}

static int read_shard_records(struct tfds_split *split, const json_t *lengths, const char *path, tfrd_error *error)
{
    split->shard_count = json_array_size(lengths);
    split->shard_records = calloc(split->shard_count, sizeof *split->shard_records);
    if (!split->shard_records)
        return error_memory(error);
    for (size_t i = 0; i < split->shard_count; i++) {
        if (!read_count(json_array_get(lengths, i), &split->shard_records[i]))
            return refuse(path, "a length in shardLengths is not a count", error);
        split->records += split->shard_records[i];
    }
    return TFRD_OK;
}

static int read_split(struct tfds_split *split, const json_t *object, const char *path, tfrd_error *error)
{
    const char *name = tfds_json_string(object, "name", NULL);
    if (!name)
        return refuse(path, "a split has no name", error);
    split->name = strndup(name, MAX_NAME);
    split->template = strndup(tfds_json_string(object, "filepath_template", DEFAULT_TEMPLATE), MAX_NAME);
    if (!split->name || !split->template)
        return error_memory(error);

    const json_t *lengths = tfds_json_field(object, "shard_lengths");
    if (json_array_size(lengths) > 0)
        return read_shard_records(split, lengths, path, error);
    uint64_t shard_count = 0;
    read_count(tfds_json_field(object, "num_shards"), &shard_count);
    read_count(tfds_json_field(tfds_json_field(object, "statistics"), "num_examples"), &split->records);
    split->shard_count = (size_t)shard_count;
    return TFRD_OK;
}

static int read_info(struct tfds_info *info, const json_t *root, const char *path, tfrd_error *error)
{
    const char *name = tfds_json_string(root, "name", NULL);
    const json_t *splits = tfds_json_field(root, "splits");
    if (!name)
        return refuse(path, "the dataset has no name", error);
    if (!json_is_array(splits) || json_array_size(splits) > MAX_SPLITS)
        return refuse(path, "there is no list of at most 4,096 splits", error);
    info->name = strndup(name, MAX_NAME);
    info->file_format = strndup(tfds_json_string(root, "file_format", "tfrecord"), MAX_NAME);
    info->splits = calloc(json_array_size(splits) + 1, sizeof *info->splits);
    if (!info->name || !info->file_format || !info->splits)
        return error_memory(error);
    for (size_t i = 0; i < json_array_size(splits); i++) {
        int code = read_split(&info->splits[info->split_count++], json_array_get(splits, i), path, error);
        if (code)
            return code;
    }
    return TFRD_OK;
}

int tfds_info_init(struct tfds_info *info, struct bytes json, const char *path, tfrd_error *error)
{
    *info = (struct tfds_info){0};
    json_t *root;
    int code = tfds_json_parse(&root, json, path, error);
    if (code)
        return code;
    code = read_info(info, root, path, error);
    json_decref(root);
    if (code)
        tfds_info_deinit(info);
    return code;
}

void tfds_info_deinit(struct tfds_info *info)
{
    for (size_t i = 0; i < info->split_count; i++) {
        free(info->splits[i].name);
        free(info->splits[i].template);
        free(info->splits[i].shard_records);
    }
    free(info->splits);
    free(info->name);
    free(info->file_format);
    *info = (struct tfds_info){0};
}

const struct tfds_split *tfds_info_find(const struct tfds_info *info, const char *name)
{
    for (size_t i = 0; i < info->split_count; i++) {
        if (strcmp(info->splits[i].name, name) == 0)
            return &info->splits[i];
    }
    return NULL;
}

/* Moves past `prefix` if the text starts with it. */
static bool skip(const char **text, const char *prefix)
{
    if (strncmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    *text += strlen(prefix);
    return true;
}

char *tfds_shard_name(const struct tfds_info *info, const struct tfds_split *split, size_t shard)
{
    int digits = MAX(snprintf(NULL, 0, "%zu", split->shard_count), LEAST_DIGITS);
    struct buffer name = {0};
    bool ok = true;
    for (const char *rest = split->template; ok && *rest;) {
        if (skip(&rest, "{DATASET}"))
            ok = buffer_printf(&name, "%s", info->name);
        else if (skip(&rest, "{SPLIT}"))
            ok = buffer_printf(&name, "%s", split->name);
        else if (skip(&rest, "{FILEFORMAT}"))
            ok = buffer_printf(&name, "%s", info->file_format);
        else if (skip(&rest, "{SHARD_INDEX}"))
            ok = buffer_printf(&name, "%0*zu", digits, shard);
        else if (skip(&rest, "{NUM_SHARDS}"))
            ok = buffer_printf(&name, "%0*zu", digits, split->shard_count);
        else if (skip(&rest, "{SHARD_X_OF_Y}"))
            ok = buffer_printf(&name, "%0*zu-of-%0*zu", digits, shard, digits, split->shard_count);
        else
            ok = buffer_printf(&name, "%c", *rest++);
    }
    if (!ok)
        buffer_deinit(&name);
    return (char *)name.data;
}

static bool is_shard(const struct tfds_info *info, const struct tfds_split *split, size_t shard, const char *path)
{
    char *name = shard < split->shard_count ? tfds_shard_name(info, split, shard) : NULL;
    if (!name)
        return false;
    bool matches = false;
    if (strlen(name) <= strlen(path)) {
        const char *end = path + strlen(path) - strlen(name);
        matches = strcmp(end, name) == 0 && (end == path || end[-1] == '/');
    }
    free(name);
    return matches;
}

/* The shard's number is one of the runs of digits in the file's name, or 0 if the template has none. */
static bool find_shard(const struct tfds_info *info, const struct tfds_split *split, const char *path, size_t *shard)
{
    const char *slash = strrchr(path, '/');
    for (const char *at = slash ? slash : path; *at;) {
        if (!isdigit((unsigned char)*at)) {
            at++;
            continue;
        }
        char *end;
        *shard = strtoull(at, &end, 10);
        if (is_shard(info, split, *shard, path))
            return true;
        at = end;
    }
    *shard = 0;
    return is_shard(info, split, 0, path);
}

bool tfds_info_locate(const struct tfds_info *info, const char *path, const struct tfds_split **split, size_t *shard)
{
    for (size_t i = 0; i < info->split_count; i++) {
        *split = &info->splits[i];
        if (find_shard(info, *split, path, shard))
            return true;
    }
    return false;
}

bool tfds_info_compare(const struct tfds_info *info, const char *path, uint64_t records, struct buffer *warnings)
{
    const struct tfds_split *split;
    size_t shard;
    if (!tfds_info_locate(info, path, &split, &shard) || !split->shard_records)
        return false;
    if (split->shard_records[shard] == records)
        return false;
    buffer_printf(warnings,
                  "%s holds %" PRIu64 " records, but " TFDS_INFO_FILE " says %" PRIu64
                  "; tfrd goes by the shard, so copy it afresh if it was cut short\n",
                  path, records, split->shard_records[shard]);
    return true;
}
