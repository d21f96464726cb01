#include "dataset/pins.h"

#include <stdlib.h>

#include "record/wire.h"

#define REMEDY " after the loader opened\n  leave shards as they are while they are read, or open a new loader"

/* Each is followed by the path and its NUL. */
struct pin {
    uint64_t inode, born_ns, size, fingerprint, path_size;
};

bool pins_pack(const struct dataset *dataset, struct buffer *pins)
{
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct shard *shard = dataset->shards[i];
        const struct file_identity *identity = &shard->file.identity;
        struct pin pin = {identity->inode, (uint64_t)identity->born_ns, identity->size, shard->index->fingerprint,
                          strlen(shard->file.path) + 1};
        if (!buffer_append(pins, &pin, sizeof pin) || !buffer_append(pins, shard->file.path, pin.path_size))
            return false;
    }
    return true;
}

static const char *next_pin(struct wire *wire, struct pin *pin)
{
    struct bytes fixed, path;
    if (!wire_take(wire, sizeof *pin, &fixed))
        return NULL;
    memcpy(pin, fixed.data, sizeof *pin);
    return wire_take(wire, pin->path_size, &path) && path.size && !path.data[path.size - 1] ? (const char *)path.data
                                                                                            : NULL;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct shard_file *)left)->path, ((const struct shard_file *)right)->path);
}

static int add_pinned(struct buffer *kept, const struct source *source, struct wire *wire, tfrd_error *error)
{
    struct pin pin;
    struct shard_file file = {(char *)next_pin(wire, &pin)};
    if (!file.path || kept->size / sizeof file > 4 * source->count + 4096)
        return error_set(error, TFRD_ERROR_USAGE, "the client's list of pinned shards is malformed");
    const struct shard_file *found =
        source->count ? bsearch(&file, source->files, source->count, sizeof file, compare_paths) : NULL;
    if (!found)
        return error_data(error, file.path, -1, -1, "the shard was removed" REMEDY);
    if (!found->is_remote && (found->identity.inode != pin.inode || (uint64_t)found->identity.born_ns != pin.born_ns))
        return error_data(error, file.path, -1, -1, "the shard was replaced" REMEDY);
    if (found->identity.size < pin.size)
        return error_data(error, file.path, -1, -1, "the shard was cut" REMEDY);
    file = *found;
    file.identity.size = pin.size;
    if ((file.path = strdup(file.path)) && buffer_append(kept, &file, sizeof file))
        return TFRD_OK;
    free(file.path);
    return error_memory(error);
}

int pins_apply(struct bytes pins, struct source *source, tfrd_error *error)
{
    struct buffer kept = {0};
    int code = TFRD_OK;
    if (source->count)
        qsort(source->files, source->count, sizeof *source->files, compare_paths);
    for (struct wire wire = wire_of(pins); !code && wire_left(&wire);)
        code = add_pinned(&kept, source, &wire, error);
    source_deinit(source);
    *source = (struct source){(struct shard_file *)kept.data, kept.size / sizeof *source->files};
    return code;
}

int pins_check(struct bytes pins, struct shard *const *shards, size_t count, tfrd_error *error)
{
    struct wire wire = wire_of(pins);
    struct pin pin;
    for (size_t i = 0; i < count && next_pin(&wire, &pin); i++) {
        if (shards[i]->index->fingerprint != pin.fingerprint)
            return error_data(error, shards[i]->file.path, -1, -1, "the shard was rewritten or damaged" REMEDY);
    }
    return TFRD_OK;
}
