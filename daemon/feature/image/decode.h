/* JPEG and PNG to rows of uint8. The codecs print nothing. Safe on any thread.
 * The input must not lie in a mapping: a fault inside a codec could not be undone. */
#pragma once

#include "proto/error.h"
#include "record/content.h"

struct decode_request {
    struct bytes encoded;
    uint32_t height, width; /* as content_image_header found them */
    uint32_t channels;      /* grey, grey and alpha, RGB or RGBA */
    bool is_fast;           /* TensorFlow's defaults in place of Pillow's */
    bool wants_index;       /* a PNG's palette indices or grey levels, as stored */
    uint8_t *pixels;        /* out: height * width * channels */
    uint8_t *row;           /* room for 4 * width bytes */
};

int decode_jpeg(const struct decode_request *request, tfrd_error *error);
int decode_png(const struct decode_request *request, tfrd_error *error);

/* Turns one row of RGBA into `channels`, with Pillow's weights for grey. */
static inline void decode_narrow(uint8_t *out, const uint8_t *rgba, size_t width, unsigned channels)
{
    for (size_t x = 0; x < width; x++, rgba += 4, out += channels) {
        if (channels >= 3) {
            memcpy(out, rgba, channels);
            continue;
        }
        out[0] = (uint8_t)((rgba[0] * 19595 + rgba[1] * 38470 + rgba[2] * 7471 + 0x8000) >> 16);
        if (channels == 2)
            out[1] = rgba[3];
    }
}
