/* What the codecs share: the description of one decoding, and the conversions between kinds of pixels.
 *
 * A codec takes what both Pillow and TensorFlow take, and gives Pillow's pixels. Safe on any thread. */
#pragma once

#include "feature/image/picture.h"
#include "record/image_header.h"

#define CODEC_TABLE_BYTES (256 * KiB) /* more than any codec needs whatever the image's size */

/* What the step `image` asks for. */
struct pixel_format {
    unsigned channels; /* grey, grey and alpha, RGB or RGBA */
    tfrd_dtype dtype;  /* uint8; uint16; or float32, whose four bytes are stored as RGBA */
    bool wants_index;  /* palette indices or grey levels, as stored */
    bool is_fast;      /* TensorFlow's defaults for JPEG in place of Pillow's */
};

struct decoding {
    /* A copy in scratch, which the codec may change. A fault in a mapping could not be undone inside a codec. */
    uint8_t *file;
    size_t size;
    struct image_header header; /* read from the original, which may have changed since */
    struct pixel_format format;
    unsigned reduction;    /* a JPEG is decoded to one pixel for this many, each way */
    struct rectangle area; /* of the pixels that are wanted, after that reduction */
    struct row_context *row;

    /* A codec finds here the channels to give, as uint8. It leaves the area or more, as uint16 if it has that and that
     * was asked for. */
    struct picture picture;
    int64_t top, left;   /* of the picture in the image */
    const char *mending; /* a constant that tells what was wrong with a file that could be decoded; or NULL */
};

int codec_bmp(struct decoding *decoding);
int codec_gif(struct decoding *decoding);
int codec_jpeg(struct decoding *decoding);
int codec_png(struct decoding *decoding);
int codec_webp(struct decoding *decoding);

/* A DataError that names the format. */
#define codec_fail(decoding, reason)                                                                                   \
    row_fail((decoding)->row, "the %s cannot be decoded: %s", image_format_name((decoding)->header.format), reason)

#define CODEC_CUT_SHORT "it is cut short"
#define CODEC_CHANGED "its headers disagree on its size"
#define CODEC_NO_INDEX "it has neither a palette nor 8-bit grey levels, so image(index) does not apply"

/* Gives the picture memory for exactly the area, and returns it; or NULL with the error set. */
uint8_t *codec_take_area(struct decoding *decoding);

/* Counts against the row's scratch what a library will allocate by itself. Fails with the error set. */
static inline bool codec_set_aside(struct decoding *decoding, uint64_t bytes)
{
    return row_take(decoding->row, bytes, 1) != NULL;
}

/* Between any two of grey, grey and alpha, RGB and RGBA. Alpha is dropped or made opaque, and grey has Pillow's
 * weights. */
void codec_convert(uint8_t *out, size_t out_channels, const uint8_t *in, size_t in_channels, size_t count);
void codec_convert16(uint16_t *out, size_t out_channels, const uint16_t *in, size_t in_channels, size_t count);

/* What each index stands for: first as RGBA, and after palette_prepare as the first channels of a result. */
struct palette {
    uint8_t entries[256][4];
};

/* Opaque black. */
void palette_init(struct palette *palette);

/* Converts the entries to what the decoding asks for. */
void palette_prepare(struct palette *palette, const struct decoding *decoding);
void palette_apply(const struct palette *palette, uint8_t *out, size_t channels, const uint8_t *indices, size_t count);

/* Spreads `count` samples of 1, 2 or 4 bits over a byte each, from sample `first` on. A byte's high bits come first. */
void codec_unpack(uint8_t *out, const uint8_t *in, size_t first, size_t count, unsigned bits);
