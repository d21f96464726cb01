/* An image file of any format to pixels. The codecs print nothing, and their memory comes from the row's scratch.
 * Safe on any thread. */
#pragma once

#include "feature/image/codec/codec.h"

#define DECODE_BUILD_ADVICE "  install giflib and libwebp with their headers, and build it again"

/* GIF and WebP are options of the build. */
bool decode_has_format(enum image_format format);

/* Reads the header, and holds the image to max_pixels. `encoded` may lie in a mapping. */
int decode_header(struct image_header *header, struct bytes encoded, struct row_context *row);

/* The type and the channels of what a format gives, with no size yet. */
struct picture decode_empty_picture(const struct pixel_format *format);

/* Leaves just `decoding->area` in `decoding->picture`. Whether it fails does not depend on the area. */
int decode_image(struct decoding *decoding);

/* About the most scratch that decoding takes for an image of this many pixels, with its result. */
uint64_t decode_working_bytes(const struct pixel_format *format, uint64_t pixels, uint64_t stored_pixel_size);

/* Decodes all of an image, only to find what is wrong with it. `mending` gets what had to be made good, or NULL. */
int decode_check(struct bytes encoded, const char **mending, struct row_context *row);
