#include "record/image_header.h"

#include <stdlib.h>

#include "base/macro.h"

const char *image_format_name(enum image_format format)
{
    static const char *const names[IMAGE_FORMAT_COUNT] = {
        [IMAGE_NONE] = "no image", [IMAGE_JPEG] = "JPEG", [IMAGE_PNG] = "PNG",
        [IMAGE_BMP] = "BMP",       [IMAGE_GIF] = "GIF",   [IMAGE_WEBP] = "WebP",
    };
    return names[format];
}

const char *image_format_word(enum image_format format)
{
    static const char *const words[IMAGE_FORMAT_COUNT] = {
        [IMAGE_JPEG] = "jpeg", [IMAGE_PNG] = "png", [IMAGE_BMP] = "bmp", [IMAGE_GIF] = "gif", [IMAGE_WEBP] = "webp",
    };
    return words[format];
}

static bool has_at(struct bytes string, size_t at, const char *text)
{
    return string.size >= at + strlen(text) && memcmp(string.data + at, text, strlen(text)) == 0;
}

/* Two letters would match much text, so the size of the second header must fit too. */
static bool is_bmp(struct bytes string)
{
    if (string.size < 30 || !has_at(string, 0, "BM"))
        return false;
    uint32_t size = load32(string.data + 14);
    return size == 12 || size == 40 || size == 52 || size == 56 || size == 64 || size == 108 || size == 124;
}

enum image_format image_format_of(struct bytes string)
{
    if (string.size < 3)
        return IMAGE_NONE;
    switch (string.data[0]) {
    case 0xff:
        return has_at(string, 0, "\xff\xd8\xff") ? IMAGE_JPEG : IMAGE_NONE;
    case 0x89:
        return has_at(string, 0, "\x89PNG\r\n\x1a\n") ? IMAGE_PNG : IMAGE_NONE;
    case 'B':
        return is_bmp(string) ? IMAGE_BMP : IMAGE_NONE;
    case 'G':
        return has_at(string, 0, "GIF87a") || has_at(string, 0, "GIF89a") ? IMAGE_GIF : IMAGE_NONE;
    case 'R':
        return has_at(string, 0, "RIFF") && has_at(string, 8, "WEBPVP8") ? IMAGE_WEBP : IMAGE_NONE;
    default:
        return IMAGE_NONE;
    }
}

static bool read_jpeg(struct image_header *header, struct bytes jpeg)
{
    for (size_t at = 2; at + 10 <= jpeg.size;) {
        const uint8_t *segment = jpeg.data + at;
        uint8_t marker = segment[1];
        bool is_bare = marker == 0x01 || (marker >= 0xd0 && marker <= 0xd7); /* no length follows */
        bool is_frame = (marker & 0xf0) == 0xc0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
        if (segment[0] != 0xff || marker == 0xff || marker == 0 || is_bare) {
            at++; /* decoders pass over bytes between segments */
        } else if (is_frame) {
            header->bits = segment[4];
            header->height = load16_big(segment + 5);
            header->width = load16_big(segment + 7);
            header->channels = segment[9];
            return true;
        } else if (marker == 0xda) {
            return false;
        } else {
            at += 2 + load16_big(segment + 2);
        }
    }
    return false;
}

static bool png_marks_transparency(struct bytes png)
{
    for (size_t at = 8; at + 8 <= png.size; at += 12 + (size_t)load32_big(png.data + at)) {
        if (has_at(png, at + 4, "IDAT"))
            return false;
        if (has_at(png, at + 4, "tRNS"))
            return true;
    }
    return false;
}

static bool read_png(struct image_header *header, struct bytes png)
{
    static const uint8_t channels_of_type[8] = {1, 0, 3, 3, 2, 0, 4, 0};
    if (png.size < 26 || !has_at(png, 12, "IHDR"))
        return false;
    uint8_t type = png.data[25] & 7;
    header->width = load32_big(png.data + 16);
    header->height = load32_big(png.data + 20);
    header->bits = png.data[24];
    header->channels = channels_of_type[type];
    header->has_palette = type == 3;
    header->has_alpha = type & 4 || png_marks_transparency(png);
    return true;
}

static bool read_bmp(struct image_header *header, struct bytes bmp)
{
    uint32_t size = load32(bmp.data + 14), bits_a_pixel;
    if (size == 12) {
        header->width = load16(bmp.data + 18);
        header->height = load16(bmp.data + 20);
        bits_a_pixel = load16(bmp.data + 24);
    } else {
        header->width = load32(bmp.data + 18);
        header->height = (uint32_t)llabs((int32_t)load32(bmp.data + 22)); /* negative if the top row comes first */
        bits_a_pixel = load16(bmp.data + 28);
    }
    bool has_masks = size >= 56 && bmp.size >= 70 && load32(bmp.data + 30) == 3;
    header->has_alpha = has_masks && load32(bmp.data + 66) != 0;
    header->has_palette = bits_a_pixel <= 8;
    header->bits = MIN(bits_a_pixel, 8);
    header->channels = 3 + header->has_alpha;
    return true;
}

/* The picture is the first frame on the logical screen, which grows to hold that frame. */
static bool read_gif(struct image_header *header, struct bytes gif)
{
    if (gif.size < 13)
        return false;
    uint8_t flags = gif.data[10];
    size_t at = 13 + (flags & 0x80 ? (size_t)6 << (flags & 7) : 0);
    while (at + 10 <= gif.size && gif.data[at] == '!') {
        if (gif.data[at + 1] == 0xf9)
            header->has_alpha |= gif.data[at + 3] & 1;
        at += 2;
        while (at < gif.size && gif.data[at] != 0)
            at += 1 + gif.data[at];
        at++;
    }
    if (at + 10 > gif.size || gif.data[at] != ',')
        return false;
    const uint8_t *frame = gif.data + at + 1;
    header->width = MAX(load16(gif.data + 6), load16(frame) + load16(frame + 4));
    header->height = MAX(load16(gif.data + 8), load16(frame + 2) + load16(frame + 6));
    header->bits = 8;
    header->channels = 3;
    header->has_palette = true;
    return true;
}

static bool read_webp(struct image_header *header, struct bytes webp)
{
    if (has_at(webp, 12, "VP8L") && webp.size >= 25) {
        uint32_t fields = load32(webp.data + 21);
        header->width = (fields & 0x3fff) + 1;
        header->height = (fields >> 14 & 0x3fff) + 1;
        header->has_alpha = fields >> 28 & 1;
    } else if (has_at(webp, 12, "VP8 ") && webp.size >= 30) {
        header->width = load16(webp.data + 26) & 0x3fff;
        header->height = load16(webp.data + 28) & 0x3fff;
    } else if (has_at(webp, 12, "VP8X") && webp.size >= 30) {
        header->width = (load32(webp.data + 23) >> 8) + 1;
        header->height = (load32(webp.data + 26) >> 8) + 1;
        header->has_alpha = webp.data[20] & 0x10;
    }
    header->bits = 8;
    header->channels = 3 + header->has_alpha;
    return true;
}

bool image_header_read(struct image_header *header, struct bytes string)
{
    static bool (*const readers[IMAGE_FORMAT_COUNT])(struct image_header *, struct bytes) = {
        [IMAGE_JPEG] = read_jpeg, [IMAGE_PNG] = read_png,   [IMAGE_BMP] = read_bmp,
        [IMAGE_GIF] = read_gif,   [IMAGE_WEBP] = read_webp,
    };
    *header = (struct image_header){.format = image_format_of(string)};
    if (header->format == IMAGE_NONE || !readers[header->format](header, string))
        return false;
    return header->height > 0 && header->width > 0;
}
