/* Tells an image file's format, size and kind of pixels from its first bytes, with no decoding. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

enum image_format { IMAGE_NONE, IMAGE_JPEG, IMAGE_PNG, IMAGE_BMP, IMAGE_GIF, IMAGE_WEBP, IMAGE_FORMAT_COUNT };

struct image_header {
    enum image_format format;
    uint32_t height, width;
    uint32_t channels; /* as stored; 3 for a palette's colours */
    uint32_t bits;     /* of one sample, or of one index into the palette */
    bool has_palette;
    bool has_alpha; /* a channel of it, or colours that are marked as transparent */
};

/* As people write it, such as "WebP". */
const char *image_format_name(enum image_format format);

/* In lower case, for JSON; NULL for IMAGE_NONE. */
const char *image_format_word(enum image_format format);

enum image_format image_format_of(struct bytes string);

/* Fails unless it is an image whose header can be read and gives it some pixels. Sets `format` either way. */
bool image_header_read(struct image_header *header, struct bytes string);
