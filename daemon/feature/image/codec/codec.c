#include "feature/image/codec/codec.h"

#include <assert.h>

uint8_t *codec_take_area(struct decoding *decoding)
{
    decoding->top = decoding->area.top;
    decoding->left = decoding->area.left;
    return picture_renew(&decoding->picture, decoding->area.height, decoding->area.width, decoding->row);
}

/* The weights add up to 2^16, so the sum fits for 16-bit samples too. */
static inline uint32_t grey_of(uint32_t red, uint32_t green, uint32_t blue)
{
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

/* One pixel, whose samples are held in words so that one function serves both depths. */
static ALWAYS_INLINE void convert_pixel(uint32_t out[4], size_t out_channels, const uint32_t in[4], size_t in_channels,
                                        uint32_t opaque)
{
    bool has_colour = in_channels >= 3;
    if (out_channels >= 3) {
        for (size_t c = 0; c < 3; c++)
            out[c] = in[has_colour ? c : 0];
    } else {
        out[0] = has_colour ? grey_of(in[0], in[1], in[2]) : in[0];
    }
    if (out_channels % 2 == 0)
        out[out_channels - 1] = in_channels % 2 == 0 ? in[in_channels - 1] : opaque;
}

static ALWAYS_INLINE void convert_bytes(uint8_t *restrict out, size_t out_channels, const uint8_t *restrict in,
                                        size_t in_channels, size_t count)
{
    for (size_t x = 0; x < count; x++) {
        uint32_t before[4] = {0}, after[4] = {0};
        for (size_t c = 0; c < in_channels; c++)
            before[c] = in[x * in_channels + c];
        convert_pixel(after, out_channels, before, in_channels, UINT8_MAX);
        for (size_t c = 0; c < out_channels; c++)
            out[x * out_channels + c] = (uint8_t)after[c];
    }
}

/* With codec_convert, this gives each pair of channel counts a loop of its own. */
static ALWAYS_INLINE void convert_bytes_from(uint8_t *out, size_t out_channels, const uint8_t *in, size_t in_channels,
                                             size_t count)
{
    if (out_channels == 1)
        convert_bytes(out, 1, in, in_channels, count);
    else if (out_channels == 2)
        convert_bytes(out, 2, in, in_channels, count);
    else if (out_channels == 3)
        convert_bytes(out, 3, in, in_channels, count);
    else
        convert_bytes(out, 4, in, in_channels, count);
}

void codec_convert(uint8_t *out, size_t out_channels, const uint8_t *in, size_t in_channels, size_t count)
{
    assert(out_channels >= 1 && out_channels <= 4 && in_channels >= 1 && in_channels <= 4);
    if (in_channels == out_channels)
        memcpy(out, in, count * in_channels);
    else if (in_channels == 1)
        convert_bytes_from(out, out_channels, in, 1, count);
    else if (in_channels == 2)
        convert_bytes_from(out, out_channels, in, 2, count);
    else if (in_channels == 3)
        convert_bytes_from(out, out_channels, in, 3, count);
    else
        convert_bytes_from(out, out_channels, in, 4, count);
}

void codec_convert16(uint16_t *out, size_t out_channels, const uint16_t *in, size_t in_channels, size_t count)
{
    assert(out_channels >= 1 && out_channels <= 4 && in_channels >= 1 && in_channels <= 4);
    if (in_channels == out_channels) {
        memcpy(out, in, count * in_channels * sizeof *out);
        return;
    }
    for (size_t x = 0; x < count; x++) {
        uint32_t before[4] = {0}, after[4] = {0};
        for (size_t c = 0; c < in_channels; c++)
            before[c] = in[x * in_channels + c];
        convert_pixel(after, out_channels, before, in_channels, UINT16_MAX);
        for (size_t c = 0; c < out_channels; c++)
            out[x * out_channels + c] = (uint16_t)after[c];
    }
}

void palette_init(struct palette *palette)
{
    for (size_t i = 0; i < ARRAY_SIZE(palette->entries); i++)
        memcpy(palette->entries[i], (uint8_t[]){0, 0, 0, UINT8_MAX}, 4);
}

void palette_prepare(struct palette *palette, const struct decoding *decoding)
{
    size_t channels = (size_t)decoding->picture.channels;
    for (size_t i = 0; channels < 3 && i < ARRAY_SIZE(palette->entries); i++) {
        uint8_t *entry = palette->entries[i];
        entry[0] = (uint8_t)(decoding->format.wants_index ? i : grey_of(entry[0], entry[1], entry[2]));
        entry[1] = entry[3];
    }
}

static inline void look_up(const struct palette *palette, uint8_t *out, size_t channels, const uint8_t *indices,
                           size_t count)
{
    for (size_t x = 0; x < count; x++)
        memcpy(out + x * channels, palette->entries[indices[x]], channels);
}

void palette_apply(const struct palette *palette, uint8_t *out, size_t channels, const uint8_t *indices, size_t count)
{
    if (channels == 1)
        look_up(palette, out, 1, indices, count);
    else if (channels == 2)
        look_up(palette, out, 2, indices, count);
    else if (channels == 3)
        look_up(palette, out, 3, indices, count);
    else
        look_up(palette, out, 4, indices, count);
}

void codec_unpack(uint8_t *out, const uint8_t *in, size_t first, size_t count, unsigned bits)
{
    assert(bits == 1 || bits == 2 || bits == 4);
    for (size_t i = 0; i < count; i++) {
        size_t bit = (first + i) * bits;
        out[i] = (uint8_t)(in[bit / 8] >> (8 - bits - bit % 8) & ((1u << bits) - 1));
    }
}
