/* Resizes with a triangle filter, one axis after the other. Widened by the reduction it is Pillow's bilinear; at its
 * narrowest it is TensorFlow's. uint8 goes through integers and the rest through doubles, so every CPU agrees. */
#include <math.h>

#include "feature/convert.h"
#include "feature/image/picture.h"

struct filter_taps {
    struct kernel_taps fixed;
    const double *weights; /* what `fixed` was rounded from */
};

/* Rounds the running sum, so that the weights add up exactly and no error gathers. */
static void round_weights(int16_t *fixed, double *weights, size_t count, double total)
{
    double sum = 0;
    int32_t given = 0;
    for (size_t t = 0; t < count; t++) {
        sum += weights[t] /= total;
        fixed[t] = (int16_t)((int32_t)(sum * (1 << KERNEL_WEIGHT_BITS) + 0.5) - given);
        given += fixed[t];
    }
}

static int make_taps(struct filter_taps *taps, int64_t in, int64_t out, enum filter filter, struct row_context *row)
{
    double scale = (double)in / (double)out, reach = filter == FILTER_ANTIALIAS ? MAX(scale, 1) : 1;
    size_t count = round_up((uint64_t)ceil(2 * reach), 2);
    uint32_t *first = row_take(row, (uint64_t)out, sizeof *first);
    int16_t *fixed = row_take(row, (uint64_t)out * count, sizeof *fixed);
    double *weights = row_take(row, (uint64_t)out * count, sizeof *weights);
    if (!first || !fixed || !weights)
        return TFRD_ERROR_LIMIT;
    *taps = (struct filter_taps){{(size_t)out, count, first, fixed}, weights};

    for (int64_t i = 0; i < out; i++, weights += count, fixed += count) {
        double centre = ((double)i + 0.5) * scale - 0.5, total = 0;
        first[i] = centre < reach ? 0 : (uint32_t)MIN((int64_t)(centre - reach) + 1, in - 1);
        for (size_t t = 0; t < count; t++) {
            double at = (double)(first[i] + t), weight = 1 - fabs(at - centre) / reach;
            total += weights[t] = at < (double)in && weight > 0 ? weight : 0;
        }
        round_weights(fixed, weights, count, total);
    }
    return TFRD_OK;
}

static const uint8_t *tap_row(const struct picture *picture, const struct kernel_taps *taps, size_t y, size_t t)
{
    return picture->data + MIN(taps->first[y] + t, (size_t)picture->height - 1) * picture->stride;
}

static int blend_bytes(uint8_t *out, const struct picture *in, const struct kernel_taps *down,
                       const struct kernel_taps *across, struct row_context *row)
{
    size_t channels = (size_t)in->channels, count = (size_t)in->width * channels;
    size_t spare = across->taps * channels + 16;
    int16_t *middle = row_take(row, count + spare, sizeof *middle);
    const uint8_t **rows = row_take(row, down->taps, sizeof *rows);
    if (!middle || !rows)
        return TFRD_ERROR_LIMIT;
    memset(middle + count, 0, spare * sizeof *middle);
    for (size_t y = 0; y < down->count; y++, out += across->count * channels) {
        for (size_t t = 0; t < down->taps; t++)
            rows[t] = tap_row(in, down, y, t);
        row->kernels->blend_rows(middle, rows, down->weights + y * down->taps, down->taps, count);
        row->kernels->blend_columns(out, middle, across, channels);
    }
    return TFRD_OK;
}

/* Weights of 0 are passed over: they may lie outside the picture, and 0 times infinity is not 0. */
static void blend_across(double *out, const double *in, const struct filter_taps *across, size_t channels, bool rounds)
{
    const struct kernel_taps *taps = &across->fixed;
    for (size_t x = 0; x < taps->count; x++) {
        const double *weights = across->weights + x * taps->taps;
        for (size_t c = 0; c < channels; c++) {
            double sum = 0;
            for (size_t t = 0; t < taps->taps; t++)
                sum += weights[t] ? weights[t] * in[(taps->first[x] + t) * channels + c] : 0;
            *out++ = rounds ? round(sum) : sum;
        }
    }
}

static int blend_numbers(uint8_t *out, const struct picture *in, const struct filter_taps *down,
                         const struct filter_taps *across, struct row_context *row)
{
    size_t count = (size_t)(in->width * in->channels), out_count = across->fixed.count * (size_t)in->channels;
    double *middle = row_take(row, count, sizeof *middle), *line = row_take(row, MAX(count, out_count), sizeof *line);
    if (!middle || !line)
        return TFRD_ERROR_LIMIT;
    for (size_t y = 0; y < down->fixed.count; y++, out += out_count * dtype_size(in->dtype)) {
        memset(middle, 0, count * sizeof *middle);
        for (size_t t = 0; t < down->fixed.taps; t++) {
            double weight = down->weights[y * down->fixed.taps + t];
            if (!weight)
                continue;
            convert(line, TFRD_FLOAT64, tap_row(in, &down->fixed, y, t), in->dtype, count);
            for (size_t i = 0; i < count; i++)
                middle[i] += weight * line[i];
        }
        blend_across(line, middle, across, (size_t)in->channels, !dtype_is_float(in->dtype));
        if (convert(out, in->dtype, line, TFRD_FLOAT64, out_count) != out_count)
            return row_fail(row, "a blended value does not fit %s; use nearest", dtype_name(in->dtype));
    }
    return TFRD_OK;
}

static size_t nearest(int64_t i, int64_t in, int64_t out)
{
    return (size_t)((2 * i + 1) * in / (2 * out));
}

static int pick_nearest(uint8_t *out, const struct picture *in, int64_t height, int64_t width, struct row_context *row)
{
    size_t pixel = picture_pixel_size(in), *offsets = row_take(row, (uint64_t)width, sizeof *offsets);
    if (!offsets)
        return TFRD_ERROR_LIMIT;
    for (int64_t x = 0; x < width; x++)
        offsets[x] = nearest(x, in->width, width) * pixel;
    for (int64_t y = 0; y < height; y++) {
        const uint8_t *line = in->data + nearest(y, in->height, height) * in->stride;
        for (int64_t x = 0; x < width; x++, out += pixel) {
            if (pixel == 1)
                *out = line[offsets[x]];
            else
                memcpy(out, line + offsets[x], pixel);
        }
    }
    return TFRD_OK;
}

int picture_resize(struct picture *picture, int64_t height, int64_t width, enum filter filter, struct row_context *row)
{
    struct picture in = *picture;
    if (height == in.height && width == in.width)
        return TFRD_OK;
    uint8_t *out = picture_renew(picture, height, width, row);
    if (!out)
        return TFRD_ERROR_LIMIT;
    if (filter == FILTER_NEAREST)
        return pick_nearest(out, &in, height, width, row);
    struct filter_taps down, across;
    if (make_taps(&down, in.height, height, filter, row) || make_taps(&across, in.width, width, filter, row))
        return TFRD_ERROR_LIMIT;
    return in.dtype == TFRD_UINT8 ? blend_bytes(out, &in, &down.fixed, &across.fixed, row)
                                  : blend_numbers(out, &in, &down, &across, row);
}
