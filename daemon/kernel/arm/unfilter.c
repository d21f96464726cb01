/* PNG's filters on a band of eight rows: two vectors, with a row in each 32-bit lane. */
#include "kernel/arm/arm.h"

enum { HALF_ROWS = KERNEL_BAND_ROWS / 2 };

/* Paeth's predictor does for all filters but the average, once the neighbours that a filter ignores are made zero. */
struct half {
    uint8x16_t left, corner;
    uint8x16_t uses_left, uses_up, uses_corner, averages;
};

/* The lower of left and up wins if the corner is at most half as far below the higher as it is above the lower, and the
 * higher wins in the opposite case. */
static inline uint8x16_t paeth(uint8x16_t left, uint8x16_t up, uint8x16_t corner)
{
    uint8x16_t low = vminq_u8(left, up), high = vmaxq_u8(left, up);
    uint8x16_t below_high = vqsubq_u8(high, corner), above_low = vqsubq_u8(corner, low);
    uint8x16_t low_wins = vcleq_u8(below_high, vqsubq_u8(above_low, below_high));
    uint8x16_t high_wins = vcleq_u8(above_low, vqsubq_u8(below_high, above_low));
    return vbslq_u8(high_wins, high, vbslq_u8(low_wins, low, corner));
}

/* Each row's pixel above is what the row before it made in the last step. For the first, it ends `before`. */
static inline uint8x16_t take_step(struct half *half, uint8x16_t filtered, uint8x16_t before)
{
    uint8x16_t left = half->left;
    uint8x16_t up = vextq_u8(before, left, 12);
    uint8x16_t nearest = paeth(left & half->uses_left, up & half->uses_up, half->corner & half->uses_corner);
    half->corner = up;
    half->left = filtered + (vhaddq_u8(left, up) & half->averages) + nearest;
    return half->left;
}

/* Of 4 x 4 lanes. */
static inline void transpose(uint8x16_t v[4])
{
    uint32x4x2_t even = vzipq_u32(vreinterpretq_u32_u8(v[0]), vreinterpretq_u32_u8(v[2]));
    uint32x4x2_t odd = vzipq_u32(vreinterpretq_u32_u8(v[1]), vreinterpretq_u32_u8(v[3]));
    v[0] = vreinterpretq_u8_u32(vzip1q_u32(even.val[0], odd.val[0]));
    v[1] = vreinterpretq_u8_u32(vzip2q_u32(even.val[0], odd.val[0]));
    v[2] = vreinterpretq_u8_u32(vzip1q_u32(even.val[1], odd.val[1]));
    v[3] = vreinterpretq_u8_u32(vzip2q_u32(even.val[1], odd.val[1]));
}

static inline uint8x16_t lanes_with(uint32x4_t filters, enum kernel_filter filter)
{
    return vreinterpretq_u8_u32(vceqq_u32(filters, vdupq_n_u32(filter)));
}

static struct half start_half(const struct kernel_band *band, size_t first_row)
{
    uint32x4_t left = {0}, corner = {0}, filters = {0};
    for (size_t lane = 0, r = first_row; lane < HALF_ROWS; lane++, r++) {
        const uint8_t *row = band->pixels + r * band->stride;
        const uint8_t *above = r ? row - band->stride : band->above;
        size_t before = (band->first_step - r - 1) * band->pixel_size;
        left[lane] = load32(row + before);
        corner[lane] = load32(above + before);
        filters[lane] = row[-1];
    }
    uint8x16_t is_paeth = lanes_with(filters, KERNEL_FILTER_PAETH);
    return (struct half){
        .left = vreinterpretq_u8_u32(left),
        .corner = vreinterpretq_u8_u32(corner),
        .uses_left = is_paeth | lanes_with(filters, KERNEL_FILTER_LEFT),
        .uses_up = is_paeth | lanes_with(filters, KERNEL_FILTER_UP),
        .uses_corner = is_paeth,
        .averages = lanes_with(filters, KERNEL_FILTER_AVERAGE),
    };
}

static inline __attribute__((always_inline)) void run_steps_of(const struct kernel_band *band, size_t pixel_size)
{
    struct half top = start_half(band, 0), bottom = start_half(band, HALF_ROWS);
    uint8x16_t spread = vld1q_u8(kernel_spread_pixels[pixel_size - 1]);
    uint8x16_t gather = vld1q_u8(kernel_gather_pixels[pixel_size - 1]);
    size_t skew = band->stride - pixel_size, end = band->end_step * pixel_size;
    uint8_t *pixels = band->pixels;
    const uint8_t *above = band->above;
    for (size_t at = band->first_step * pixel_size; at < end; at += KERNEL_BAND_RUN * pixel_size) {
        uint8x16_t runs[KERNEL_BAND_ROWS];
        for (size_t r = 0; r < KERNEL_BAND_ROWS; r++)
            runs[r] = vqtbl1q_u8(vld1q_u8(pixels + at + r * skew), spread);
        transpose(runs);
        transpose(runs + HALF_ROWS);
        for (size_t t = 0; t < KERNEL_BAND_RUN; t++) {
            uint8x16_t over_band = vreinterpretq_u8_u32(vdupq_n_u32(load32(above + at + t * pixel_size)));
            runs[HALF_ROWS + t] = take_step(&bottom, runs[HALF_ROWS + t], top.left);
            runs[t] = take_step(&top, runs[t], over_band);
        }
        transpose(runs);
        transpose(runs + HALF_ROWS);
        for (size_t r = 0; r < KERNEL_BAND_ROWS; r++) {
            uint8x16_t run = vqtbl1q_u8(runs[r], gather);
            memcpy(pixels + at + r * skew, &run, KERNEL_BAND_RUN * pixel_size); /* what follows is still to be read */
        }
    }
}

static void run_steps(const struct kernel_band *band)
{
    if (band->pixel_size == 1)
        run_steps_of(band, 1);
    else if (band->pixel_size == 2)
        run_steps_of(band, 2);
    else if (band->pixel_size == 3)
        run_steps_of(band, 3);
    else
        run_steps_of(band, 4);
}

static void unfilter(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size)
{
    unfilter_in_bands(rows, above, count, size, pixel_size, run_steps);
}

void arm_init_unfilter(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_NEON)
        kernels->unfilter = unfilter;
}
