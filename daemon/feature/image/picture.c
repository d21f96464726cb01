#include "feature/image/picture.h"

#include <assert.h>

uint8_t *picture_renew(struct picture *picture, int64_t height, int64_t width, struct row_context *row)
{
    uint8_t *data = row_take(row, (uint64_t)height * (uint64_t)width, picture_pixel_size(picture));
    picture->data = data;
    picture->height = height;
    picture->width = width;
    picture->stride = picture_row_size(picture);
    return data;
}

void picture_copy(uint8_t *out, const struct picture *picture)
{
    size_t row_size = picture_row_size(picture);
    for (size_t y = 0; y < (size_t)picture->height; y++)
        memcpy(out + y * row_size, picture->data + y * picture->stride, row_size);
}

void picture_narrow(struct picture *picture, struct rectangle area)
{
    assert(area.top >= 0 && area.top + area.height <= picture->height);
    assert(area.left >= 0 && area.left + area.width <= picture->width);
    picture->data += (size_t)area.top * picture->stride + (size_t)area.left * picture_pixel_size(picture);
    picture->height = area.height;
    picture->width = area.width;
}

int picture_crop(struct picture *picture, struct rectangle area, struct row_context *row)
{
    int64_t top = CLAMP(area.top, 0, picture->height);
    int64_t left = CLAMP(area.left, 0, picture->width);
    int64_t bottom = CLAMP(area.top + area.height, top, picture->height);
    int64_t right = CLAMP(area.left + area.width, left, picture->width);
    picture_narrow(picture, (struct rectangle){top, left, bottom - top, right - left});
    if (picture->height == area.height && picture->width == area.width)
        return TFRD_OK;

    struct picture inside = *picture;
    uint8_t *out = picture_renew(picture, area.height, area.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    memset(out, 0, picture_size(picture));
    if (picture_size(&inside) == 0)
        return TFRD_OK;
    out += (size_t)(top - area.top) * picture->stride + (size_t)(left - area.left) * picture_pixel_size(picture);
    for (size_t y = 0; y < (size_t)inside.height; y++)
        memcpy(out + y * picture->stride, inside.data + y * inside.stride, picture_row_size(&inside));
    return TFRD_OK;
}

int picture_flip_horizontally(struct picture *picture, struct row_context *row)
{
    struct picture in = *picture;
    uint8_t *out = picture_renew(picture, in.height, in.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    size_t pixel_size = picture_pixel_size(picture);
    for (size_t y = 0; y < (size_t)in.height; y++)
        row->kernels->reverse_pixels(out + y * picture->stride, in.data + y * in.stride, (size_t)in.width, pixel_size);
    return TFRD_OK;
}

int picture_flip_vertically(struct picture *picture, struct row_context *row)
{
    struct picture in = *picture;
    uint8_t *out = picture_renew(picture, in.height, in.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    for (size_t y = 0; y < (size_t)in.height; y++)
        memcpy(out + y * picture->stride, in.data + ((size_t)in.height - 1 - y) * in.stride, picture->stride);
    return TFRD_OK;
}

/* Inlined for each common `size` of a sample, so that the copies become single moves. */
static inline void swap_row(uint8_t *out, const uint8_t *in, size_t row_size, size_t pixel_size, size_t size)
{
    memcpy(out, in, row_size);
    for (size_t at = 0; at < row_size; at += pixel_size) {
        memcpy(out + at, in + at + 2 * size, size);
        memcpy(out + at + 2 * size, in + at, size);
    }
}

int picture_swap_red_and_blue(struct picture *picture, struct row_context *row)
{
    if (picture->channels < 3)
        return row_fail(row, "the image has no colours");
    struct picture in = *picture;
    uint8_t *out = picture_renew(picture, in.height, in.width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    size_t row_size = picture->stride, pixel_size = picture_pixel_size(picture), size = dtype_size(picture->dtype);
    for (size_t y = 0; y < (size_t)in.height; y++, out += row_size) {
        const uint8_t *line = in.data + y * in.stride;
        if (size == 1)
            swap_row(out, line, row_size, pixel_size, 1);
        else if (size == 4)
            swap_row(out, line, row_size, pixel_size, 4);
        else
            swap_row(out, line, row_size, pixel_size, size);
    }
    return TFRD_OK;
}
