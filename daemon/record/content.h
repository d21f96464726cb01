/* Tells what a byte string holds from its first bytes, with no decoding. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"

struct image_header {
    uint32_t height, width, channels;
};

bool content_is_jpeg(struct bytes string);
bool content_is_png(struct bytes string);

/* Whether it starts as printable UTF-8. */
bool content_is_text(struct bytes string);

/* Fails unless it is a JPEG or PNG whose header can be read. */
bool content_image_header(struct bytes string, struct image_header *header);
