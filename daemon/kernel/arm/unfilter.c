/* PNG's filters on a band of eight rows: two vectors, with a row in each 32-bit lane. */
#include "kernel/arm/arm.h"
#include "kernel/band.h"

enum { HALF_ROWS = BAND_ROWS / 2 };

struct half {
    uint8x16_t left, corner;
    uint8x16_t uses_left, uses_up, uses_corner, averages;
};

static inline uint8x16_t paeth(uint8x16_t left, uint8x16_t up, uint8x16_t corner)
{
    uint8x16_t low = vminq_u8(left, up), high = vmaxq_u8(left, up);
    uint8x16_t below_high = vqsubq_u8(high, corner), above_low = vqsubq_u8(corner, low);
    uint8x16_t low_wins = vcleq_u8(below_high, vqsubq_u8(above_low, below_high));
    uint8x16_t high_wins = vcleq_u8(above_low, vqsubq_u8(below_high, above_low));
    return vbslq_u8(high_wins, high, vbslq_u8(low_wins, low, corner));
}

/* The pixel above the first row ends `before`. */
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

static inline uint8x16_t load_four(const uint32_t *lanes)
{
    return vreinterpretq_u8_u32(vld1q_u32(lanes));
}

static inline struct half load_half(const struct band_lanes *lanes, size_t r)
{
    return (struct half){load_four(lanes->left + r),        load_four(lanes->corner + r),
                         load_four(lanes->uses_left + r),   load_four(lanes->uses_up + r),
                         load_four(lanes->uses_corner + r), load_four(lanes->averages + r)};
}

static ALWAYS_INLINE void run_steps_of(const struct band *band, size_t pixel_size)
{
    struct half top = load_half(&band->lanes, 0), bottom = load_half(&band->lanes, HALF_ROWS);
    uint8x16_t spread = vld1q_u8(kernel_spread_pixels[pixel_size - 1]);
    uint8x16_t gather = vld1q_u8(kernel_gather_pixels[pixel_size - 1]);
    size_t skew = band->skew, size = band->size;
    uint8_t *pixels = band->pixels;
    const uint8_t *above = band->above;
    for (size_t at = 0; at < size; at += BAND_RUN * pixel_size) {
        uint8x16_t runs[BAND_ROWS];
        for (size_t r = 0; r < BAND_ROWS; r++)
            runs[r] = vqtbl1q_u8(vld1q_u8(pixels + at + r * skew), spread);
        transpose(runs);
        transpose(runs + HALF_ROWS);
        for (size_t t = 0; t < BAND_RUN; t++) {
            uint8x16_t over_band = vreinterpretq_u8_u32(vdupq_n_u32(load32(above + at + t * pixel_size)));
            runs[HALF_ROWS + t] = take_step(&bottom, runs[HALF_ROWS + t], top.left);
            runs[t] = take_step(&top, runs[t], over_band);
        }
        transpose(runs);
        transpose(runs + HALF_ROWS);
        for (size_t r = 0; r < BAND_ROWS; r++) {
            uint8x16_t run = vqtbl1q_u8(runs[r], gather);
            memcpy(pixels + at + r * skew, &run, BAND_RUN * pixel_size); /* what follows is still to be read */
        }
    }
}

static void run_steps(const struct band *band)
{
    band_run(band, run_steps_of);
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
