#include <assert.h>

#include "base/macro.h"
#include "kernel/band.h"
#include "kernel/plain.h"

/* Whichever of the three is nearest to left + up - corner. Written so that it compiles to no branch. */
static inline int paeth(int left, int up, int corner)
{
    int low = MIN(left, up), high = MAX(left, up);
    int threshold = 3 * corner - left - up;
    int unless_high = high <= threshold ? low : corner;
    return threshold <= low ? high : unless_high;
}

/* Unfilters the bytes from `from` up to `to`. What lies to the left of a row is zero. */
static void unfilter_span(uint8_t *row, const uint8_t *restrict above, size_t from, size_t to, size_t pixel_size)
{
    enum kernel_filter filter = row[-1];
    size_t i = from;
    for (; i < MIN(pixel_size, to); i++) {
        if (filter == KERNEL_FILTER_AVERAGE)
            row[i] += above[i] / 2;
        else if (filter == KERNEL_FILTER_UP || filter == KERNEL_FILTER_PAETH)
            row[i] += above[i];
    }
    switch (filter) {
    case KERNEL_FILTER_NONE:
        break;
    case KERNEL_FILTER_LEFT:
        for (; i < to; i++)
            row[i] += row[i - pixel_size];
        break;
    case KERNEL_FILTER_UP:
        for (; i < to; i++)
            row[i] += above[i];
        break;
    case KERNEL_FILTER_AVERAGE:
        for (; i < to; i++)
            row[i] += (row[i - pixel_size] + above[i]) / 2;
        break;
    case KERNEL_FILTER_PAETH:
        for (; i < to; i++)
            row[i] += paeth(row[i - pixel_size], above[i], above[i - pixel_size]);
        break;
    }
}

void plain_unfilter(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size)
{
    for (size_t y = 0; y < count; y++) {
        uint8_t *row = rows + y * (size + 1) + 1;
        unfilter_span(row, above, 0, size, pixel_size);
        above = row;
    }
}

/* A band costs the same whatever its filters, and rows that need nothing from the left are quick by themselves. */
static bool is_worth_a_band(const uint8_t *rows, size_t stride)
{
    size_t serial = 0;
    for (size_t r = 0; r < BAND_ROWS; r++)
        serial += rows[r * stride] != KERNEL_FILTER_NONE && rows[r * stride] != KERNEL_FILTER_UP;
    return serial >= 2;
}

static uint32_t ones_if(bool condition)
{
    return condition ? UINT32_MAX : 0;
}

/* `done` is where the row's last unfiltered pixel starts. */
static void start_lane(struct band_lanes *lanes, size_t r, const uint8_t *row, const uint8_t *above, size_t done)
{
    enum kernel_filter filter = row[-1];
    lanes->left[r] = load32(row + done);
    lanes->corner[r] = load32(above + done);
    lanes->uses_left[r] = ones_if(filter == KERNEL_FILTER_PAETH || filter == KERNEL_FILTER_LEFT);
    lanes->uses_up[r] = ones_if(filter == KERNEL_FILTER_PAETH || filter == KERNEL_FILTER_UP);
    lanes->uses_corner[r] = ones_if(filter == KERNEL_FILTER_PAETH);
    lanes->averages[r] = ones_if(filter == KERNEL_FILTER_AVERAGE);
}

/* The triangles at both ends of the band are done a row at a time. */
static void unfilter_band(uint8_t *rows, const uint8_t *above, size_t size, size_t pixel_size,
                          void (*run_steps)(const struct band *))
{
    size_t stride = size + 1, start = BAND_ROWS * pixel_size, end = size - size % (BAND_RUN * pixel_size);
    struct band band = {rows + 1 + start, above + start, stride - pixel_size, end - start, pixel_size};
    for (size_t r = 0; r < BAND_ROWS; r++) {
        uint8_t *row = rows + r * stride + 1;
        const uint8_t *before = r ? row - stride : above;
        unfilter_span(row, before, 0, start - r * pixel_size, pixel_size);
        start_lane(&band.lanes, r, row, before, start - (r + 1) * pixel_size);
    }
    run_steps(&band);
    for (size_t r = 0; r < BAND_ROWS; r++) {
        uint8_t *row = rows + r * stride + 1;
        unfilter_span(row, r ? row - stride : above, end - r * pixel_size, size, pixel_size);
    }
}

void unfilter_in_bands(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size,
                       void (*run_steps)(const struct band *))
{
    assert(size % pixel_size == 0);
    size_t stride = size + 1;
    bool fits_lanes = pixel_size <= sizeof(uint32_t) && size >= (BAND_ROWS + BAND_RUN) * pixel_size;
    for (; fits_lanes && count >= BAND_ROWS; count -= BAND_ROWS) {
        if (is_worth_a_band(rows, stride))
            unfilter_band(rows, above, size, pixel_size, run_steps);
        else
            plain_unfilter(rows, above, BAND_ROWS, size, pixel_size);
        rows += BAND_ROWS * stride;
        above = rows - size;
    }
    plain_unfilter(rows, above, count, size, pixel_size);
}
