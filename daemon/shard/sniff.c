#include "shard/sniff.h"

#include "base/macro.h"
#include "record/content.h"

#define UNPACK "unpack it first; tfrd itself inflates only gzip and zlib"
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
    return start.size > 4 && content_is_text(start) ? sniff_text(start) : NULL;
}
