#include "shard/sniff.h"

#include <zlib.h>

#include "base/macro.h"
#include "record/content.h"
#include "record/frame.h"
#include "record/wire.h"

#define UNPACK "unpack it first; tfrd itself inflates only gzip and zlib"
#define RECOMPRESS "write the shards with gzip or with no compression; tfrd inflates only gzip and zlib"
#define PACK "`tfrd pack` turns it into TFRecords"
#define REWRITE "read it with its own library, and write the rows with tfrd.Writer"
#define DOWNLOAD "the download did not fetch the data: fetch it again"

#define MAGIC(text) text, sizeof(text) - 1

static const struct {
    size_t at;
    const char *magic;
    size_t size;
    struct lookalike lookalike;
} magics[] = {
    {0, MAGIC("\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"), {"an ArrayRecord (Riegeli) file", REWRITE}},
    {0, MAGIC("PK\3\4"), {"a zip archive", UNPACK}},
    {257, MAGIC("ustar"), {"a tar archive", UNPACK}},
    {0, MAGIC("\x28\xb5\x2f\xfd"), {"a Zstandard file", UNPACK}},
    {0, MAGIC("\xfd\x37zXZ"), {"an xz file", UNPACK}},
    {4, MAGIC("1AY&SY"), {"a bzip2 file", UNPACK}},
    {0, MAGIC("\x04\x22\x4d\x18"), {"an LZ4 file", UNPACK}},
    {0, MAGIC("\x02\x21\x4c\x18"), {"an LZ4 file", UNPACK}},
    {0, MAGIC("\xff\x06\0\0sNaPpY"), {"a Snappy file", UNPACK}},
    {0, MAGIC("\x82SNAPPY"), {"a Snappy file", UNPACK}},
    {0, MAGIC("\x89LZO"), {"an LZO file", UNPACK}},
    {0, MAGIC("LZIP"), {"an lzip file", UNPACK}},
    {0, MAGIC("7z\xbc\xaf\x27\x1c"), {"a 7-Zip archive", UNPACK}},
    {0, MAGIC("Rar!\x1a\x07"), {"a RAR archive", UNPACK}},
    {0, MAGIC("\x1f\x9d\x90"), {"a file from Unix's compress", UNPACK}},
    {0, MAGIC("PAR1"), {"a Parquet file", REWRITE}},
    {0, MAGIC("ARROW1"), {"an Arrow file", REWRITE}},
    {0, MAGIC("Obj\1"), {"an Avro file", REWRITE}},
    {0, MAGIC("\x89HDF"), {"an HDF5 file", REWRITE}},
    {0, MAGIC("\x93NUMPY"), {"a NumPy .npy file", PACK}},
    {0, MAGIC("\x89PNG"), {"a PNG image", "`tfrd pack FOLDER` turns folders of images into TFRecords"}},
    {0, MAGIC("\xff\xd8\xff\xe0"), {"a JPEG image", "`tfrd pack FOLDER` turns folders of images into TFRecords"}},
    {0, MAGIC("\xff\xd8\xff\xe1"), {"a JPEG image", "`tfrd pack FOLDER` turns folders of images into TFRecords"}},
    {0, MAGIC("version https://git-lfs"), {"a Git LFS pointer", "fetch the data with `git lfs pull`"}},
};

static const struct lookalike *sniff_text(struct bytes start)
{
    static const struct lookalike html = {"an HTML or XML page", DOWNLOAD}, json = {"JSON text", PACK},
                                  csv = {"CSV text", PACK}, text = {"text", "name only the shards in the source"};
    size_t at = 0;
    while (at < start.size - 1 && strchr(" \t\r\n\xef\xbb\xbf", start.data[at]))
        at++;
    if (start.data[at] == '<')
        return &html;
    if (start.data[at] == '{' || start.data[at] == '[')
        return &json;
    size_t size = MIN(start.size, 256);
    return memchr(start.data, ',', size) || memchr(start.data, '\t', size) || memchr(start.data, ';', size) ? &csv
                                                                                                            : &text;
}

static uint32_t load_big32(const uint8_t *data)
{
    return __builtin_bswap32(load32(data));
}

/* A shard's first header, whose length has lost the zeros of its upper half. */
static bool is_header_but_for_upper_half(const uint8_t *data)
{
    uint8_t header[FRAME_HEADER];
    memcpy(header, data, sizeof header);
    store32(header + 4, 0);
    return frame_header_is_valid(header);
}

/* Raw Snappy is the varint of its inflated length, and then a run of literal bytes. Gives that length, or 0. */
static uint64_t snappy_length(struct bytes start, size_t at)
{
    struct wire wire = wire_of((struct bytes){start.data + at, start.size - at});
    struct bytes tag;
    uint64_t length;
    return wire_varint(&wire, &length) && wire_take(&wire, 1, &tag) && tag.data[0] % 4 == 0 ? length : 0;
}

/* These have no magic. They start with big-endian sizes: Hadoop's with the inflated and the stored one, TensorFlow's
 * with the stored one alone. Where a record's length would be, that leaves the first byte zero. */
static const struct lookalike *sniff_blocks(struct bytes start)
{
    static const struct lookalike snappy = {"a Snappy file, as Hadoop, Spark or TensorFlow write them", RECOMPRESS};
    static const struct lookalike other = {"an LZ4 or LZO file, as Hadoop or Spark write them", RECOMPRESS};
    if (start.size < 2 * FRAME_HEADER || start.data[0] != 0 || load32(start.data + 4) == 0 ||
        is_header_but_for_upper_half(start.data))
        return NULL;
    uint32_t first = load_big32(start.data), second = load_big32(start.data + 4);
    bool has_two_sizes = first >= FRAME_OVERHEAD && second > 0 && second <= first + first / 4 + 64;
    if (has_two_sizes && snappy_length(start, 8) > 0 && snappy_length(start, 8) <= first &&
        (snappy_length(start, 8) == first || first > 64 * KiB))
        return &snappy;
    uint64_t length = snappy_length(start, 4);
    if (first > 0 && length >= FRAME_OVERHEAD && length <= 64 * MiB && first <= length + length / 6 + 32 &&
        length / 24 <= first)
        return &snappy;
    return has_two_sizes ? &other : NULL;
}

static const struct lookalike *sniff_unmarked(struct bytes start)
{
    static const struct lookalike lzma = {"an LZMA file", UNPACK};
    static const struct lookalike raw = {"raw deflate data, with neither gzip's nor zlib's header", RECOMPRESS};
    if (start.size < FRAME_HEADER)
        return NULL;
    if (memcmp(start.data, "\x5d\0\0", 3) == 0 && load64(start.data + 5) == UINT64_MAX)
        return &lzma;

    uint8_t header[FRAME_HEADER];
    z_stream stream = {(Bytef *)start.data, (uInt)MIN(start.size, 4096), .next_out = header,
                       .avail_out = sizeof header};
    if (inflateInit2(&stream, -MAX_WBITS) == Z_OK) {
        inflate(&stream, Z_NO_FLUSH);
        inflateEnd(&stream);
    }
    if (stream.avail_out == 0 && frame_header_is_valid(header))
        return &raw;

    return sniff_blocks(start);
}

const struct lookalike *sniff(struct bytes start, bool was_inflated)
{
    static const struct lookalike twice = {"a file that was gzipped twice", "run gunzip on it once"};
    if (was_inflated && start.size >= 3 && memcmp(start.data, "\x1f\x8b\x08", 3) == 0)
        return &twice;
    for (size_t i = 0; i < ARRAY_SIZE(magics); i++) {
        if (start.size >= magics[i].at + magics[i].size &&
            memcmp(start.data + magics[i].at, magics[i].magic, magics[i].size) == 0)
            return &magics[i].lookalike;
    }
    /* A real header has a zero in its first five bytes. */
    return start.size > 4 && content_is_text(start) ? sniff_text(start) : sniff_unmarked(start);
}
