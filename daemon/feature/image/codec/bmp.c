/* BMP without compression: a palette of 1, 4 or 8 bits, or colours of 16, 24 or 32 bits, perhaps under masks. */
#include "feature/image/codec/codec.h"

#define FILE_HEADER_SIZE 14
#define OLD_HEADER_SIZE 12 /* of OS/2, whose fields and palette entries are shorter */
#define MASKS_AT 54

enum compression { UNCOMPRESSED = 0, MASKED = 3 };

struct bmp {
    struct decoding *decoding;
    size_t header_size, pixels_at, stride;
    unsigned bits; /* a pixel */
    enum compression compression;
    bool is_top_down;
    uint32_t masks[4]; /* of red, green, blue and alpha */
    struct palette palette;
};

static int read_masks(struct bmp *bmp)
{
    static const uint32_t masks_of_16[] = {0x7c00, 0x3e0, 0x1f, 0}, masks_of_more[] = {0xff0000, 0xff00, 0xff, 0};
    const struct decoding *decoding = bmp->decoding;
    memcpy(bmp->masks, bmp->bits == 16 ? masks_of_16 : masks_of_more, sizeof bmp->masks);
    if (bmp->compression != MASKED)
        return TFRD_OK;
    size_t size = (bmp->header_size >= 56 ? 4 : 3) * sizeof *bmp->masks;
    if (decoding->size < MASKS_AT + size)
        return codec_fail(decoding, CODEC_CUT_SHORT);
    if (load32(decoding->file + MASKS_AT) != 0)
        memcpy(bmp->masks, decoding->file + MASKS_AT, size);
    return TFRD_OK;
}

static int read_palette(struct bmp *bmp)
{
    const struct decoding *decoding = bmp->decoding;
    bool is_old = bmp->header_size == OLD_HEADER_SIZE;
    size_t start = FILE_HEADER_SIZE + bmp->header_size, entry_size = is_old ? 3 : 4;
    size_t count = is_old ? 0 : load32(decoding->file + 46);
    if (count == 0 || count > 1u << bmp->bits)
        count = 1u << bmp->bits;
    if (decoding->size < start + count * entry_size)
        return codec_fail(decoding, CODEC_CUT_SHORT);
    if (bmp->pixels_at == start) /* some writers leave the palette out of the offset */
        bmp->pixels_at += count * entry_size;
    palette_init(&bmp->palette);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *entry = decoding->file + start + i * entry_size;
        memcpy(bmp->palette.entries[i], (uint8_t[]){entry[2], entry[1], entry[0]}, 3);
    }
    palette_prepare(&bmp->palette, decoding);
    return TFRD_OK;
}

static int read_headers(struct bmp *bmp)
{
    const struct decoding *decoding = bmp->decoding;
    const uint8_t *file = decoding->file;
    struct image_header header;
    if (!image_header_read(&header, (struct bytes){file, decoding->size}) || header.format != IMAGE_BMP ||
        header.height != decoding->header.height || header.width != decoding->header.width)
        return codec_fail(decoding, CODEC_CHANGED);
    bmp->pixels_at = load32(file + 10);
    bmp->header_size = load32(file + FILE_HEADER_SIZE);
    if (decoding->size < FILE_HEADER_SIZE + bmp->header_size)
        return codec_fail(decoding, CODEC_CUT_SHORT);
    if (bmp->header_size == OLD_HEADER_SIZE) {
        bmp->bits = load16(file + 24);
    } else {
        bmp->bits = load16(file + 28);
        bmp->compression = load32(file + 30);
        bmp->is_top_down = (int32_t)load32(file + 22) < 0;
    }
    bmp->stride = divide_up((uint64_t)header.width * bmp->bits, 32) * 4;

    if (bmp->compression != UNCOMPRESSED && bmp->compression != MASKED)
        return codec_fail(decoding, "it is compressed, which tfrd does not read; save it as PNG");
    if (bmp->bits == 1 || bmp->bits == 4 || bmp->bits == 8)
        return read_palette(bmp);
    if (bmp->bits != 16 && bmp->bits != 24 && bmp->bits != 32)
        return codec_fail(decoding, "its header names a depth that BMP does not have");
    return decoding->format.wants_index ? codec_fail(decoding, CODEC_NO_INDEX) : read_masks(bmp);
}

static void read_channel(uint8_t *rgba, const uint8_t *in, size_t count, size_t pixel_size, uint32_t mask)
{
    unsigned shift = mask ? (unsigned)__builtin_ctz(mask) : 0;
    uint64_t largest = mask >> shift;
    for (size_t x = 0; x < count; x++) {
        uint64_t sample = (load32(in + x * pixel_size) & mask) >> shift;
        if (largest == UINT8_MAX)
            rgba[4 * x] = (uint8_t)sample;
        else
            rgba[4 * x] = (uint8_t)(largest ? sample * UINT8_MAX / largest : UINT8_MAX);
    }
}

/* Converts the area's part of a stored row. `line` is room for that as RGBA. */
static void convert_row(const struct bmp *bmp, uint8_t *out, const uint8_t *in, uint8_t *line)
{
    const struct decoding *decoding = bmp->decoding;
    size_t left = (size_t)decoding->area.left, count = (size_t)decoding->area.width;
    size_t channels = (size_t)decoding->picture.channels;
    if (bmp->bits < 8) {
        codec_unpack(line, in, left, count, bmp->bits);
        palette_apply(&bmp->palette, out, channels, line, count);
    } else if (bmp->bits == 8) {
        palette_apply(&bmp->palette, out, channels, in + left, count);
    } else if (bmp->bits == 24) {
        for (size_t i = 0; i < 3 * count; i += 3) {
            const uint8_t *pixel = in + 3 * left + i;
            memcpy(line + i, (uint8_t[]){pixel[2], pixel[1], pixel[0]}, 3);
        }
        codec_convert(out, channels, line, 3, count);
    } else {
        for (size_t c = 0; c < 4; c++)
            read_channel(line + c, in + left * bmp->bits / 8, count, bmp->bits / 8, bmp->masks[c]);
        codec_convert(out, channels, line, 4, count);
    }
}

int codec_bmp(struct decoding *decoding)
{
    struct bmp bmp = {.decoding = decoding};
    int code = read_headers(&bmp);
    if (code)
        return code;
    size_t height = decoding->header.height;
    size_t last_row_size = divide_up((uint64_t)decoding->header.width * bmp.bits, 8); /* its padding may be missing */
    if (bmp.stride > decoding->size + 3 || bmp.pixels_at + (height - 1) * bmp.stride + last_row_size > decoding->size)
        return codec_fail(decoding, CODEC_CUT_SHORT);

    uint8_t *out = codec_take_area(decoding);
    uint8_t *line = row_take(decoding->row, (uint64_t)decoding->area.width, 4);
    if (!out || !line)
        return TFRD_ERROR_LIMIT;
    for (size_t i = 0; i < (size_t)decoding->area.height; i++) {
        size_t y = (size_t)decoding->area.top + i;
        size_t stored = bmp.is_top_down ? y : height - 1 - y;
        convert_row(&bmp, out + i * decoding->picture.stride, decoding->file + bmp.pixels_at + stored * bmp.stride,
                    line);
    }
    return TFRD_OK;
}
