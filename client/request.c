#include "client/request.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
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
    if (options)
        options_init(&options->values);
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
    free(options->split);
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

static int set_split(tfrd_options *options, const char *text, tfrd_error *error)
{
    char *copy = strdup(text);
    if (!copy)
        return error_memory(error);
    free(options->split);
    options->split = copy;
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

int tfrd_options_set(tfrd_options *options, const char *name, const char *value, tfrd_error *error)
{
    if (!options || !name || !value)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_set takes no NULL");
    if (strcmp(name, "source") == 0)
        return strings_add(&options->sources, value, error);
    if (strcmp(name, "split") == 0)
        return set_split(options, value, error);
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
    if (!code && (code = strings_add(&options->expressions, expression, error)))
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
    return options_needs(&options->values) | (uses_urls(options) ? ABILITY_BIT(ABILITY_URLS) : 0) |
           (has_choice ? ABILITY_BIT(ABILITY_CHOICE) : 0);
}

/* The client reads the key, so that it is the user's own right to read the file that counts. */
static int write_remote(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error)
{
    const char *path = options->values.key_file[0] ? options->values.key_file : secure_getenv("TFRD_KEY_FILE");
    if (!path || !*path)
        return error_set(error, TFRD_ERROR_USAGE, "%s needs a key\n  give key_file, or set TFRD_KEY_FILE", address);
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

int request_write(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error)
{
    char folder[PATH_MAX];
    writer_put_text(writer, "folder", getcwd(folder, sizeof folder) && folder[0] == '/' ? folder : "/");
    write_strings(writer, "source", &options->sources);
    if (options->values.index[0])
        writer_put_text(writer, "index", options->values.index);
    write_choice(options, writer);
    writer_key(writer, "features");
    msgpack_pack_map(&writer->packer, options->names.count);
    for (size_t i = 0; i < options->names.count; i++) {
        writer_text(writer, options->names.items[i]);
        writer_text(writer, options->expressions.items[i]);
    }
    int code = strncmp(address, ADDRESS_TLS, strlen(ADDRESS_TLS)) == 0 ? write_remote(options, address, writer, error)
                                                                       : TFRD_OK;
    return !code && writer->failed ? error_memory(error) : code;
}
