#include "client/request.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"
#include "proto/indices.h"

const char *tfrd_version(void)
{
    return TFRD_BUILD_VERSION;
}

tfrd_options *tfrd_options_new(void)
{
    tfrd_options *options = calloc(1, sizeof *options);
    if (!options)
        return NULL;
    options_init(&options->values);
    writer_init(&options->parts);
    return options;
}

static void strings_deinit(struct strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
}

void tfrd_options_free(tfrd_options *options)
{
    if (!options)
        return;
    strings_deinit(&options->sources);
    strings_deinit(&options->names);
    strings_deinit(&options->expressions);
    strings_deinit(&options->conditions);
    free(options->folder);
    free(options->split);
    free(options->bucket_by);
    writer_deinit(&options->parts);
    free(options->indices);
    free(options);
}

static int strings_add(struct strings *strings, const char *text, tfrd_error *error)
{
    if ((strings->count & (strings->count - 1)) == 0) {
        char **items = realloc(strings->items, (2 * strings->count + 1) * sizeof *items);
        if (!items)
            return error_memory(error);
        strings->items = items;
    }
    if (!(strings->items[strings->count] = strdup(text)))
        return error_memory(error);
    strings->count++;
    return TFRD_OK;
}

static int set_text(char **field, const char *text, tfrd_error *error)
{
    char *copy = strdup(text);
    if (!copy)
        return error_memory(error);
    free(*field);
    *field = copy;
    return TFRD_OK;
}

int tfrd_options_set_indices(tfrd_options *options, const int64_t *indices, size_t count, tfrd_error *error)
{
    if (!options || (count && !indices))
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_set_indices takes no NULL");
    for (size_t i = 0; i < count; i++) {
        if (indices[i] < 0)
            return error_set(error, TFRD_ERROR_USAGE,
                             "indices: %" PRId64
                             " is negative, and so out of range\n  give @index values, which count from 0",
                             indices[i]);
    }
    size_t size;
    uint8_t *bytes = indices_encode(indices, count, &size);
    if (!bytes)
        return error_memory(error);
    if (size > MESSAGE_LIMIT) {
        free(bytes);
        return error_set(error, TFRD_ERROR_LIMIT,
                         "%zu indices do not fit one message\n  choose the records with split or where", count);
    }
    free(options->indices);
    options->indices = bytes;
    options->indices_size = size;
    return TFRD_OK;
}

static int set_features(tfrd_options *options, const char *value, tfrd_error *error)
{
    if (strcmp(value, "tfds") == 0)
        return tfrd_options_add_feature(options, "*", TFDS_EXPRESSION, error);
    return error_set(
        error, TFRD_ERROR_USAGE,
        "features can be set only to \"tfds\", not to \"%.100s\"\n  add others with tfrd_options_add_feature", value);
}

static int set_folder(tfrd_options *options, const char *value, tfrd_error *error)
{
    if (value[0] != '/' || strlen(value) >= PATH_MAX)
        return error_set(error, TFRD_ERROR_USAGE, "folder must be an absolute path, not \"%.100s\"", value);
    return set_text(&options->folder, value, error);
}

const char *request_folder(const tfrd_options *options, char room[PATH_MAX])
{
    if (options->folder)
        return options->folder;
    return getcwd(room, PATH_MAX) && room[0] == '/' ? room : "/";
}

int tfrd_options_set(tfrd_options *options, const char *name, const char *value, tfrd_error *error)
{
    if (!options || !name || !value)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_set takes no NULL");
    if (strcmp(name, "source") == 0)
        return strings_add(&options->sources, value, error);
    if (strcmp(name, "features") == 0)
        return set_features(options, value, error);
    if (strcmp(name, "folder") == 0)
        return set_folder(options, value, error);
    if (strcmp(name, "split") == 0)
        return set_text(&options->split, value, error);
    if (strcmp(name, "bucket_by") == 0)
        return set_text(&options->bucket_by, value, error);
    if (strcmp(name, "where") == 0)
        return strings_add(&options->conditions, value, error);
    int code = options_set(&options->values, name, value, error);
    options->has_world_size |= !code && strcmp(name, "world_size") == 0;
    options->has_nodes |= !code && strcmp(name, "nodes") == 0;
    return code;
}

int tfrd_options_add_feature(tfrd_options *options, const char *name, const char *expression, tfrd_error *error)
{
    if (!options || !name || !expression)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_add_feature takes no NULL");
    int code = strings_add(&options->names, name, error);
    if (code)
        return code;
    code = strings_add(&options->expressions, expression, error);
    if (code)
        free(options->names.items[--options->names.count]);
    return code;
}

static bool uses_urls(const tfrd_options *options)
{
    for (size_t i = 0; i < options->sources.count; i++) {
        if (strstr(options->sources.items[i], "://"))
            return true;
    }
    return options->values.index[0] != '\0';
}

abilities request_needs(const tfrd_options *options)
{
    bool has_choice = options->split || options->conditions.count || options->indices;
    abilities needs = options_needs(&options->values) | options->parts_need;
    if (uses_urls(options))
        needs |= ABILITY_BIT(ABILITY_URLS);
    if (has_choice)
        needs |= ABILITY_BIT(ABILITY_CHOICE);
    for (size_t i = 0; i < options->expressions.count; i++) {
        if (strcmp(options->expressions.items[i], TFDS_EXPRESSION) == 0)
            needs |= ABILITY_BIT(ABILITY_TFDS);
    }
    if (options->bucket_by)
        needs |= ABILITY_BIT(ABILITY_BUCKETS);
    return needs;
}

/* The client reads the key, so that it is the user's own right to read the file that counts. */
static int write_remote(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error)
{
    const char *path = options->values.key_file[0] ? options->values.key_file : secure_getenv("TFRD_KEY_FILE");
    if (!path || !*path)
        return error_set(error, TFRD_ERROR_USAGE, "%s needs a key\n  give key_file, or set TFRD_KEY_FILE", address);
    char joined[2 * PATH_MAX];
    if (path[0] != '/' && options->folder) {
        snprintf(joined, sizeof joined, "%s/%s", options->folder, path);
        path = joined;
    }
    char key[256];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, key, sizeof key);
    int code = size < 0 ? error_system(error, errno, "cannot read key_file %s", path) : TFRD_OK;
    if (fd >= 0)
        close(fd);
    writer_put_text(writer, "remote", address + strlen(ADDRESS_TLS));
    writer_put_bytes(writer, "key", key, code ? 0 : (size_t)size);
    explicit_bzero(key, sizeof key);
    return code;
}

static void write_strings(struct writer *writer, const char *key, const struct strings *strings)
{
    writer_key(writer, key);
    msgpack_pack_array(&writer->packer, strings->count);
    for (size_t i = 0; i < strings->count; i++)
        writer_text(writer, strings->items[i]);
}

static void write_choice(const tfrd_options *options, struct writer *writer)
{
    if (options->split)
        writer_put_text(writer, "split", options->split);
    if (options->conditions.count)
        write_strings(writer, "where", &options->conditions);
    if (options->indices)
        writer_put_bytes(writer, "indices", options->indices, options->indices_size);
}

static void write_features(const tfrd_options *options, struct writer *writer)
{
    writer_key(writer, "features");
    msgpack_pack_map(&writer->packer, options->names.count);
    for (size_t i = 0; i < options->names.count; i++) {
        writer_text(writer, options->names.items[i]);
        writer_text(writer, options->expressions.items[i]);
    }
}

int tfrd_options_add_part(tfrd_options *options, const tfrd_options *part, const char *name, double weight,
                          tfrd_error *error)
{
    if (!options || !part)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_add_part takes NULL only for the name");
    if (part->part_count)
        return error_set(error, TFRD_ERROR_USAGE,
                         "a part cannot be a mix\n  list its parts, with their weights scaled");
    struct writer fields;
    writer_init(&fields);
    write_strings(&fields, "source", &part->sources);
    write_choice(part, &fields);
    if (part->names.count)
        write_features(part, &fields);
    if (name)
        writer_put_text(&fields, "name", name);
    writer_key(&fields, "weight");
    msgpack_pack_double(&fields.packer, weight);

    msgpack_pack_map(&options->parts.packer, fields.fields);
    writer_raw(&options->parts, fields.bytes.data, fields.bytes.size);
    options->parts.failed |= fields.failed;
    writer_deinit(&fields);
    options->part_count++;
    options->parts_need |= request_needs(part) | ABILITY_BIT(ABILITY_MIX);
    return options->parts.failed ? error_memory(error) : TFRD_OK;
}

static void write_parts(const tfrd_options *options, struct writer *writer)
{
    writer_key(writer, "parts");
    msgpack_pack_array(&writer->packer, options->part_count);
    writer_raw(writer, options->parts.bytes.data, options->parts.bytes.size);
    writer->failed |= options->parts.failed;
    writer_put_number(writer, "endless", options->values.epochs == 0);
}

int request_write(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error)
{
    char folder[PATH_MAX];
    writer_put_text(writer, "folder", request_folder(options, folder));
    write_strings(writer, "source", &options->sources);
    if (options->values.index[0])
        writer_put_text(writer, "index", options->values.index);
    write_choice(options, writer);
    write_features(options, writer);
    if (options->bucket_by)
        writer_put_text(writer, "bucket_by", options->bucket_by);
    if (options->part_count)
        write_parts(options, writer);
    int code = strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) == 0 ? write_remote(options, address, writer, error)
                                                                       : TFRD_OK;
    return !code && writer->failed ? error_memory(error) : code;
}
