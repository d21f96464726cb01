#include "storage/file.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/macro.h"
#include "record/frame.h"
#include "storage/name.h"

#define SAMPLE_BYTES 4096

static const struct storage_driver *driver_of(const struct shard_file *file)
{
    assert(file->storage);
    return file->storage->driver;
}

struct storage *storage_ref(struct storage *storage)
{
    if (storage && storage->driver->ref)
        storage->driver->ref(storage);
    return storage;
}

void storage_unref(struct storage *storage)
{
    if (storage && storage->driver->unref)
        storage->driver->unref(storage);
}

bool storage_is_inside(const struct storage *storage, const char *path, const char *const *roots)
{
    return !roots || storage->driver->is_inside(path, roots);
}

int storage_stat(struct storage *storage, const struct stat_request *request, struct shard_file *file,
                 enum file_type *type, tfrd_error *error)
{
    *file = (struct shard_file){0};
    *type = FILE_ABSENT;
    int code = storage->driver->stat(storage, request, file, type, error);
    if (!code && *type == FILE_REGULAR) {
        file->storage = storage_ref(storage);
        if (!file->path)
            file->path = strdup(request->path);
        if (file->path)
            return TFRD_OK;
        code = error_memory(error);
    }
    file_deinit(file);
    return code;
}

static int compare_entries(const void *left, const void *right)
{
    return name_compare(((const struct listing_entry *)left)->name, ((const struct listing_entry *)right)->name);
}

bool storage_can_list(const struct storage *storage)
{
    return storage->driver->list != NULL;
}

int storage_list(struct storage *storage, const struct list_request *request, struct listing *listing,
                 tfrd_error *error)
{
    *listing = (struct listing){0};
    int code = storage_can_list(storage) ? storage->driver->list(storage, request, listing, error) : TFRD_OK;
    if (code)
        listing_deinit(listing);
    listing_sort(listing);
    return code;
}

void listing_sort(struct listing *listing)
{
    if (listing->count)
        qsort(listing->entries, listing->count, sizeof *listing->entries, compare_entries);
}

void listing_deinit(struct listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->entries[i].name);
        free(listing->entries[i].version);
    }
    free(listing->entries);
    *listing = (struct listing){0};
}

static int refuse_change(const char *path, tfrd_error *error)
{
    return error_set(error, TFRD_ERROR_ACCESS, "%s: tfrd does not write to a web server", path);
}

int storage_put(struct storage *storage, const char *path, struct bytes content, tfrd_error *error)
{
    return storage->driver->put ? storage->driver->put(storage, path, content, error) : refuse_change(path, error);
}

int storage_remove(struct storage *storage, const char *path, tfrd_error *error)
{
    return storage->driver->remove ? storage->driver->remove(storage, path, error) : refuse_change(path, error);
}

struct file_group *file_group_ref(struct file_group *group)
{
    if (group)
        group->references++;
    return group;
}

void file_group_unref(struct file_group *group)
{
    if (group && --group->references == 0)
        group->free(group);
}

static uint64_t group_key(const struct shard_file *file)
{
    return file->group ? file->group->key : 0;
}

bool file_copy(struct shard_file *copy, const struct shard_file *file)
{
    *copy = *file;
    copy->path = strdup(file->path);
    copy->version = file->version ? strdup(file->version) : NULL;
    copy->storage = storage_ref(file->storage);
    copy->group = file_group_ref(file->group);
    if (copy->path && (copy->version || !file->version))
        return true;
    file_deinit(copy);
    return false;
}

void file_deinit(struct shard_file *file)
{
    free(file->path);
    free(file->version);
    storage_unref(file->storage);
    file_group_unref(file->group);
    *file = (struct shard_file){0};
}

bool file_equals(const struct shard_file *left, const struct shard_file *right)
{
    return left->storage == right->storage && group_key(left) == group_key(right) &&
           memcmp(&left->identity, &right->identity, sizeof left->identity) == 0 &&
           strcmp(left->path, right->path) == 0;
}

uint64_t file_queue(const struct shard_file *file)
{
    return file->identity.queue;
}

unsigned file_queue_depth(const struct shard_file *file)
{
    return driver_of(file)->queue_depth;
}

char *file_real_name(const struct shard_file *file)
{
    return driver_of(file)->real_name(file);
}

static bool is_known(struct file_mark mark)
{
    return mark.words[0] || mark.words[1];
}

bool file_has_stable_mark(const struct shard_file *file)
{
    return is_known(file->identity.mark) && (!file->is_remote || driver_of(file)->has_stable_marks);
}

struct file_mark file_mark(const struct shard_file *file)
{
    return file->identity.mark;
}

int file_report_change(const char *path, const char *happened, tfrd_error *error)
{
    return error_data(error, path, -1, -1,
                      "the shard %s after the loader opened\n"
                      "  leave shards as they are while they are read, or open a new loader for the new data",
                      happened);
}

int file_rewind(struct shard_file *file, struct file_mark mark, uint64_t size, tfrd_error *error)
{
    if (file_has_stable_mark(file) && is_known(mark) && memcmp(&mark, &file->identity.mark, sizeof mark) != 0)
        return file_report_change(file->path, "was replaced", error);
    if (file->identity.size < size)
        return file_report_change(file->path, "was cut", error);
    file->identity.size = size;
    return TFRD_OK;
}

int file_check(const struct shard_file *file, int64_t *modified_ns, tfrd_error *error)
{
    return driver_of(file)->check(file, modified_ns, error);
}

int file_map(const struct shard_file *file, const uint8_t **mapping, tfrd_error *error)
{
    assert(driver_of(file)->map);
    return driver_of(file)->map(file, mapping, error);
}

void file_unmap(const struct shard_file *file, const uint8_t *mapping)
{
    munmap((void *)mapping, file->identity.size + FRAME_SLACK);
}

int file_reader_open(struct file_reader *reader, const struct shard_file *file, const atomic_bool *cancel,
                     tfrd_error *error)
{
    /* Field by field, since the error is large and seldom used. */
    reader->file = file;
    reader->cancel = cancel;
    reader->fd = -1;
    reader->state = NULL;
    reader->is_afresh = false;
    reader->has_read_cache = false;
    reader->error.code = TFRD_OK;
    int code = driver_of(file)->open(reader, error);
    if (code)
        reader->file = NULL;
    return code;
}

void file_reader_close(struct file_reader *reader)
{
    if (reader->file)
        driver_of(reader->file)->close(reader);
    reader->file = NULL;
}

void file_reader_expect(struct file_reader *reader, uint64_t offset, uint64_t size)
{
    uint64_t end = reader->file->identity.size;
    if (offset < end && size)
        driver_of(reader->file)->expect(reader, offset, MIN(size, end - offset));
}

ssize_t file_reader_read(struct file_reader *reader, void *data, size_t size, uint64_t offset)
{
    uint64_t end = reader->file->identity.size;
    if (offset >= end || size == 0)
        return 0;
    return driver_of(reader->file)->read(reader, data, MIN(size, end - offset), offset);
}

int file_read_whole(const struct shard_file *file, const atomic_bool *cancel, struct buffer *content, tfrd_error *error)
{
    if (!buffer_reserve(content, file->identity.size + 1))
        return error_memory(error);
    struct file_reader reader;
    int code = file_reader_open(&reader, file, cancel, error);
    if (code)
        return code;
    ssize_t got = file_reader_read(&reader, content->data, file->identity.size, 0);
    if (got < 0) {
        *error = reader.error;
        error_locate(error, file->path, -1, -1);
        code = error->code;
    }
    content->size = (size_t)MAX(got, 0);
    content->data[content->size] = '\0';
    file_reader_close(&reader);
    return code;
}

uint64_t file_reader_sample(struct file_reader *reader, unsigned pieces)
{
    assert(pieces >= 2);
    uint64_t size = reader->file->identity.size;
    uint64_t last = size - MIN(size, SAMPLE_BYTES);
    uint64_t hash = size;
    for (uint64_t i = 0; i < (last ? pieces : 1); i++) {
        uint8_t piece[SAMPLE_BYTES];
        ssize_t got = file_reader_read(reader, piece, sizeof piece, last * i / (pieces - 1));
        hash = XXH3_64bits_withSeed(piece, (size_t)MAX(got, 0), hash);
    }
    return hash;
}
