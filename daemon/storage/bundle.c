#include "storage/bundle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/io.h"
#include "storage/path.h"

#define MAGIC "tfrdset1" /* the digit is the format's version */
#define MAX_DIRECTORY (256 * MiB)

/* The directory is this, and then for each entry its facts, its path and its version. Both texts end with a NUL. */
struct header {
    char magic[8];
    uint64_t checksum; /* of all that follows the header */
    uint64_t count;
};

static int compare_names(const void *left, const void *right)
{
    return strcmp(io_base_name(((const struct bundle_entry *)left)->path),
                  io_base_name(((const struct bundle_entry *)right)->path));
}

static bool span_is_sound(const struct bundle_span *span)
{
    return span->part_size <= BUNDLE_MAX_PART && span->at <= span->part_size &&
           span->size <= span->part_size - span->at;
}

static bool take_text(const struct buffer *directory, size_t *at, const char **text)
{
    const uint8_t *end = memchr(directory->data + *at, '\0', directory->size - *at);
    *text = (const char *)directory->data + *at;
    if (end)
        *at = (size_t)(end + 1 - directory->data);
    return end != NULL;
}

static bool take_entry(const struct buffer *directory, size_t *at, struct bundle_entry *entry)
{
    if (directory->size - *at < sizeof entry->facts)
        return false;
    memcpy(&entry->facts, directory->data + *at, sizeof entry->facts);
    *at += sizeof entry->facts;
    return take_text(directory, at, &entry->path) && take_text(directory, at, &entry->version) &&
           entry->facts.size <= INT64_MAX / 2 && span_is_sound(&entry->facts.head) &&
           span_is_sound(&entry->facts.histories) && !strpbrk(entry->version, "\r\n");
}

static bool read_entries(struct bundle *bundle)
{
    const struct buffer *directory = &bundle->directory;
    struct header header;
    if (directory->size < sizeof header)
        return false;
    memcpy(&header, directory->data, sizeof header);
    size_t at = sizeof header;
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0 ||
        header.count > directory->size / sizeof(struct bundle_facts))
        return false;
    if (!IS_FUZZING && header.checksum != XXH3_64bits(directory->data + at, directory->size - at))
        return false;
    bundle->entries = calloc(header.count + 1, sizeof *bundle->entries);
    if (!bundle->entries)
        return false;
    for (; bundle->count < header.count; bundle->count++) {
        if (!take_entry(directory, &at, &bundle->entries[bundle->count]))
            return false;
    }
    qsort(bundle->entries, bundle->count, sizeof *bundle->entries, compare_names);
    return true;
}

bool bundle_parse(struct bundle *bundle, struct buffer *directory)
{
    *bundle = (struct bundle){.directory = *directory};
    *directory = (struct buffer){0};
    if (read_entries(bundle))
        return true;
    bundle_deinit(bundle);
    return false;
}

void bundle_deinit(struct bundle *bundle)
{
    buffer_deinit(&bundle->directory);
    free(bundle->entries);
    *bundle = (struct bundle){0};
}

bool bundle_pack(const struct bundle_entry *entries, size_t count, struct buffer *directory)
{
    struct header header = {.count = count};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    size_t start = directory->size;
    if (!buffer_extend(directory, sizeof header))
        return false;
    for (const struct bundle_entry *entry = entries; entry < entries + count; entry++) {
        if (!buffer_append(directory, &entry->facts, sizeof entry->facts) ||
            !buffer_append(directory, entry->path, strlen(entry->path) + 1) ||
            !buffer_append(directory, entry->version, strlen(entry->version) + 1))
            return false;
    }
    header.checksum = XXH3_64bits(directory->data + start + sizeof header, directory->size - start - sizeof header);
    memcpy(directory->data + start, &header, sizeof header);
    return true;
}

int bundle_load(struct bundle *bundle, struct storage *storage, const char *folder, const atomic_bool *cancel,
                tfrd_error *error)
{
    *bundle = (struct bundle){0};
    char *path = path_join(folder, BUNDLE_NAME, false);
    if (!path)
        return error_memory(error);
    struct shard_file file;
    enum file_type type;
    struct stat_request request = {.path = path, .cancel = cancel, .wants_file = true};
    int code = storage_stat(storage, &request, &file, &type, error);
    free(path);
    if (code || type != FILE_REGULAR)
        return code;
    struct buffer directory = {0};
    if (file.identity.size <= MAX_DIRECTORY)
        code = file_read_whole(&file, cancel, &directory, error);
    if (!code)
        bundle_parse(bundle, &directory);
    buffer_deinit(&directory);
    file_deinit(&file);
    return code;
}

static size_t shared_ending(const char *left, const char *right)
{
    size_t left_size = strlen(left), right_size = strlen(right), size = 0;
    while (size < MIN(left_size, right_size) && left[left_size - 1 - size] == right[right_size - 1 - size])
        size++;
    return size + (size == left_size && size == right_size); /* the very path beats any longer one */
}

const struct bundle_entry *bundle_find(const struct bundle *bundle, const char *path)
{
    const struct bundle_entry wanted = {.path = path};
    size_t low = 0, high = bundle->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_names(&bundle->entries[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const struct bundle_entry *best = NULL;
    size_t longest = 0;
    for (size_t i = low; i < bundle->count && compare_names(&bundle->entries[i], &wanted) == 0; i++) {
        size_t size = shared_ending(bundle->entries[i].path, path);
        if (!best || size > longest) {
            best = &bundle->entries[i];
            longest = size;
        }
    }
    return best;
}

char *bundle_part_path(const char *folder, uint64_t part)
{
    return io_format("%s/" BUNDLE_NAME "-%016" PRIx64, strcmp(folder, "/") == 0 ? "" : folder, part);
}

/* Takes no request. */
static bool describe_part(struct storage *storage, const char *path, uint64_t size, struct shard_file *file)
{
    /* A part never changes, so any version will do that no server gives. Having one lets the disk cache keep it. */
    struct listing_entry entry = {.version = "part", .size = size};
    enum file_type type;
    tfrd_error ignored;
    return storage_stat(storage, &(struct stat_request){.path = path, .entry = &entry}, file, &type, &ignored) ==
               TFRD_OK &&
           type == FILE_REGULAR;
}

bool bundle_part_read(struct storage *storage, const char *path, struct bundle_span span, const atomic_bool *cancel,
                      uint8_t *data)
{
    struct shard_file file;
    if (!describe_part(storage, path, span.part_size, &file))
        return false;
    struct file_reader reader;
    bool is_read = file_reader_open(&reader, &file, cancel, &reader.error) == TFRD_OK &&
                   file_reader_read(&reader, data, span.size, span.at) == (ssize_t)span.size;
    file_reader_close(&reader);
    file_deinit(&file);
    return is_read;
}
