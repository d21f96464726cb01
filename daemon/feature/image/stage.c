#include "feature/image/stage.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#include "base/random.h"

#define CROP_ATTEMPTS 10
#define LARGEST_REDUCTION 8

/* A salt keys a stage's draws, so it never changes, and a new stage takes a new one. */
static const struct stage_traits {
    uint64_t salt;
    bool is_random, resamples, keeps_size;
} traits[] = {
    [STAGE_RESIZE] = {.salt = 0, .resamples = true},
    [STAGE_RESIZE_SHORTER] = {.salt = 1, .resamples = true},
    [STAGE_CENTER_CROP] = {.salt = 2},
    [STAGE_BGR] = {.salt = 3, .keeps_size = true},
    [STAGE_RANDOM_CROP] = {.salt = 4, .is_random = true},
    [STAGE_RANDOM_RESIZED_CROP] = {.salt = 5, .is_random = true, .resamples = true},
    [STAGE_RANDOM_FLIP] = {.salt = 6, .is_random = true, .keeps_size = true},
    [STAGE_RANDOM_FLIP_VERTICAL] = {.salt = 7, .is_random = true, .keeps_size = true},
};

bool stage_is_random(const struct stage *stage)
{
    return traits[stage->kind].is_random;
}

bool stage_resamples(const struct stage *stage)
{
    return traits[stage->kind].resamples;
}

void stage_reframe(const struct stage *stage, struct frame *frame)
{
    if (stage->kind == STAGE_RESIZE_SHORTER) {
        bool is_tall = frame->width <= frame->height;
        int64_t *shorter = is_tall ? &frame->width : &frame->height;
        int64_t *longer = is_tall ? &frame->height : &frame->width;
        assert(*shorter > 0);
        *longer = MIN(stage->height * *longer / *shorter, INT32_MAX);
        *shorter = stage->height;
    } else if (!traits[stage->kind].keeps_size) {
        frame->height = stage->height;
        frame->width = stage->width;
    }
    if (stage_resamples(stage))
        frame->reduction = 1;
}

/* What random_resized_crop takes when no attempt fits: the middle, cut to the nearest ratio that is allowed. */
static struct rectangle fallback_area(const struct stage *stage, const struct frame *frame)
{
    int64_t height = CLAMP((int64_t)nearbyint((double)frame->width / stage->ratio[0]), 1, frame->height);
    int64_t width = CLAMP((int64_t)nearbyint((double)frame->height * stage->ratio[1]), 1, frame->width);
    return (struct rectangle){(frame->height - height) / 2, (frame->width - width) / 2, height, width};
}

/* The least height and the least width that a resampling stage may take its result from. */
static struct frame least_source(const struct stage *stage, struct frame frame)
{
    if (stage->kind != STAGE_RANDOM_RESIZED_CROP)
        return frame;
    double area = (double)frame.height * (double)frame.width * stage->area[0];
    struct rectangle fallback = fallback_area(stage, &frame);
    frame.height = MIN((int64_t)sqrt(area / stage->ratio[1]), fallback.height);
    frame.width = MIN((int64_t)sqrt(area * stage->ratio[0]), fallback.width);
    return frame;
}

unsigned stages_allowed_reduction(const struct stage *stages, size_t count, int64_t height, int64_t width)
{
    struct frame frame = {height, width, 1};
    for (const struct stage *stage = stages; stage < stages + count; stage++) {
        struct frame source = least_source(stage, frame);
        stage_reframe(stage, &frame);
        if (!stage_resamples(stage))
            continue;
        unsigned reduction = LARGEST_REDUCTION;
        while (reduction > 1 && (source.height < frame.height * reduction || source.width < frame.width * reduction))
            reduction /= 2;
        return reduction;
    }
    return 1;
}

/* Half of the margin, with a half going to the even side as in Python; padding puts its larger half last. */
static int64_t centred(int64_t size, int64_t wanted)
{
    if (size < wanted)
        return -((wanted - size) / 2);
    return (int64_t)nearbyint((double)(size - wanted) / 2);
}

static int draw_crop(struct rectangle *area, const struct stage *stage, const struct frame *frame,
                     struct random *random, struct row_context *row)
{
    int64_t spare_rows = frame->height + 2 * stage->padding - stage->height;
    int64_t spare_columns = frame->width + 2 * stage->padding - stage->width;
    if (spare_rows < 0 || spare_columns < 0)
        return row_fail(row, "the image is %" PRId64 " x %" PRId64 ", smaller than the crop\n  put a resize before it",
                        frame->height, frame->width);
    int64_t top = (int64_t)random_below(random, (uint64_t)spare_rows + 1) - stage->padding;
    int64_t left = (int64_t)random_below(random, (uint64_t)spare_columns + 1) - stage->padding;
    *area = (struct rectangle){top, left, stage->height, stage->width};
    return TFRD_OK;
}

/* Uniform in the logarithm. Square roots are exact on every machine, which exp and log are not. */
static double draw_ratio(const double range[2], struct random *random)
{
    double ratio = range[0], root = range[1] / range[0];
    uint64_t bits = random_next(random);
    for (int i = 0; i < 24; i++) {
        root = sqrt(root);
        ratio *= bits >> i & 1 ? root : 1;
    }
    return ratio;
}

static struct rectangle draw_area(const struct stage *stage, const struct frame *frame, struct random *random)
{
    for (int attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        double share = stage->area[0] + (stage->area[1] - stage->area[0]) * random_unit(random);
        double area = (double)frame->height * (double)frame->width * share;
        double ratio = draw_ratio(stage->ratio, random);
        int64_t height = (int64_t)nearbyint(sqrt(area / ratio));
        int64_t width = (int64_t)nearbyint(sqrt(area * ratio));
        if (width < 1 || width > frame->width || height < 1 || height > frame->height)
            continue;
        int64_t top = (int64_t)random_below(random, (uint64_t)(frame->height - height + 1));
        int64_t left = (int64_t)random_below(random, (uint64_t)(frame->width - width + 1));
        return (struct rectangle){top, left, height, width};
    }
    return fallback_area(stage, frame);
}

/* The nearest place in the reduced picture. A span that lay inside the image stays inside. */
static int64_t reduce_start(const struct frame *frame, int64_t start, int64_t count, int64_t size)
{
    int64_t reduced = (int64_t)floor((double)start / frame->reduction + 0.5);
    if (start + count > size)
        return reduced;
    return MIN(reduced, frame_reduce(frame, size) - frame_reduce(frame, count));
}

static void add_crop(struct moves *moves, const struct frame *frame, struct rectangle area)
{
    if (frame->reduction > 1)
        area = (struct rectangle){reduce_start(frame, area.top, area.height, frame->height),
                                  reduce_start(frame, area.left, area.width, frame->width),
                                  frame_reduce(frame, area.height), frame_reduce(frame, area.width)};
    moves_add_crop(moves, area);
}

int stage_add_moves(const struct stage *stage, struct frame *frame, struct moves *moves, struct row_context *row)
{
    assert(moves->height == frame_reduce(frame, frame->height) && moves->width == frame_reduce(frame, frame->width));
    uint64_t key = random_derive(random_derive(row->epoch_key, row->index), traits[stage->kind].salt);
    struct random random = {random_derive(key, (uint64_t)stage->seed)};
    struct rectangle area = {0, 0, stage->height, stage->width};
    switch (stage->kind) {
    case STAGE_BGR:
        moves_add(moves, MOVE_SWAP_RED_AND_BLUE);
        break;
    case STAGE_CENTER_CROP:
        area.top = centred(frame->height, stage->height);
        area.left = centred(frame->width, stage->width);
        add_crop(moves, frame, area);
        break;
    case STAGE_RANDOM_CROP:
        if (draw_crop(&area, stage, frame, &random, row))
            return TFRD_ERROR_DATA;
        add_crop(moves, frame, area);
        break;
    case STAGE_RANDOM_FLIP:
    case STAGE_RANDOM_FLIP_VERTICAL:
        if (random_unit(&random) < stage->chance)
            moves_add(moves, stage->kind == STAGE_RANDOM_FLIP ? MOVE_FLIP_HORIZONTALLY : MOVE_FLIP_VERTICALLY);
        break;
    case STAGE_RANDOM_RESIZED_CROP:
        add_crop(moves, frame, draw_area(stage, frame, &random));
        break;
    case STAGE_RESIZE:
    case STAGE_RESIZE_SHORTER:
        break;
    }
    stage_reframe(stage, frame);
    if (stage_resamples(stage))
        moves_add_resize(moves, frame->height, frame->width, stage->filter);
    return TFRD_OK;
}
