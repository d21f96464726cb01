#include "storage/sidecar.h"

#include <strings.h>

#include "base/io.h"
#include "base/macro.h"
#include "record/frame.h"
#include "storage/name.h"
#include "storage/path.h"

#define MAX_EXTENSIONS 32
#define MAX_EXTENSION 16
#define MOST_LOOKS_AT_A_URL 2 /* for one extension */
#define LOOKED_AT (16 * KiB)  /* of a file, whose first header may be damaged */

struct extension {
    const char *text;
    size_t looks;
    bool is_of_shards;
};

/* NULL if the name may be a shard's whatever the file holds. A compressed file is kept, to be read or named. */
static const char *doubtful_extension(const char *path)
{
    static const char *const of_shards[] = {"gz", "gzip", "z",  "zz",  "zlib",   "deflate", "zst", "zstd",
                                            "xz", "bz2",  "br", "lz4", "snappy", "sz",      "lzo", "lzma"};
    const char *dot = strrchr(io_base_name(path), '.');
    struct set_name set;
    if (!dot || strlen(dot) > MAX_EXTENSION || strcasestr(dot, "rec") || strcasestr(dot, "tfr") ||
        name_parse_set(dot, &set) || dot[1 + strspn(dot + 1, "0123456789-_")] == '\0')
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(of_shards); i++) {
        if (strcasecmp(dot + 1, of_shards[i]) == 0)
            return NULL;
    }
    return dot;
}

static bool starts_compressed(const uint8_t *data, size_t size)
{
    bool is_gzip = size >= 2 && data[0] == 0x1f && data[1] == 0x8b;
    bool is_zlib = size >= 2 && (data[0] & 0x8f) == 8 && (data[0] << 8 | data[1]) % 31 == 0 && !(data[1] & 0x20);
    return is_gzip || is_zlib;
}

/* A file that cannot be read is kept, so that its scan says why. */
static bool may_hold_records(const struct shard_file *file, const atomic_bool *cancel)
{
    struct file_reader reader;
    if (file_reader_open(&reader, file, cancel, &reader.error))
        return true;
    uint8_t start[LOOKED_AT];
    ssize_t size = file_reader_read(&reader, start, sizeof start, 0);
    file_reader_close(&reader);
    if (size < 0 || starts_compressed(start, (size_t)size))
        return true;
    for (ssize_t at = 0; at + FRAME_HEADER <= size; at++) {
        if (load32(start + at + 4) == 0 && frame_header_is_valid(start + at))
            return true;
    }
    return false;
}

/* NULL for a file that is surely kept. */
static struct extension *find_extension(struct extension *extensions, size_t *count, const struct shard_file *file)
{
    const char *text = doubtful_extension(file->path);
    for (size_t i = 0; text && i < *count; i++) {
        if (strcmp(extensions[i].text, text) == 0)
            return &extensions[i];
    }
    if (!text || *count == MAX_EXTENSIONS)
        return NULL;
    extensions[*count] = (struct extension){text};
    return &extensions[(*count)++];
}

size_t sidecars_drop(struct shard_file *files, size_t count, const atomic_bool *cancel)
{
    struct extension extensions[MAX_EXTENSIONS];
    size_t extension_count = 0;
    bool has_shards = false;
    for (size_t i = 0; i < count; i++)
        has_shards |= find_extension(extensions, &extension_count, &files[i]) == NULL;
    if (extension_count + has_shards < 2)
        return count;

    for (size_t i = 0; i < count; i++) {
        struct extension *extension = find_extension(extensions, &extension_count, &files[i]);
        if (!extension || extension->is_of_shards || files[i].identity.size == 0 ||
            (path_is_url(files[i].path) && extension->looks == MOST_LOOKS_AT_A_URL))
            continue;
        extension->looks++;
        extension->is_of_shards = may_hold_records(&files[i], cancel);
        has_shards |= extension->is_of_shards;
    }
    if (!has_shards)
        return count;

    /* The extensions point into the paths, so the sidecars are moved to the end before any is freed. */
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const struct extension *extension = find_extension(extensions, &extension_count, &files[i]);
        if (extension && !extension->is_of_shards)
            continue;
        struct shard_file shard = files[i];
        files[i] = files[kept];
        files[kept++] = shard;
    }
    for (size_t i = kept; i < count; i++)
        file_deinit(&files[i]);
    return kept;
}
