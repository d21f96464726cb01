#include "dataset/pins.h"

#include <stdlib.h>

#include "record/wire.h"

/* Each is followed by the path and its NUL. */
struct pin {
    struct file_mark mark;
    uint64_t size, fingerprint, path_size;
};

bool pins_pack(const struct dataset *dataset, struct buffer *pins)
{
    for (size_t i = 0; i < dataset->shard_count; i++) {
        const struct shard *shard = dataset->shards[i];
        struct pin pin = {file_mark(&shard->file), shard->file.identity.size, shard->index->fingerprint,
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
    if (!wire_take(wire, pin->path_size, &path) || path.size == 0 || path.data[path.size - 1] != '\0')
        return NULL;
    return (const char *)path.data;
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
        return file_report_change(file.path, "was removed", error);
    if (!file_copy(&file, found))
        return error_memory(error);
    int code = file_rewind(&file, pin.mark, pin.size, error);
    if (!code && !buffer_append(kept, &file, sizeof file))
        code = error_memory(error);
    if (code)
        file_deinit(&file);
    return code;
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
            return file_report_change(shards[i]->file.path, "was rewritten or damaged", error);
    }
    return TFRD_OK;
}
