/* One geometric step, with torchvision's meaning. A random one draws from the seed, the epoch, the record and its own
 * kind alone, so that an image and its mask move together. Safe on any thread. */
#pragma once

#include "feature/image/moves.h"

enum stage_kind {
    STAGE_BGR,
    STAGE_CENTER_CROP,
    STAGE_RANDOM_CROP,
    STAGE_RANDOM_FLIP,
    STAGE_RANDOM_FLIP_VERTICAL,
    STAGE_RANDOM_RESIZED_CROP,
    STAGE_RESIZE,
    STAGE_RESIZE_SHORTER, /* to `height` */
};

struct stage {
    enum stage_kind kind;
    enum filter filter;
    int64_t height, width, padding, seed;
    double chance;            /* of a flip */
    double area[2], ratio[2]; /* the ranges of random_resized_crop */
};

/* The size of an image between two stages. A JPEG that was decoded at a fraction of its size keeps its full size here,
 * so that it draws and is cropped as its mask is. The first resize ends the reduction. */
struct frame {
    int64_t height, width;
    unsigned reduction; /* 1, 2, 4 or 8: the picture holds one pixel for this many, each way */
};

static inline int64_t frame_reduce(const struct frame *frame, int64_t size)
{
    return (size + frame->reduction - 1) / frame->reduction;
}

bool stage_is_random(const struct stage *stage);
bool stage_resamples(const struct stage *stage);

/* Turns the frame of a picture, which is not empty, into that of the result. */
void stage_reframe(const struct stage *stage, struct frame *frame);

/* The greatest reduction after which the first resize among the stages still enlarges nothing, whatever is drawn. */
unsigned stages_allowed_reduction(const struct stage *stages, size_t count, int64_t height, int64_t width);

/* Makes the stage's draws for the row, adds its moves to the list, and updates the frame. */
int stage_add_moves(const struct stage *stage, struct frame *frame, struct moves *moves, struct row_context *row);
