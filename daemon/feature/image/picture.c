#include "feature/image/picture.h"

uint8_t *picture_renew(struct picture *picture, int64_t height, int64_t width, struct row_context *row)
{
    uint8_t *data = row_take(row, (uint64_t)height * (uint64_t)width, picture_pixel_size(picture));
    picture->data = data;
    picture->height = height;
    picture->width = width;
    picture->stride = (size_t)width * picture_pixel_size(picture);
    return data;
}

void picture_copy(uint8_t *out, const struct picture *picture)
{
    size_t row_size = (size_t)picture->width * picture_pixel_size(picture);
    for (size_t y = 0; y < (size_t)picture->height; y++)
        memcpy(out + y * row_size, picture->data + y * picture->stride, row_size);
}

int picture_crop(struct picture *picture, struct rectangle area, struct row_context *row)
{
    size_t pixel = picture_pixel_size(picture);
    int64_t top = CLAMP(area.top, 0, picture->height), bottom = CLAMP(area.top + area.height, top, picture->height);
    int64_t left = CLAMP(area.left, 0, picture->width), right = CLAMP(area.left + area.width, left, picture->width);
    struct picture inside = *picture;
    inside.data += (size_t)top * picture->stride + (size_t)left * pixel;
    inside.height = bottom - top;
    inside.width = right - left;
    *picture = inside;
    if (inside.height == area.height && inside.width == area.width)
        return TFRD_OK;

    uint8_t *out = picture_renew(picture, area.height, area.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    memset(out, 0, picture_size(picture));
    for (int64_t y = 0; inside.width && y < inside.height; y++)
        memcpy(out + (size_t)(top - area.top + y) * picture->stride + (size_t)(left - area.left) * pixel,
               inside.data + (size_t)y * inside.stride, (size_t)inside.width * pixel);
    return TFRD_OK;
}

/* Inlined for each common `pixel`, so that the copies become single moves. */
static inline void flip_row(uint8_t *out, const uint8_t *in, size_t width, size_t pixel)
{
    for (size_t x = 0; x < width; x++)
        memcpy(out + x * pixel, in + (width - 1 - x) * pixel, pixel);
}

int picture_flip(struct picture *picture, struct row_context *row)
{
    struct picture before = *picture;
    size_t pixel = picture_pixel_size(picture), width = (size_t)picture->width;
    uint8_t *out = picture_renew(picture, before.height, before.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (const uint8_t *in = before.data; before.height--; in += before.stride, out += picture->stride) {
        if (pixel == 1)
            flip_row(out, in, width, 1);
        else if (pixel == 3)
            flip_row(out, in, width, 3);
        else
            flip_row(out, in, width, pixel);
    }
    return TFRD_OK;
}

static inline void swap_row(uint8_t *out, const uint8_t *in, size_t bytes, size_t pixel, size_t size)
{
    memcpy(out, in, bytes);
    for (size_t at = 0; at < bytes; at += pixel) {
        memcpy(out + at, in + at + 2 * size, size);
        memcpy(out + at + 2 * size, in + at, size);
    }
}

int picture_swap_red_and_blue(struct picture *picture, struct row_context *row)
{
    struct picture before = *picture;
    size_t pixel = picture_pixel_size(picture), size = dtype_size(picture->dtype);
    if (picture->channels < 3)
        return row_fail(row, "the image has no colours");
    uint8_t *out = picture_renew(picture, before.height, before.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (const uint8_t *in = before.data; before.height--; in += before.stride, out += picture->stride) {
        if (size == 1)
            swap_row(out, in, picture->stride, pixel, 1);
        else if (size == 4)
            swap_row(out, in, picture->stride, pixel, 4);
        else
            swap_row(out, in, picture->stride, pixel, size);
    }
    return TFRD_OK;
}
