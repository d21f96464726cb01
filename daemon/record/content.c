#include "record/content.h"

#include "record/wire.h"

#define TEXT_SAMPLE 256

bool content_is_jpeg(struct bytes string)
{
    return string.size >= 3 && memcmp(string.data, "\xff\xd8\xff", 3) == 0;
}

bool content_is_png(struct bytes string)
{
    return string.size >= 8 && memcmp(string.data, "\x89PNG\r\n\x1a\n", 8) == 0;
}

bool content_is_text(struct bytes string)
{
    size_t size = MIN(string.size, TEXT_SAMPLE);
    for (int i = 0; i < 3 && size < string.size && (string.data[size] & 0xc0) == 0x80; i++)
        size--; /* do not cut a character */
    for (size_t i = 0; i < size; i++) {
        uint8_t c = string.data[i];
        if ((c < ' ' && c != '\t' && c != '\n' && c != '\r') || c == 0x7f)
            return false;
    }
    return wire_is_utf8((struct bytes){string.data, size});
}

static uint32_t big16(const uint8_t *at)
{
    return (uint32_t)at[0] << 8 | at[1];
}

static bool jpeg_header(struct bytes jpeg, struct image_header *header)
{
    for (size_t at = 2; at + 10 <= jpeg.size;) {
        const uint8_t *segment = jpeg.data + at;
        uint8_t marker = segment[1];
        if (segment[0] != 0xff || marker == 0xff || marker == 0) {
            at++; /* decoders pass over bytes between segments */
        } else if ((marker & 0xf0) == 0xc0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc) {
            *header = (struct image_header){big16(segment + 5), big16(segment + 7), segment[9]};
            return true;
        } else if (marker == 0xda) {
            return false;
        } else {
            at += 2 + big16(segment + 2);
        }
    }
    return false;
}

static bool png_header(struct bytes png, struct image_header *header)
{
    static const uint8_t channels_of_type[8] = {1, 0, 3, 3, 2, 0, 4, 0};
    if (png.size < 26 || memcmp(png.data + 12, "IHDR", 4) != 0)
        return false;
    *header = (struct image_header){__builtin_bswap32(load32(png.data + 20)), __builtin_bswap32(load32(png.data + 16)),
                                    channels_of_type[png.data[25] & 7]};
    return true;
}

bool content_image_header(struct bytes string, struct image_header *header)
{
    bool found =
        content_is_jpeg(string) ? jpeg_header(string, header) : content_is_png(string) && png_header(string, header);
    return found && header->height > 0 && header->width > 0;
}
