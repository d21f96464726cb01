#include <assert.h>

#include "base/macro.h"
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
    for (size_t r = 0; r < KERNEL_BAND_ROWS; r++)
        serial += rows[r * stride] != KERNEL_FILTER_NONE && rows[r * stride] != KERNEL_FILTER_UP;
    return serial >= 2;
}

/* The triangles at both ends of the band are done a row at a time. */
static void unfilter_band(const struct kernel_band *band, size_t size, void (*run_steps)(const struct kernel_band *))
{
    const uint8_t *above = band->above;
    for (size_t r = 0; r < KERNEL_BAND_ROWS; r++) {
        uint8_t *row = band->pixels + r * band->stride;
        unfilter_span(row, above, 0, (band->first_step - r) * band->pixel_size, band->pixel_size);
        above = row;
    }
    run_steps(band);
    above = band->above;
    for (size_t r = 0; r < KERNEL_BAND_ROWS; r++) {
        uint8_t *row = band->pixels + r * band->stride;
        unfilter_span(row, above, (band->end_step - r) * band->pixel_size, size, band->pixel_size);
        above = row;
    }
}

void unfilter_in_bands(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size,
                       void (*run_steps)(const struct kernel_band *))
{
    assert(size % pixel_size == 0);
    size_t stride = size + 1, end_step = size / pixel_size / KERNEL_BAND_RUN * KERNEL_BAND_RUN;
    bool fits_lanes = pixel_size <= 4 && end_step > KERNEL_BAND_ROWS;
    for (; fits_lanes && count >= KERNEL_BAND_ROWS; count -= KERNEL_BAND_ROWS) {
        struct kernel_band band = {rows + 1, above, stride, pixel_size, KERNEL_BAND_ROWS, end_step};
        if (is_worth_a_band(rows, stride))
            unfilter_band(&band, size, run_steps);
        else
            plain_unfilter(rows, above, KERNEL_BAND_ROWS, size, pixel_size);
        rows += KERNEL_BAND_ROWS * stride;
        above = rows - size;
    }
    plain_unfilter(rows, above, count, size, pixel_size);
}
