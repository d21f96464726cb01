/* A rectangle of pixels of any type, and the simple changes to its geometry. Safe on any thread. */
#pragma once

#include "feature/column.h"

/* It borrows its pixels from scratch, the cache or a record, all of which have 64 readable bytes after them. */
struct picture {
    const uint8_t *data;
    int64_t height, width, channels;
    size_t stride; /* bytes from one row to the next */
    tfrd_dtype dtype;
};

struct rectangle {
    int64_t top, left, height, width;
};

static inline size_t picture_pixel_size(const struct picture *picture)
{
    return (size_t)picture->channels * dtype_size(picture->dtype);
}

static inline size_t picture_row_size(const struct picture *picture)
{
    return (size_t)picture->width * picture_pixel_size(picture);
}

static inline size_t picture_size(const struct picture *picture)
{
    return (size_t)picture->height * picture_row_size(picture);
}

static inline bool picture_is_contiguous(const struct picture *picture)
{
    return picture->stride == picture_row_size(picture);
}

/* Makes `picture` the part of itself that `area` names, which lies inside it. */
void picture_narrow(struct picture *picture, struct rectangle area);

/* These change `picture` into the result, which lies in scratch or inside what was there. */

/* What lies outside the picture is zero. */
int picture_crop(struct picture *picture, struct rectangle area, struct row_context *row);
int picture_flip_horizontally(struct picture *picture, struct row_context *row);
int picture_flip_vertically(struct picture *picture, struct row_context *row);
int picture_swap_red_and_blue(struct picture *picture, struct row_context *row);

/* Gives `picture` new memory of this size, and returns it; or NULL with the error set. */
uint8_t *picture_renew(struct picture *picture, int64_t height, int64_t width, struct row_context *row);

/* Writes the rows end to end. */
void picture_copy(uint8_t *out, const struct picture *picture);
