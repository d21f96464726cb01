/* Which inputs each output of a resize is made from along one axis, and with what weights.
 *
 * Pure, and exact on every CPU: batches rely on each bit of these weights. Safe on any thread. */
#pragma once

#include "feature/column.h"

/* The triangle, widened by the reduction, is Pillow's bilinear; at its narrowest it is TensorFlow's. */
enum filter { FILTER_ANTIALIAS, FILTER_BILINEAR, FILTER_NEAREST, FILTER_BICUBIC };

struct resize_axis {
    enum filter filter;
    int64_t in, out;      /* the whole sizes */
    int64_t start, count; /* the outputs that are wanted */
    bool is_reversed;     /* output i is what output `out - 1 - i` would be */
};

/* The inputs that the wanted outputs are made from: at least one. */
void resize_axis_inputs(const struct resize_axis *axis, int64_t *start, int64_t *count);

/* Wanted output i is a weighted sum of `taps` inputs from first[i] on, counted from the first that any needs.
 * `taps` is even, and spare weights are 0, as are those of inputs past the end. For FILTER_NEAREST only `first` is set.
 */
struct taps {
    size_t count, taps;
    uint32_t *first;
    double *weights;
};

/* Lies in scratch. */
int taps_init(struct taps *taps, const struct resize_axis *axis, struct row_context *row);

/* The same with weights in fixed point: for the triangle's kernels, and for the cubic's. */
int taps_round_triangle(struct kernel_taps *rounded, const struct taps *taps, struct row_context *row);
int taps_round_cubic(struct kernel_cubic_taps *rounded, const struct taps *taps, struct row_context *row);
