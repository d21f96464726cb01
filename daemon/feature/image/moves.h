/* The way of one image through some stages, once its size is known and every draw is made: a list of plain moves.
 *
 * Followed backward, the list tells which pixels each move must make and which must be decoded. Followed forward, it
 * makes only those. The result is the same as if every move had made its whole picture. Safe on any thread. */
#pragma once

#include "feature/image/resize.h"

enum move_kind { MOVE_CROP, MOVE_RESIZE, MOVE_FLIP_HORIZONTALLY, MOVE_FLIP_VERTICALLY, MOVE_SWAP_RED_AND_BLUE };

struct move {
    enum move_kind kind;
    int64_t in_height, in_width;
    struct rectangle area;         /* a crop's place in its input; for any other move, the size of its result */
    enum filter filter;            /* of a resize */
    bool is_flipped;               /* a resize that also flips horizontally */
    struct rectangle needs, makes; /* the parts of its input and of its result that count; set by moves_finish */
};

struct moves {
    int64_t height, width; /* of the picture after the moves so far */
    size_t count;
    struct move items[2 * EXPRESSION_MAX_STEPS];
};

void moves_init(struct moves *moves, int64_t height, int64_t width);

/* `area` may reach outside the picture, which is zero there. */
void moves_add_crop(struct moves *moves, struct rectangle area);
void moves_add_resize(struct moves *moves, int64_t height, int64_t width, enum filter filter);

/* Adds a move that keeps the size. */
void moves_add(struct moves *moves, enum move_kind kind);

/* Ends the list, and returns the part of the first picture that the result depends on. It is never empty. */
struct rectangle moves_finish(struct moves *moves);

/* `picture` holds just that part, and becomes the result. */
int moves_make(const struct moves *moves, struct picture *picture, struct row_context *row);
