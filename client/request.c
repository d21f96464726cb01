#include "client/request.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/address.h"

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

int tfrd_options_set(tfrd_options *options, const char *name, const char *value, tfrd_error *error)
{
    if (!options || !name || !value)
        return error_set(error, TFRD_ERROR_USAGE, "tfrd_options_set takes no NULL");
    if (strcmp(name, "source") == 0)
        return strings_add(&options->sources, value, error);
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

abilities request_needs(const tfrd_options *options)
{
    return options_needs(&options->values);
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

int request_write(const tfrd_options *options, const char *address, struct writer *writer, tfrd_error *error)
{
    char folder[PATH_MAX];
    writer_put_text(writer, "folder", getcwd(folder, sizeof folder) && folder[0] == '/' ? folder : "/");
    writer_key(writer, "source");
    msgpack_pack_array(&writer->packer, options->sources.count);
    for (size_t i = 0; i < options->sources.count; i++)
        writer_text(writer, options->sources.items[i]);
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
