/* What the vector forms of the kernel `unfilter` share. Safe on any thread.
 *
 * Each pixel of a filtered row waits for the one before it, so they take a band of rows at once, each row in a 32-bit
 * lane and one pixel behind the row above. At step t, row r has its pixel t - r, and the pixel above it is what row
 * r - 1 made in the last step.
 *
 * Paeth's predictor does for all filters but the average, once the neighbours that a filter ignores are made zero. In
 * it, the lower of left and up wins if the corner is at most half as far below the higher as it is above the lower, and
 * the higher wins in the opposite case. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

enum { BAND_ROWS = 8, BAND_RUN = 4 /* steps at a time */ };

/* For each row: the neighbours of its first pixel, and all ones for what its filter does. */
struct band_lanes {
    uint32_t left[BAND_ROWS], corner[BAND_ROWS];
    uint32_t uses_left[BAND_ROWS], uses_up[BAND_ROWS], uses_corner[BAND_ROWS], averages[BAND_ROWS];
};

struct band {
    uint8_t *pixels;      /* the first row's, from the first step on */
    const uint8_t *above; /* the same of the row before it */
    size_t skew;          /* bytes from one row's pixel of a step to the next row's */
    size_t size;          /* bytes of each row, which make whole runs */
    size_t pixel_size;
    struct band_lanes lanes;
};

/* The same as plain_unfilter, with the middle of each band of rows left to `run_steps`. That may write only the band's
 * own bytes. */
void unfilter_in_bands(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size,
                       void (*run_steps)(const struct band *));

/* Gives each size of pixel a loop of its own. */
static ALWAYS_INLINE void band_run(const struct band *band, void (*run_steps)(const struct band *, size_t pixel_size))
{
    if (band->pixel_size == 1)
        run_steps(band, 1);
    else if (band->pixel_size == 2)
        run_steps(band, 2);
    else if (band->pixel_size == 3)
        run_steps(band, 3);
    else
        run_steps(band, 4);
}
