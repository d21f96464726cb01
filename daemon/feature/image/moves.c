#include "feature/image/moves.h"

#include <assert.h>

void moves_init(struct moves *moves, int64_t height, int64_t width)
{
    moves->height = height;
    moves->width = width;
    moves->count = 0;
}

static struct move *add_move(struct moves *moves, enum move_kind kind, struct rectangle area)
{
    assert(moves->count < ARRAY_SIZE(moves->items) && area.height > 0 && area.width > 0);
    struct move *move = &moves->items[moves->count++];
    *move = (struct move){.kind = kind, .in_height = moves->height, .in_width = moves->width, .area = area};
    moves->height = area.height;
    moves->width = area.width;
    return move;
}

void moves_add_crop(struct moves *moves, struct rectangle area)
{
    add_move(moves, MOVE_CROP, area);
}

void moves_add_resize(struct moves *moves, int64_t height, int64_t width, enum filter filter)
{
    if (height != moves->height || width != moves->width)
        add_move(moves, MOVE_RESIZE, (struct rectangle){0, 0, height, width})->filter = filter;
}

void moves_add(struct moves *moves, enum move_kind kind)
{
    struct move *last = moves->count ? &moves->items[moves->count - 1] : NULL;
    if (kind == MOVE_FLIP_HORIZONTALLY && last && last->kind == MOVE_RESIZE)
        last->is_flipped = !last->is_flipped;
    else
        add_move(moves, kind, (struct rectangle){0, 0, moves->height, moves->width});
}

static struct resize_axis axis_down(const struct move *move)
{
    return (struct resize_axis){move->filter, move->in_height, move->area.height, move->makes.top, move->makes.height};
}

static struct resize_axis axis_across(const struct move *move)
{
    return (struct resize_axis){move->filter,     move->in_width,    move->area.width,
                                move->makes.left, move->makes.width, move->is_flipped};
}

/* Cuts a span to the input. One that lies wholly outside keeps the nearest pixel, so that no picture is empty. */
static void clip_span(int64_t *start, int64_t *count, int64_t size)
{
    int64_t end = CLAMP(*start + *count, 1, size);
    *start = CLAMP(*start, 0, size - 1);
    *count = end - *start;
}

static struct rectangle find_needs(const struct move *move)
{
    struct rectangle needs = move->makes;
    switch (move->kind) {
    case MOVE_CROP:
        needs.top += move->area.top;
        needs.left += move->area.left;
        clip_span(&needs.top, &needs.height, move->in_height);
        clip_span(&needs.left, &needs.width, move->in_width);
        break;
    case MOVE_RESIZE: {
        struct resize_axis down = axis_down(move), across = axis_across(move);
        resize_axis_inputs(&down, &needs.top, &needs.height);
        resize_axis_inputs(&across, &needs.left, &needs.width);
        break;
    }
    case MOVE_FLIP_HORIZONTALLY:
        needs.left = move->in_width - needs.left - needs.width;
        break;
    case MOVE_FLIP_VERTICALLY:
        needs.top = move->in_height - needs.top - needs.height;
        break;
    case MOVE_SWAP_RED_AND_BLUE:
        break;
    }
    return needs;
}

struct rectangle moves_finish(struct moves *moves)
{
    struct rectangle wanted = {0, 0, moves->height, moves->width};
    for (size_t i = moves->count; i > 0; i--) {
        struct move *move = &moves->items[i - 1];
        move->makes = wanted;
        move->needs = find_needs(move);
        wanted = move->needs;
    }
    return wanted;
}

static int make_move(const struct move *move, struct picture *picture, struct row_context *row)
{
    assert(picture->height == move->needs.height && picture->width == move->needs.width);
    switch (move->kind) {
    case MOVE_CROP: {
        struct rectangle area = move->makes;
        area.top += move->area.top - move->needs.top;
        area.left += move->area.left - move->needs.left;
        return picture_crop(picture, area, row);
    }
    case MOVE_RESIZE: {
        struct resize_axis down = axis_down(move), across = axis_across(move);
        return picture_resize(picture, &down, &across, row);
    }
    case MOVE_FLIP_HORIZONTALLY:
        return picture_flip_horizontally(picture, row);
    case MOVE_FLIP_VERTICALLY:
        return picture_flip_vertically(picture, row);
    case MOVE_SWAP_RED_AND_BLUE:
        return picture_swap_red_and_blue(picture, row);
    }
    return TFRD_OK;
}

int moves_make(const struct moves *moves, struct picture *picture, struct row_context *row)
{
    int code = TFRD_OK;
    for (size_t i = 0; !code && i < moves->count; i++)
        code = make_move(&moves->items[i], picture, row);
    return code;
}
