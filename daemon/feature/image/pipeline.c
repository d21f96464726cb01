#include "feature/image/pipeline.h"

#include <assert.h>

#include "base/random.h"

/* One encoded image on its way through a pipeline. */
struct passage {
    const struct pipeline *pipeline;
    struct row_context *row;
    struct bytes encoded; /* may lie in a mapping */
    struct decoding decoding;
    struct frame frame; /* as decoded */

    /* Where the cache keeps it: after these stages, with this frame. */
    size_t kept_stages;
    struct frame kept_frame;
};

static int plan_moves(struct moves *moves, const struct pipeline *pipeline, size_t from, size_t to, struct frame frame,
                      struct row_context *row)
{
    moves_init(moves, frame_reduce(&frame, frame.height), frame_reduce(&frame, frame.width));
    int code = TFRD_OK;
    for (size_t i = from; !code && i < to; i++)
        code = stage_add_moves(&pipeline->stages[i], &frame, moves, row);
    return code;
}

/* Takes a whole picture through the stages from `from` on. */
static int finish_picture(const struct pipeline *pipeline, size_t from, struct frame frame, struct picture *picture,
                          struct row_context *row)
{
    struct moves moves;
    int code = plan_moves(&moves, pipeline, from, pipeline->stage_count, frame, row);
    if (code)
        return code;
    picture_narrow(picture, moves_finish(&moves));
    return moves_make(&moves, picture, row);
}

static int copy_file(struct passage *passage)
{
    passage->decoding.size = passage->encoded.size;
    passage->decoding.file = row_take(passage->row, passage->encoded.size, 1);
    if (!passage->decoding.file)
        return TFRD_ERROR_LIMIT;
    memcpy(passage->decoding.file, passage->encoded.data, passage->encoded.size);
    return TFRD_OK;
}

/* Decodes as much of the copied file as the first `stages` need, and applies them. */
static int decode_through(struct passage *passage, size_t stages, struct picture *picture)
{
    struct row_context *row = passage->row;
    struct moves moves;
    int code = plan_moves(&moves, passage->pipeline, 0, stages, passage->frame, row);
    if (code)
        return code;
    passage->decoding.area = moves_finish(&moves);
    code = decode_image(&passage->decoding);
    if (!code) {
        *picture = passage->decoding.picture;
        code = moves_make(&moves, picture, row);
    }
    if (code != TFRD_ERROR_LIMIT) /* which is tried again with more scratch */
        row->counters->decodes++;
    if (!code && passage->decoding.mending)
        row->mending = passage->decoding.mending;
    return code;
}

static int64_t frame_pixels(const struct frame *frame)
{
    return frame_reduce(frame, frame->height) * frame_reduce(frame, frame->width);
}

/* The cache keeps an image where it is smallest, before any random stage. */
static void choose_kept_stage(struct passage *passage)
{
    const struct pipeline *pipeline = passage->pipeline;
    struct frame frame = passage->frame;
    passage->kept_frame = frame;
    passage->kept_stages = 0;
    for (size_t i = 0; i < pipeline->stage_count && !stage_is_random(&pipeline->stages[i]); i++) {
        stage_reframe(&pipeline->stages[i], &frame);
        if (frame_pixels(&frame) <= frame_pixels(&passage->kept_frame)) {
            passage->kept_stages = i + 1;
            passage->kept_frame = frame;
        }
    }
}

/* The picture that the cache keeps, with no pixels yet. */
static struct picture kept_picture(const struct passage *passage)
{
    struct picture picture = decode_empty_picture(&passage->pipeline->format);
    picture.height = frame_reduce(&passage->kept_frame, passage->kept_frame.height);
    picture.width = frame_reduce(&passage->kept_frame, passage->kept_frame.width);
    picture.stride = picture_row_size(&picture);
    return picture;
}

/* The frame is in the key, so that an entry has the size that we expect. */
static struct cache_key key_of(const struct passage *passage, uint64_t place)
{
    uint64_t recipe = random_derive(passage->pipeline->recipes[passage->kept_stages], place);
    recipe = random_derive(recipe, (uint64_t)passage->frame.height << 32 | (uint64_t)passage->frame.width);
    return (struct cache_key){passage->row->index, random_derive(recipe, passage->frame.reduction)};
}

/* Fills an entry that this worker has claimed, and leaves the same pixels in `picture`. */
static int fill_entry(struct passage *passage, struct cache_entry *entry, struct picture *picture)
{
    int code = decode_through(passage, passage->kept_stages, picture);
    if (!code) {
        picture_copy(entry->pixels, picture);
        entry->mending = passage->decoding.mending;
    }
    image_cache_settle(passage->row->cache, entry, code == TFRD_OK);
    return code;
}

/* The row holds the entry, which the result may point into. */
static int pass_through_cache(struct passage *passage, uint64_t place, struct picture *picture)
{
    const struct pipeline *pipeline = passage->pipeline;
    struct row_context *row = passage->row;
    choose_kept_stage(passage);
    *picture = kept_picture(passage);
    struct cache_key key = key_of(passage, place);
    bool is_claimed;
    row->held = image_cache_find(row->cache, key, &is_claimed);
    if (is_claimed && row->may_put_off && place == 0)
        return TFRD_AGAIN;
    if (!row->held) {
        if (copy_file(passage))
            return TFRD_ERROR_LIMIT;
        row->held = image_cache_claim(row->cache, key, picture_size(picture));
    }
    if (!row->held)
        return decode_through(passage, pipeline->stage_count, picture);

    if (row->held->state == CACHE_ENTRY_READY) {
        row->counters->hits++;
        picture->data = row->held->pixels;
        if (row->held->mending)
            row->mending = row->held->mending;
    } else {
        int code = fill_entry(passage, row->held, picture);
        if (code)
            return code;
    }
    return finish_picture(pipeline, passage->kept_stages, passage->kept_frame, picture, row);
}

static int decode_picture(const struct pipeline *pipeline, struct bytes encoded, uint64_t place,
                          struct picture *picture, struct row_context *row)
{
    cache_entry_release(row->held);
    row->held = NULL;
    struct passage passage = {pipeline, row, encoded, {.format = pipeline->format, .reduction = 1, .row = row}};
    struct image_header *header = &passage.decoding.header;
    int code = decode_header(header, encoded, row);
    if (code)
        return code;
    if (pipeline->is_draft && header->format == IMAGE_JPEG)
        passage.decoding.reduction =
            stages_allowed_reduction(pipeline->stages, pipeline->stage_count, header->height, header->width);
    passage.frame = (struct frame){header->height, header->width, passage.decoding.reduction};
    if (row->cache)
        return pass_through_cache(&passage, place, picture);
    if (copy_file(&passage))
        return TFRD_ERROR_LIMIT;
    return decode_through(&passage, pipeline->stage_count, picture);
}

/* Takes item `i` of the value through the whole pipeline. */
static int make_picture(const struct pipeline *pipeline, const struct value *value, uint64_t i, struct picture *picture,
                        struct row_context *row)
{
    if (pipeline->decodes)
        return decode_picture(pipeline, ((const struct bytes *)value->data)[i], i, picture, row);
    const int64_t *shape = value->shape + pipeline->lead;
    bool has_channels = value->axes > pipeline->lead + 2;
    *picture = (struct picture){.height = shape[0], .width = shape[1], .channels = has_channels ? shape[2] : 1};
    picture->dtype = value->dtype;
    if (picture_size(picture) == 0 || MAX(picture->height, picture->width) > INT32_MAX)
        return row_fail(row, "the image is empty, or too long");
    picture->stride = picture_row_size(picture);
    picture->data = value->data + i * picture_size(picture);
    return finish_picture(pipeline, 0, (struct frame){picture->height, picture->width, 1}, picture, row);
}

/* Lays `count` pictures end to end, of which `result` is the first, and points `result` at them. The scratch of each
 * further picture is used again for the next. */
static int gather_pictures(const struct op *op, const struct value *value, uint64_t count, struct picture *result,
                           struct row_context *row)
{
    size_t size = picture_size(result);
    uint8_t *out = row_place(row, op->is_final, count * (size / dtype_size(result->dtype)), result->dtype);
    if (!out)
        return TFRD_ERROR_LIMIT;
    picture_copy(out, result);
    result->data = out;
    size_t mark = scratch_mark(row->scratch);
    for (uint64_t i = 1; i < count; i++) {
        struct picture picture;
        int code = make_picture(op->settings, value, i, &picture, row);
        if (code)
            return code;
        if (picture.height != result->height || picture.width != result->width)
            return row_fail(row, "the images of the record are of unlike sizes\n  add resize(h, w) or a crop");
        picture_copy(out + i * size, &picture);
        scratch_rewind(row->scratch, mark);
    }
    return TFRD_OK;
}

int pipeline_run(const struct op *op, struct value *value, struct row_context *row)
{
    const struct pipeline *pipeline = op->settings;
    const struct form_axis *axis = pipeline->result.axis + pipeline->lead;
    bool has_channels = pipeline->result.axes > pipeline->lead + 2;
    uint64_t count = value_items(value, pipeline->lead);

    /* A record with no images still has a shape. */
    struct picture result = {value->data, axis[0].size.min, axis[1].size.min, has_channels ? axis[2].size.min : 1};
    int code = count ? make_picture(pipeline, value, 0, &result, row) : TFRD_OK;
    if (!code && count && (count > 1 || !picture_is_contiguous(&result)))
        code = gather_pictures(op, value, count, &result, row);
    if (code)
        return code;
    assert(count == 0 || result.dtype == pipeline->result.dtype);
    value->data = result.data;
    value->dtype = pipeline->result.dtype;
    value->axes = pipeline->lead;
    value_add_axis(value, result.height, NULL);
    value_add_axis(value, result.width, NULL);
    if (has_channels)
        value_add_axis(value, result.channels, NULL);
    return TFRD_OK;
}
