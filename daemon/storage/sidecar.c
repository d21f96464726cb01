#include "storage/sidecar.h"

#include <strings.h>
#include <zlib.h>

#include "base/io.h"
#include "base/macro.h"
#include "base/text.h"
#include "record/frame.h"
#include "storage/name.h"
#include "storage/path.h"

#define DIGITS "0123456789"
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define MAX_EXTENSIONS 32
#define MAX_EXTENSION 16
#define MOST_LOOKS_AT_A_URL 2 /* for one extension */
#define LOOKED_AT (16 * KiB)  /* of a file, whose first header may be damaged */

struct extension {
    const char *text;
    size_t looks;
    bool is_of_shards;
};

/* As in .tfrecord_index, .num_records or part-00000-index. */
static bool describes_shards(const char *text)
{
    static const char *const words[] = {"idx", "index", "num_", "_count"};
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        if (strcasestr(text, words[i]))
            return true;
    }
    return false;
}

static bool names_shards(const char *extension)
{
    static const char *const compressions[] = {"gz", "gzip", "z",  "zz",  "zlib",   "deflate", "zst", "zstd",
                                               "xz", "bz2",  "br", "lz4", "snappy", "sz",      "lzo", "lzma"};
    if (describes_shards(extension))
        return false;
    struct set_name set;
    const char *after_number = extension + 1 + strspn(extension + 1, DIGITS "-_");
    if (strlen(extension) > MAX_EXTENSION || strcasestr(extension, "rec") || strcasestr(extension, "tfr") ||
        name_parse_set(extension, &set) || *after_number == '\0' || *after_number == '.')
        return true;
    for (size_t i = 0; i < ARRAY_SIZE(compressions); i++) {
        if (strcasecmp(extension + 1, compressions[i]) == 0)
            return true;
    }
    return false;
}

/* NULL if the name may be a shard's whatever the file holds. A compressed file is kept, to be read or named, but for
 * gzip with an extension of its own, as in .json.gz. A bare word, such as vocab, has the empty extension. */
static const char *doubtful_extension(const struct shard_file *file)
{
    const char *name = io_base_name(file->path);
    const char *dot = strrchr(name, '.');
    if (!dot) {
        const char *after_number = name + strlen(name);
        while (after_number > name && !strchr(DIGITS, after_number[-1]))
            after_number--;
        bool is_doubtful = after_number == name || describes_shards(after_number);
        return is_doubtful && file->identity.size > 0 ? "" : NULL;
    }
    if (strcmp(dot, ".gz") == 0)
        dot = memrchr(name, '.', (size_t)(dot - name));
    return dot && !names_shards(dot) ? dot : NULL;
}

/* Numbers are left out, so that a damaged data.part2 stays with its whole data.part1. */
static bool are_of_one_kind(const char *left, const char *right)
{
    for (;; left++, right++) {
        left += strspn(left, DIGITS);
        right += strspn(right, DIGITS);
        if (*left != *right || *left == '\0')
            return *left == *right;
    }
}

static bool starts_with_gzip(struct bytes start)
{
    return start.size >= 2 && start.data[0] == 0x1f && start.data[1] == 0x8b;
}

static bool may_start_records(struct bytes start)
{
    const uint8_t *data = start.data;
    bool is_zlib = start.size >= 2 && (data[0] & 0x8f) == 8 && load16_big(data) % 31 == 0 && !(data[1] & 0x20);
    if (is_zlib || starts_with_gzip(start))
        return true;
    for (size_t at = 0; at + FRAME_HEADER <= start.size; at++) {
        if (load32(data + at + 4) == 0 && frame_header_is_valid(data + at))
            return true;
    }
    return false;
}

static bool gzip_may_hold_records(struct bytes start)
{
    uint8_t inflated[LOOKED_AT];
    z_stream stream = {.next_in = (uint8_t *)start.data,
                       .avail_in = (unsigned)start.size,
                       .next_out = inflated,
                       .avail_out = sizeof inflated};
    if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
        return true;
    int result = inflate(&stream, Z_SYNC_FLUSH);
    inflateEnd(&stream);
    bool is_seen = stream.total_out > 0 && (result == Z_STREAM_END || (result == Z_OK && stream.avail_out == 0));
    return !is_seen || may_start_records((struct bytes){inflated, stream.total_out});
}

/* A file that cannot be read or inflated is kept, so that its scan says why. */
static bool may_hold_records(const struct shard_file *file, const atomic_bool *cancel)
{
    struct file_reader reader;
    if (file_reader_open(&reader, file, cancel, &reader.error))
        return true;
    uint8_t data[LOOKED_AT];
    ssize_t size = file_reader_read(&reader, data, sizeof data, 0);
    file_reader_close(&reader);
    if (size < 0)
        return true;
    struct bytes start = {data, (size_t)size};
    bool is_gzip = starts_with_gzip(start) || text_ends_with(bytes_of(file->path), ".gz");
    return is_gzip ? gzip_may_hold_records(start) : may_start_records(start);
}

/* NULL for a file that is surely kept. */
static struct extension *find_extension(struct extension *extensions, size_t *count, const struct shard_file *file)
{
    const char *text = doubtful_extension(file);
    for (size_t i = 0; text && i < *count; i++) {
        if (are_of_one_kind(extensions[i].text, text))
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
            (path_is_url(files[i].path) && *extension->text && extension->looks == MOST_LOOKS_AT_A_URL))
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
