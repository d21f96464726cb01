#include "feature/image/stage.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"

#define CROP_ATTEMPTS 10

void stage_resize(const struct stage *stage, int64_t *height, int64_t *width)
{
    if (stage->kind == STAGE_RESIZE_SHORTER) {
        int64_t *shorter = *width <= *height ? width : height, *longer = *width <= *height ? height : width;
        *longer = MIN(stage->height * *longer / *shorter, INT32_MAX);
        *shorter = stage->height;
    } else if (stage->kind != STAGE_BGR && stage->kind != STAGE_RANDOM_FLIP) {
        *height = stage->height;
        *width = stage->width;
    }
}

/* Half of the margin, with a half going to the even side as in Python; padding puts its larger half last. */
static int64_t centred(int64_t size, int64_t wanted)
{
    return size < wanted ? -((wanted - size) / 2) : (int64_t)nearbyint((double)(size - wanted) / 2);
}

static int random_crop(const struct stage *stage, struct picture *picture, struct random *random,
                       struct row_context *row)
{
    int64_t spare_rows = picture->height + 2 * stage->padding - stage->height;
    int64_t spare_columns = picture->width + 2 * stage->padding - stage->width;
    if (spare_rows < 0 || spare_columns < 0)
        return row_fail(row, "the image is %" PRId64 " x %" PRId64 ", smaller than the crop\n  put a resize before it",
                        picture->height, picture->width);
    int64_t top = (int64_t)random_below(random, (uint64_t)spare_rows + 1) - stage->padding;
    int64_t left = (int64_t)random_below(random, (uint64_t)spare_columns + 1) - stage->padding;
    return picture_crop(picture, (struct rectangle){top, left, stage->height, stage->width}, row);
}

/* Uniform in the logarithm. Square roots are exact on every machine, which exp and log are not. */
static double draw_ratio(const double range[2], struct random *random)
{
    double ratio = range[0], root = range[1] / range[0];
    for (uint64_t bits = random_next(random), i = 0; i < 24; i++, bits >>= 1) {
        root = sqrt(root);
        ratio *= bits & 1 ? root : 1;
    }
    return ratio;
}

static struct rectangle draw_area(const struct stage *stage, int64_t height, int64_t width, struct random *random)
{
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double share = stage->area[0] + (stage->area[1] - stage->area[0]) * random_unit(random);
        double area = (double)height * (double)width * share, ratio = draw_ratio(stage->ratio, random);
        int64_t w = (int64_t)nearbyint(sqrt(area * ratio)), h = (int64_t)nearbyint(sqrt(area / ratio));
        if (w < 1 || w > width || h < 1 || h > height)
            continue;
        int64_t top = (int64_t)random_below(random, (uint64_t)(height - h + 1));
        return (struct rectangle){top, (int64_t)random_below(random, (uint64_t)(width - w + 1)), h, w};
    }
    int64_t h = CLAMP((int64_t)nearbyint((double)width / stage->ratio[0]), 1, height);
    int64_t w = CLAMP((int64_t)nearbyint((double)height * stage->ratio[1]), 1, width);
    return (struct rectangle){(height - h) / 2, (width - w) / 2, h, w};
}

int stage_apply(const struct stage *stage, struct picture *picture, struct row_context *row)
{
    uint64_t key = random_derive(random_derive(row->epoch_key, row->index), stage->kind);
    struct random random = {random_derive(key, (uint64_t)stage->seed)};
    int64_t height = picture->height, width = picture->width;
    stage_resize(stage, &height, &width);
    int code = TFRD_OK;
    switch (stage->kind) {
    case STAGE_RANDOM_RESIZED_CROP:
        code = picture_crop(picture, draw_area(stage, picture->height, picture->width, &random), row);
        /* fall through */
    case STAGE_RESIZE:
    case STAGE_RESIZE_SHORTER:
        return code ? code : picture_resize(picture, height, width, stage->filter, row);
    case STAGE_CENTER_CROP:
        return picture_crop(
            picture,
            (struct rectangle){centred(picture->height, height), centred(picture->width, width), height, width}, row);
    case STAGE_BGR:
        return picture_swap_red_and_blue(picture, row);
    case STAGE_RANDOM_CROP:
        return random_crop(stage, picture, &random, row);
    case STAGE_RANDOM_FLIP:
        return random_unit(&random) < stage->chance ? picture_flip(picture, row) : TFRD_OK;
    }
    return code;
}
