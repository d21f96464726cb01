#include "feature/image/decode.h"

#include <assert.h>
#include <inttypes.h>

int decode_header(struct image_header *header, struct bytes encoded, struct row_context *row)
{
    if (encoded.size == 0)
        return row_fail(row, "the image is empty");
    if (!image_header_read(header, encoded)) {
        if (header->format == IMAGE_NONE)
            return row_fail(row, "these %zu bytes are neither JPEG nor PNG, BMP, GIF or WebP", encoded.size);
        return row_fail(row, "the image's header is cut or broken");
    }
    uint64_t pixels = (uint64_t)header->height * header->width;
    if (pixels <= row->limits->pixels && MAX(header->height, header->width) <= INT32_MAX)
        return TFRD_OK;
    row->is_too_large = true;
    return error_set(row->error, TFRD_ERROR_LIMIT,
                     "the image claims %" PRIu32 " x %" PRIu32 " pixels, above the limit of %" PRIu64 "\n"
                     "  if that is meant, raise max_pixels in the daemon's configuration",
                     header->height, header->width, row->limits->pixels);
}

struct picture decode_empty_picture(const struct pixel_format *format)
{
    return (struct picture){.dtype = format->dtype, .channels = format->channels};
}

/* Multiplying by 257 keeps white white. */
static int widen_to_16_bits(struct picture *picture, struct row_context *row)
{
    struct picture narrow = *picture;
    picture->dtype = TFRD_UINT16;
    uint16_t *out = (uint16_t *)picture_renew(picture, narrow.height, narrow.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    size_t count = picture_row_size(&narrow);
    for (size_t y = 0; y < (size_t)narrow.height; y++) {
        for (size_t i = 0; i < count; i++)
            *out++ = (uint16_t)(narrow.data[y * narrow.stride + i] * 257);
    }
    return TFRD_OK;
}

static int (*const codecs[IMAGE_FORMAT_COUNT])(struct decoding *) = {
    [IMAGE_JPEG] = codec_jpeg, [IMAGE_PNG] = codec_png, [IMAGE_BMP] = codec_bmp,
#ifdef TFRD_WITH_GIF
    [IMAGE_GIF] = codec_gif,
#endif
#ifdef TFRD_WITH_WEBP
    [IMAGE_WEBP] = codec_webp,
#endif
};

bool decode_has_format(enum image_format format)
{
    return codecs[format] != NULL;
}

int decode_image(struct decoding *decoding)
{
    const struct image_header *header = &decoding->header;
    const struct pixel_format *format = &decoding->format;
    assert(decoding->reduction == 1 || header->format == IMAGE_JPEG);
    decoding->picture = (struct picture){.dtype = TFRD_UINT8, .channels = format->channels};
    if (format->dtype == TFRD_FLOAT32) {
        if (header->format != IMAGE_PNG || header->channels != 4 || header->bits != 8)
            return codec_fail(decoding, "it is not an 8-bit RGBA PNG, in which TFDS stores a float32 image");
        decoding->picture.channels = 4;
    }
    /* No fault of the record, so on_error="skip" does not pass over it. */
    if (!decode_has_format(header->format))
        return error_set(decoding->row->error, TFRD_ERROR_USAGE,
                         "the image is a %s, and this tfrd was built without that format\n" DECODE_BUILD_ADVICE,
                         image_format_name(header->format));
    int code = codecs[header->format](decoding);
    if (code)
        return code;

    struct rectangle area = decoding->area;
    area.top -= decoding->top;
    area.left -= decoding->left;
    picture_narrow(&decoding->picture, area);
    if (format->dtype == TFRD_UINT16 && decoding->picture.dtype == TFRD_UINT8)
        return widen_to_16_bits(&decoding->picture, decoding->row);
    decoding->picture.dtype = format->dtype;
    decoding->picture.channels = format->channels;
    return TFRD_OK;
}

uint64_t decode_working_bytes(const struct pixel_format *format, uint64_t pixels, uint64_t stored_pixel_size)
{
    return CODEC_TABLE_BYTES + pixels * (stored_pixel_size + format->channels * dtype_size(format->dtype));
}

int decode_check(struct bytes encoded, const char **mending, struct row_context *row)
{
    struct decoding decoding = {.size = encoded.size, .format = {.channels = 3, .dtype = TFRD_UINT8}, .reduction = 1};
    decoding.row = row;
    int code = decode_header(&decoding.header, encoded, row);
    if (code)
        return code;
    decoding.file = row_take(row, encoded.size, 1);
    if (!decoding.file)
        return TFRD_ERROR_LIMIT;
    memcpy(decoding.file, encoded.data, encoded.size);
    decoding.area = (struct rectangle){0, 0, decoding.header.height, decoding.header.width};
    code = decode_image(&decoding);
    *mending = decoding.mending;
    return code;
}
