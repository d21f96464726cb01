#include "feature/image/taps.h"

#include <assert.h>
#include <math.h>

#define GROUP_SIZE 64

struct filter_shape {
    enum filter filter;
    int64_t in, out;
    double scale;   /* inputs for each output */
    double stretch; /* of the filter */
    size_t taps;
};

static struct filter_shape shape_of(const struct resize_axis *axis)
{
    assert(axis->in > 0 && axis->start >= 0 && axis->count > 0 && axis->start + axis->count <= axis->out);
    struct filter_shape shape = {axis->filter, axis->in, axis->out, (double)axis->in / (double)axis->out, 1, 1};
    if (axis->filter == FILTER_ANTIALIAS || axis->filter == FILTER_BICUBIC)
        shape.stretch = MAX(shape.scale, 1);
    if (axis->filter == FILTER_BICUBIC)
        shape.taps = round_up((uint64_t)(4 * shape.stretch) + 1, 2);
    else if (axis->filter != FILTER_NEAREST)
        shape.taps = round_up((uint64_t)ceil(2 * shape.stretch), 2);
    return shape;
}

/* In the coordinates in which input i reaches from i to i + 1. */
static double centre_of(const struct filter_shape *shape, int64_t output)
{
    return ((double)output + 0.5) * shape->scale;
}

static int64_t first_input(const struct filter_shape *shape, int64_t output)
{
    if (shape->filter == FILTER_NEAREST)
        return (2 * output + 1) * shape->in / (2 * shape->out);
    if (shape->filter == FILTER_BICUBIC)
        return MAX((int64_t)(centre_of(shape, output) - 2 * shape->stretch + 0.5), 0);
    double centre = centre_of(shape, output) - 0.5;
    if (centre < shape->stretch)
        return 0;
    return MIN((int64_t)(centre - shape->stretch) + 1, shape->in - 1);
}

static int64_t lowest_output(const struct resize_axis *axis)
{
    return axis->is_reversed ? axis->out - axis->start - axis->count : axis->start;
}

void resize_axis_inputs(const struct resize_axis *axis, int64_t *start, int64_t *count)
{
    struct filter_shape shape = shape_of(axis);
    int64_t end = first_input(&shape, lowest_output(axis) + axis->count - 1) + (int64_t)shape.taps;
    *start = first_input(&shape, lowest_output(axis));
    *count = MIN(end, axis->in) - *start;
}

/* Some neighbouring outputs. Every crop needs weights of its own, so they are worked out a tap at a time for a whole
 * group, in loops that compile to vectors. */
struct group {
    size_t count;
    double centres[GROUP_SIZE], firsts[GROUP_SIZE];
    double totals[GROUP_SIZE]; /* of the weights so far */
    double *weights;           /* of its first output */
};

/* `end - input` is at least 1 for an input that exists, which no weight exceeds, and at most 0 for any other. */
static void weigh_triangle(double *restrict weights, const struct filter_shape *shape, const struct group *group,
                           double tap)
{
    double stretch = shape->stretch, end = (double)shape->in;
    for (size_t i = 0; i < group->count; i++) {
        double input = group->firsts[i] + tap;
        double weight = 1 - fabs(input - (group->centres[i] - 0.5)) / stretch;
        double inside = MIN(weight, end - input);
        weights[i] = MAX(inside, 0);
    }
}

/* Keys's cubic, with a slope of -1/2 at a distance of 1. */
static double cubic(double distance)
{
    if (distance < 1)
        return (1.5 * distance - 2.5) * distance * distance + 1;
    if (distance < 2)
        return (((distance - 5) * distance + 8) * distance - 4) * -0.5;
    return 0;
}

static void weigh_cubic(double *restrict weights, const struct filter_shape *shape, const struct group *group,
                        double tap)
{
    double narrowing = 1 / shape->stretch;
    for (size_t i = 0; i < group->count; i++) {
        int64_t end = MIN((int64_t)(group->centres[i] + 2 * shape->stretch + 0.5), shape->in);
        double input = group->firsts[i] + tap;
        weights[i] = input < (double)end ? cubic(fabs((input - group->centres[i] + 0.5) * narrowing)) : 0;
    }
}

static void weigh_group(struct group *group, const struct filter_shape *shape)
{
    size_t taps = shape->taps;
    memset(group->totals, 0, sizeof group->totals);
    for (size_t t = 0; t < taps; t++) {
        double weights[GROUP_SIZE];
        if (shape->filter == FILTER_BICUBIC)
            weigh_cubic(weights, shape, group, (double)t);
        else
            weigh_triangle(weights, shape, group, (double)t);
        for (size_t i = 0; i < group->count; i++)
            group->totals[i] += weights[i];
        for (size_t i = 0; i < group->count; i++)
            group->weights[i * taps + t] = weights[i];
    }
    for (size_t t = 0; t < taps; t += 2) {
        for (size_t i = 0; i < group->count; i++) {
            double *pair = group->weights + i * taps + t, total = group->totals[i];
            pair[0] /= total;
            pair[1] /= total;
        }
    }
}

int taps_init(struct taps *taps, const struct resize_axis *axis, struct row_context *row)
{
    struct filter_shape shape = shape_of(axis);
    *taps = (struct taps){.count = (size_t)axis->count, .taps = shape.taps};
    taps->first = row_take(row, taps->count, sizeof *taps->first);
    taps->weights = row_take(row, taps->count * taps->taps, sizeof *taps->weights);
    if (!taps->first || !taps->weights)
        return TFRD_ERROR_LIMIT;

    int64_t lowest = lowest_output(axis), origin = first_input(&shape, lowest);
    for (size_t start = 0; start < taps->count; start += GROUP_SIZE) {
        struct group group;
        group.count = MIN(taps->count - start, GROUP_SIZE);
        group.weights = taps->weights + start * taps->taps;
        for (size_t i = 0; i < group.count; i++) {
            int64_t output = lowest + (int64_t)(axis->is_reversed ? taps->count - 1 - start - i : start + i);
            int64_t first = first_input(&shape, output);
            taps->first[start + i] = (uint32_t)(first - origin);
            group.centres[i] = centre_of(&shape, output);
            group.firsts[i] = (double)first;
        }
        if (axis->filter != FILTER_NEAREST)
            weigh_group(&group, &shape);
    }
    return TFRD_OK;
}

/* Rounds the running sum, so that the weights add up exactly and no error gathers. */
int taps_round_triangle(struct kernel_taps *rounded, const struct taps *taps, struct row_context *row)
{
    int16_t *weights = row_take(row, taps->count * taps->taps, sizeof *weights);
    if (!weights)
        return TFRD_ERROR_LIMIT;
    for (size_t start = 0; start < taps->count * taps->taps; start += taps->taps) {
        double sum = 0;
        int32_t given = 0;
        for (size_t at = start; at < start + taps->taps; at++) {
            sum += taps->weights[at];
            int32_t due = (int32_t)(sum * (1 << KERNEL_WEIGHT_BITS) + 0.5);
            weights[at] = (int16_t)(due - given);
            given = due;
        }
    }
    *rounded = (struct kernel_taps){taps->count, taps->taps, taps->first, weights};
    return TFRD_OK;
}

/* Rounds each weight by itself, as Pillow does. */
int taps_round_cubic(struct kernel_cubic_taps *rounded, const struct taps *taps, struct row_context *row)
{
    int32_t *weights = row_take(row, taps->count * taps->taps, sizeof *weights);
    if (!weights)
        return TFRD_ERROR_LIMIT;
    for (size_t at = 0; at < taps->count * taps->taps; at++)
        weights[at] = (int32_t)(taps->weights[at] * (1 << KERNEL_CUBIC_BITS) + copysign(0.5, taps->weights[at]));
    *rounded = (struct kernel_cubic_taps){taps->count, taps->taps, taps->first, weights};
    return TFRD_OK;
}
