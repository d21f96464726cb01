/* The hot loops, in one table. Each entry has a plain C form, which a CPU level may replace by a form that gives the
 * same bits. Inputs may be unaligned. Outputs are only written. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "kernel/cpu.h"
#include "kernel/huffman_types.h"
#include "kernel/image_types.h"

typedef float loose_float __attribute__((aligned(1), may_alias));
typedef int64_t loose_int64 __attribute__((aligned(1), may_alias));
typedef double loose_double __attribute__((aligned(1), may_alias));

/* x * a + b, rounded after each operation. It is passed in registers: a copy in memory would wait for the cold writes
 * before it. */
struct kernel_affine {
    float a, b;
    const void *next; /* as for copy_cold, if the output is too large to stay in the cache; else NULL */
};

/* A Feistel network over the numbers high * 2^low_bits + low, with high below high_count. */
enum { KERNEL_FEISTEL_ROUNDS = 10, KERNEL_FEISTEL_BATCH = 256 };
struct kernel_feistel {
    unsigned low_bits;
    uint32_t high_count;
    uint32_t keys[KERNEL_FEISTEL_ROUNDS];
};

struct kernels {
    /* The same as crc_extend, but it may read 8 bytes even when `size` is less. */
    uint32_t (*crc)(uint32_t crc, const uint8_t *data, size_t size);

    /* Replaces each of at most KERNEL_FEISTEL_BATCH numbers by its image. */
    void (*feistel)(const struct kernel_feistel *network, uint64_t *numbers, size_t count);

    void (*scale_uint8)(float *out, const uint8_t *in, size_t count, struct kernel_affine affine);
    void (*scale_float)(float *out, const loose_float *in, size_t count, struct kernel_affine affine);

    /* (in[i] - mean[i]) / deviation[i] */
    void (*normalize)(float *out, const loose_float *in, size_t count, const float *mean, const float *deviation);

    /* To float16, rounded to nearest and even. */
    void (*to_halves)(uint8_t *out, const loose_float *in, size_t count);

    void (*log1p_float)(float *out, const loose_float *in, size_t count);
    void (*log1p_double)(double *out, const loose_double *in, size_t count);

    /* memcpy to an output that is too large to stay in the cache. Memory can read while it writes, so as many bytes
     * at `next`, which will be wanted soon and may be anywhere, are fetched on the way. */
    void (*copy_cold)(void *out, const void *in, size_t size, const void *next);

    /* Orders the writes to cold outputs before whatever this thread does next. */
    void (*finish_cold)(void);

    /* Decodes a packed run that has 64 readable bytes after it. Returns the count, or SIZE_MAX if the run is malformed
     * or holds more than `capacity`. Spare places within the capacity may be overwritten. */
    size_t (*varints)(int64_t *out, size_t capacity, struct bytes run);

    /* Copies runs of varints end to end, so that one call decodes them all. Each has 64 readable bytes after it, and
     * `out` has 64 spare ones. ends[i] gets `start` plus the number of varints up to the end of run i. */
    void (*join_runs)(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends, int64_t start);

    /* To integers of 1, 2 or 4 bytes. Returns whether all fit. */
    bool (*narrow)(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed);

    /* Lowers `min` and raises `max` until they hold every number. */
    void (*widen_range)(int64_t *min, int64_t *max, const int64_t *in, size_t count);

    /* Turns `count` triples of 4-byte values into three planes. */
    void (*split3)(float *out, const loose_float *in, size_t count);

    /* The kernels for images may read 64 bytes past the end of any row. */

    /* The first pass of a triangle filter: `taps` (even) rows of `count` bytes into one row, after which
     * KERNEL_STRIP_SLACK samples may be overwritten. */
    void (*blend_rows)(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps, size_t count);

    /* The second pass, over a strip of rows that are `stride` samples apart. The results lie end to end. */
    void (*blend_columns)(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *taps,
                          size_t channels);

    /* The passes of a cubic filter, each of which rounds to bytes. */
    void (*cubic_columns)(uint8_t *out, const uint8_t *in, const struct kernel_cubic_taps *taps, size_t channels);
    void (*cubic_rows)(uint8_t *out, const uint8_t *const *rows, const int32_t *weights, size_t taps, size_t count);

    void (*reverse_pixels)(uint8_t *out, const uint8_t *in, size_t count, size_t pixel_size);

    /* Makes floats of one channel, whose samples are `step` (at most 4) bytes apart. */
    void (*scale_plane)(float *out, const uint8_t *in, size_t count, size_t step, const struct kernel_plane *plane);

    /* Decodes `count` blocks of a JPEG into coefficients, which start as zeros. Fails at bits that are no code. */
    bool (*huffman_blocks)(struct huffman_reader *reader, const struct huffman_block *blocks, size_t count,
                           int16_t *const *out);

    /* Undoes PNG's filters in place. Each row is a valid filter and then `size` bytes; `above` is the bytes before the
     * first. */
    void (*unfilter)(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size);
};

/* Plain C, overwritten by what `level` allows. */
void kernels_init(struct kernels *kernels, enum cpu_level level);

/* Those of cpu_level(). Set before main begins, and constant from then on. */
extern struct kernels kernels_chosen;

static inline const struct kernels *kernels_best(void)
{
    return &kernels_chosen;
}

/* The CRC32C of the bytes that gave `crc` (0 for none) followed by `data`. */
uint32_t crc_extend(uint32_t crc, const uint8_t *data, size_t size);
