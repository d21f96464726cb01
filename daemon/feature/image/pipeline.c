#include "feature/image/pipeline.h"

#include <inttypes.h>

#include "base/random.h"
#include "feature/image/decode.h"

static int apply_stages(const struct pipeline *pipeline, size_t from, size_t to, struct picture *picture,
                        struct row_context *row)
{
    int code = TFRD_OK;
    for (size_t i = from; !code && i < to; i++)
        code = stage_apply(&pipeline->stages[i], picture, row);
    return code;
}

static int read_header(struct bytes encoded, struct image_header *header, struct row_context *row)
{
    if (encoded.size == 0)
        return row_fail(row, "the image is empty");
    if (!content_is_jpeg(encoded) && !content_is_png(encoded))
        return row_fail(row, "these %zu bytes are neither JPEG nor PNG", encoded.size);
    if (!content_image_header(encoded, header))
        return row_fail(row, "the image's header is cut or broken");
    row->is_too_large =
        (uint64_t)header->height * header->width > row->limits->pixels || (header->height | header->width) > INT32_MAX;
    if (row->is_too_large)
        return error_set(row->error, TFRD_ERROR_LIMIT,
                         "the image claims %" PRIu32 " x %" PRIu32 " pixels, above the limit of %" PRIu64 "\n"
                         "  if that is meant, raise max_pixels in the daemon's configuration",
                         header->height, header->width, row->limits->pixels);
    return TFRD_OK;
}

/* Decodes `encoded`, which is a copy, and applies the first `stages`. */
static int decode(const struct pipeline *pipeline, struct bytes encoded, struct image_header header, size_t stages,
                  struct picture *picture, struct row_context *row)
{
    struct decode_request request = {encoded,           header.height,        header.width, pipeline->channels,
                                     pipeline->is_fast, pipeline->wants_index};
    if (!(request.pixels = picture_renew(picture, header.height, header.width, row)) ||
        !(request.row = row_take(row, header.width, 4)))
        return TFRD_ERROR_LIMIT;
    row->counters->decodes++;
    int code = (content_is_jpeg(encoded) ? decode_jpeg : decode_png)(&request, row->error);
    return code ? code : apply_stages(pipeline, 0, stages, picture, row);
}

/* Finds after how many stages, none of them random, the picture is smallest, and gives it that size. */
static size_t choose_cached_stage(const struct pipeline *pipeline, struct image_header header, struct picture *picture)
{
    int64_t height = picture->height = header.height, width = picture->width = header.width;
    size_t best = 0;
    for (size_t i = 0; i < pipeline->stage_count && !stage_is_random(&pipeline->stages[i]); i++) {
        stage_resize(&pipeline->stages[i], &height, &width);
        if (height * width <= picture->height * picture->width) {
            best = i + 1;
            picture->height = height;
            picture->width = width;
        }
    }
    picture->stride = (size_t)picture->width * pipeline->channels;
    return best;
}

/* Gives the image after `*stages` stages. If it lies in the cache, the row holds its entry. */
static int obtain(const struct pipeline *pipeline, struct bytes encoded, uint64_t place, struct picture *picture,
                  size_t *stages, struct row_context *row)
{
    struct image_header header;
    int code = read_header(encoded, &header, row);
    if (code)
        return code;
    *picture = (struct picture){.dtype = TFRD_UINT8, .channels = pipeline->channels};
    *stages = choose_cached_stage(pipeline, header, picture);
    uint64_t size =
        (uint64_t)header.height << 32 | header.width; /* in the key, so that an entry has the size we expect */
    struct cache_key key = {row->index, random_derive(random_derive(pipeline->recipes[*stages], place), size)};

    struct cache_entry *entry = row->cache ? image_cache_find(row->cache, key) : NULL;
    if (!entry) {
        uint8_t *copy = row_take(row, encoded.size, 1);
        if (!copy)
            return TFRD_ERROR_LIMIT;
        encoded.data = memcpy(copy, encoded.data, encoded.size);
        entry = row->cache ? image_cache_claim(row->cache, key, picture_size(picture)) : NULL;
    }
    row->held = entry;
    if (entry && entry->is_ready) {
        row->counters->hits++;
        picture->data = entry->pixels;
        return TFRD_OK;
    }
    code = decode(pipeline, encoded, header, *stages, picture, row);
    if (entry && !code)
        picture_copy(entry->pixels, picture);
    if (entry)
        image_cache_settle(row->cache, entry, !code);
    return code;
}

/* Takes item `i` of the value through the whole pipeline. */
static int make_picture(const struct pipeline *pipeline, const struct value *value, uint64_t i, struct picture *picture,
                        struct row_context *row)
{
    size_t done = 0;
    if (pipeline->decodes) {
        cache_entry_release(row->held);
        row->held = NULL;
        int code = obtain(pipeline, ((const struct bytes *)value->data)[i], i, picture, &done, row);
        if (code)
            return code;
    } else {
        const int64_t *shape = value->shape + pipeline->lead;
        *picture = (struct picture){NULL, shape[0], shape[1], value->axes > pipeline->lead + 2 ? shape[2] : 1,
                                    .dtype = value->dtype};
        if (picture_size(picture) == 0 || (picture->height | picture->width) > INT32_MAX)
            return row_fail(row, "the image is empty, or too long");
        picture->stride = (size_t)picture->width * picture_pixel_size(picture);
        picture->data = value->data + i * picture_size(picture);
    }
    return apply_stages(pipeline, done, pipeline->stage_count, picture, row);
}

int pipeline_run(const struct op *op, struct value *value, struct row_context *row)
{
    const struct pipeline *pipeline = op->settings;
    const struct form_axis *axis = pipeline->result.axis + pipeline->lead;
    bool has_channels = pipeline->result.axes > pipeline->lead + 2;
    struct picture first = {value->data, axis[0].size.min, axis[1].size.min, has_channels ? axis[2].size.min : 1,
                            .dtype = pipeline->result.dtype};
    uint64_t count = value_items(value, pipeline->lead);
    uint8_t *out = NULL;
    for (uint64_t i = 0; i < count; i++) {
        struct picture picture;
        int code = make_picture(pipeline, value, i, &picture, row);
        if (code)
            return code;
        if (i == 0)
            first = picture;
        if (picture.height != first.height || picture.width != first.width)
            return row_fail(row, "the images of the record are of unlike sizes\n  add resize(h, w) or a crop");
        if (count == 1 && picture.stride * (size_t)picture.height == picture_size(&picture))
            break;
        uint64_t elements = count * (picture_size(&first) / dtype_size(first.dtype));
        if (!out && !(out = row_place(row, op->is_final, elements, first.dtype)))
            return TFRD_ERROR_LIMIT;
        picture_copy(out + i * picture_size(&first), &picture);
    }
    value->data = out ? out : first.data;
    value->dtype = first.dtype;
    value->axes = pipeline->lead;
    value_add_axis(value, first.height, NULL);
    value_add_axis(value, first.width, NULL);
    if (has_channels)
        value_add_axis(value, first.channels, NULL);
    return TFRD_OK;
}
