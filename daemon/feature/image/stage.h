/* One geometric step, with torchvision's meaning. A random one draws from the seed, the epoch, the record and its own
 * kind alone, so that an image and its mask move together. Safe on any thread. */
#pragma once

#include "feature/image/picture.h"

/* Draws depend on these numbers. */
enum stage_kind {
    STAGE_RESIZE,
    STAGE_RESIZE_SHORTER, /* to `height` */
    STAGE_CENTER_CROP,
    STAGE_BGR,
    STAGE_RANDOM_CROP,
    STAGE_RANDOM_RESIZED_CROP,
    STAGE_RANDOM_FLIP,
};

struct stage {
    enum stage_kind kind;
    enum filter filter;
    int64_t height, width, padding, seed;
    double chance;            /* of a flip */
    double area[2], ratio[2]; /* the ranges of random_resized_crop */
};

static inline bool stage_is_random(const struct stage *stage)
{
    return stage->kind >= STAGE_RANDOM_CROP;
}

/* Turns the size of a picture, which is not empty, into that of the result. */
void stage_resize(const struct stage *stage, int64_t *height, int64_t *width);

int stage_apply(const struct stage *stage, struct picture *picture, struct row_context *row);
