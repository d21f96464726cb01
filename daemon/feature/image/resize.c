#include "feature/image/resize.h"

#include <assert.h>
#include <math.h>

#include "feature/convert.h"

struct resizing {
    struct picture in;
    struct taps down, across;
    uint8_t *out;
    size_t out_stride;
    struct row_context *row;
};

/* A tap past the last row has no weight, so any row serves for it. */
static const uint8_t *tap_row(const struct picture *picture, const struct taps *down, size_t y, size_t t)
{
    return picture->data + MIN(down->first[y] + t, (size_t)picture->height - 1) * picture->stride;
}

static void point_at_taps(const uint8_t **rows, const struct picture *picture, const struct taps *down, size_t y)
{
    for (size_t t = 0; t < down->taps; t++)
        rows[t] = tap_row(picture, down, y, t);
}

/* The CPU's own prefetcher loses the thread at the end of each row of a crop. */
static void prefetch_rows(const struct picture *picture, size_t from, size_t to)
{
    size_t row_size = picture_row_size(picture);
    for (size_t y = from; y < MIN(to, (size_t)picture->height); y++) {
        for (size_t at = 0; at < row_size + 63; at += 64)
            __builtin_prefetch(picture->data + y * picture->stride + at);
    }
}

/* Down first, into a strip of rows that stays in the CPU's cache, and then across. */
static int triangle_bytes(const struct resizing *resizing)
{
    const struct picture *in = &resizing->in;
    struct row_context *row = resizing->row;
    struct kernel_taps down, across;
    if (taps_round_triangle(&down, &resizing->down, row) || taps_round_triangle(&across, &resizing->across, row))
        return TFRD_ERROR_LIMIT;
    size_t channels = (size_t)in->channels, count = picture_row_size(in);
    size_t stride = round_up(count + across.taps * channels + KERNEL_STRIP_SLACK, 32);
    int16_t *middle = row_take(row, KERNEL_STRIP_ROWS * stride, sizeof *middle);
    const uint8_t **rows = row_take(row, down.taps, sizeof *rows);
    if (!middle || !rows)
        return TFRD_ERROR_LIMIT;
    memset(middle, 0, KERNEL_STRIP_ROWS * stride * sizeof *middle);

    for (size_t top = 0; top < down.count; top += KERNEL_STRIP_ROWS) {
        for (size_t y = top; y < MIN(top + KERNEL_STRIP_ROWS, down.count); y++) {
            const int16_t *weights = down.weights + y * down.taps;
            size_t taps = down.taps;
            while (taps > 2 && weights[taps - 1] == 0 && weights[taps - 2] == 0)
                taps -= 2;
            if (y + KERNEL_STRIP_ROWS < down.count) {
                const uint32_t *later = down.first + y + KERNEL_STRIP_ROWS;
                prefetch_rows(in, MAX(later[-1] + down.taps, later[0]), later[0] + down.taps);
            }
            point_at_taps(rows, in, &resizing->down, y);
            row->kernels->blend_rows(middle + (y - top) * stride, rows, weights, taps, count);
        }
        row->kernels->blend_columns(resizing->out + top * resizing->out_stride, middle, stride, &across, channels);
    }
    return TFRD_OK;
}

/* Across first, rounded to bytes, and then down, as Pillow does. */
static int cubic_bytes(const struct resizing *resizing)
{
    const struct picture *in = &resizing->in;
    struct row_context *row = resizing->row;
    struct kernel_cubic_taps down, across;
    if (taps_round_cubic(&down, &resizing->down, row) || taps_round_cubic(&across, &resizing->across, row))
        return TFRD_ERROR_LIMIT;
    size_t channels = (size_t)in->channels, count = picture_row_size(in);
    size_t line_size = count + across.taps * channels + KERNEL_STRIP_SLACK;
    struct picture middle = *in;
    uint8_t *narrowed = picture_renew(&middle, in->height, (int64_t)across.count, row);
    uint8_t *line = row_take(row, line_size, 1);
    const uint8_t **rows = row_take(row, down.taps, sizeof *rows);
    if (!narrowed || !line || !rows)
        return TFRD_ERROR_LIMIT;

    memset(line, 0, line_size);
    for (size_t y = 0; y < (size_t)in->height; y++) {
        memcpy(line, in->data + y * in->stride, count);
        row->kernels->cubic_columns(narrowed + y * middle.stride, line, &across, channels);
    }
    for (size_t y = 0; y < down.count; y++) {
        point_at_taps(rows, &middle, &resizing->down, y);
        row->kernels->cubic_rows(resizing->out + y * resizing->out_stride, rows, down.weights + y * down.taps,
                                 down.taps, resizing->out_stride);
    }
    return TFRD_OK;
}

/* Here and below, weights of 0 are passed over: they may lie outside the picture, and 0 times infinity is not 0. */
static void blend_across(double *out, const double *in, const struct taps *across, size_t channels)
{
    for (size_t x = 0; x < across->count; x++) {
        const double *weights = across->weights + x * across->taps;
        for (size_t c = 0; c < channels; c++) {
            double sum = 0;
            for (size_t t = 0; t < across->taps; t++)
                sum += weights[t] ? weights[t] * in[(across->first[x] + t) * channels + c] : 0;
            *out++ = sum;
        }
    }
}

/* `line` is room for one row as doubles. */
static void blend_down(double *out, const struct picture *in, const struct taps *down, size_t y, double *line)
{
    size_t count = (size_t)(in->width * in->channels);
    memset(out, 0, count * sizeof *out);
    for (size_t t = 0; t < down->taps; t++) {
        double weight = down->weights[y * down->taps + t];
        if (!weight)
            continue;
        convert(line, TFRD_FLOAT64, tap_row(in, down, y, t), in->dtype, count);
        for (size_t i = 0; i < count; i++)
            out[i] += weight * line[i];
    }
}

/* The cubic overshoots at edges, so integers stop at the ends of their type. */
static void round_and_clamp(double *numbers, size_t count, tfrd_dtype dtype, bool clamps)
{
    int bits = dtype == TFRD_BOOL ? 1 : 8 * (int)dtype_size(dtype);
    bool is_signed = convert_fits(-1, dtype) && dtype != TFRD_BOOL;
    double low = is_signed ? -ldexp(1, bits - 1) : 0;
    double high = floor(nextafter(ldexp(1, bits - is_signed), 0));
    for (size_t i = 0; i < count; i++)
        numbers[i] = round(clamps ? CLAMP(numbers[i], low, high) : numbers[i]);
}

static int store_numbers(uint8_t *out, tfrd_dtype dtype, double *numbers, size_t count, bool clamps,
                         struct row_context *row)
{
    if (!dtype_is_float(dtype))
        round_and_clamp(numbers, count, dtype, clamps);
    if (convert(out, dtype, numbers, TFRD_FLOAT64, count) != count)
        return row_fail(row, "a blended value does not fit %s; use nearest", dtype_name(dtype));
    return TFRD_OK;
}

static int triangle_numbers(const struct resizing *resizing)
{
    const struct picture *in = &resizing->in;
    size_t channels = (size_t)in->channels, count = (size_t)in->width * channels;
    size_t out_count = resizing->across.count * channels;
    double *middle = row_take(resizing->row, count, sizeof *middle);
    double *line = row_take(resizing->row, MAX(count, out_count), sizeof *line);
    int code = middle && line ? TFRD_OK : TFRD_ERROR_LIMIT;
    for (size_t y = 0; !code && y < resizing->down.count; y++) {
        blend_down(middle, in, &resizing->down, y, line);
        blend_across(line, middle, &resizing->across, channels);
        code =
            store_numbers(resizing->out + y * resizing->out_stride, in->dtype, line, out_count, false, resizing->row);
    }
    return code;
}

/* Like cubic_bytes, it rounds to the picture's type between the passes. */
static int cubic_numbers(const struct resizing *resizing)
{
    const struct picture *in = &resizing->in;
    struct row_context *row = resizing->row;
    size_t channels = (size_t)in->channels, count = (size_t)in->width * channels;
    size_t out_count = resizing->across.count * channels;
    struct picture middle = *in;
    uint8_t *narrowed = picture_renew(&middle, in->height, (int64_t)resizing->across.count, row);
    double *line = row_take(row, MAX(count, out_count), sizeof *line);
    double *sums = row_take(row, out_count, sizeof *sums);
    int code = narrowed && line && sums ? TFRD_OK : TFRD_ERROR_LIMIT;
    for (size_t y = 0; !code && y < (size_t)in->height; y++) {
        convert(line, TFRD_FLOAT64, in->data + y * in->stride, in->dtype, count);
        blend_across(sums, line, &resizing->across, channels);
        code = store_numbers(narrowed + y * middle.stride, in->dtype, sums, out_count, true, row);
    }
    for (size_t y = 0; !code && y < resizing->down.count; y++) {
        blend_down(sums, &middle, &resizing->down, y, line);
        code = store_numbers(resizing->out + y * resizing->out_stride, in->dtype, sums, out_count, true, row);
    }
    return code;
}

/* Inlined for each common `pixel_size`, so that the copies become single moves. */
static inline void pick_pixels(uint8_t *out, const uint8_t *in, const uint32_t *places, size_t count, size_t pixel_size)
{
    for (size_t x = 0; x < count; x++)
        memcpy(out + x * pixel_size, in + places[x] * pixel_size, pixel_size);
}

static int pick_nearest(const struct resizing *resizing)
{
    const struct taps *across = &resizing->across;
    size_t pixel_size = picture_pixel_size(&resizing->in);
    for (size_t y = 0; y < resizing->down.count; y++) {
        const uint8_t *line = tap_row(&resizing->in, &resizing->down, y, 0);
        uint8_t *out = resizing->out + y * resizing->out_stride;
        if (pixel_size == 1)
            pick_pixels(out, line, across->first, across->count, 1);
        else if (pixel_size == 3)
            pick_pixels(out, line, across->first, across->count, 3);
        else if (pixel_size == 4)
            pick_pixels(out, line, across->first, across->count, 4);
        else
            pick_pixels(out, line, across->first, across->count, pixel_size);
    }
    return TFRD_OK;
}

int picture_resize(struct picture *picture, const struct resize_axis *down, const struct resize_axis *across,
                   struct row_context *row)
{
    assert(down->filter == across->filter && !down->is_reversed);
    struct resizing resizing = {.in = *picture, .row = row};
    /* The kernels write whole strips. */
    resizing.out =
        picture_renew(picture, (int64_t)round_up((uint64_t)down->count, KERNEL_STRIP_ROWS), across->count, row);
    resizing.out_stride = picture->stride;
    picture->height = down->count;
    if (!resizing.out || taps_init(&resizing.down, down, row) || taps_init(&resizing.across, across, row))
        return TFRD_ERROR_LIMIT;

    bool is_bytes = picture->dtype == TFRD_UINT8;
    if (down->filter == FILTER_NEAREST)
        return pick_nearest(&resizing);
    if (down->filter == FILTER_BICUBIC)
        return is_bytes ? cubic_bytes(&resizing) : cubic_numbers(&resizing);
    return is_bytes ? triangle_bytes(&resizing) : triangle_numbers(&resizing);
}
