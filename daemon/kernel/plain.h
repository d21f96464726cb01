/* The plain C form of each entry of `struct kernels`. They define the results, and vector forms leave to them whatever
 * does not fill a vector. Safe on any thread. */
#pragma once

#include "kernel/kernel.h"

size_t plain_varints(int64_t *out, size_t capacity, struct bytes run);
void plain_join_runs(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends, int64_t start);
bool plain_narrow(void *out, const loose_int64 *in, size_t count, size_t size, bool is_signed);
void plain_widen_range(int64_t *min, int64_t *max, const int64_t *in, size_t count);

void plain_feistel(const struct kernel_feistel *network, uint64_t *numbers, size_t count);
void plain_scale_uint8(float *out, const uint8_t *in, size_t count, struct kernel_affine affine);
void plain_scale_float(float *out, const loose_float *in, size_t count, struct kernel_affine affine);
void plain_normalize(float *out, const loose_float *in, size_t count, const float *mean, const float *deviation);
void plain_to_halves(uint8_t *out, const loose_float *in, size_t count);
void plain_log1p_float(float *out, const loose_float *in, size_t count);
void plain_log1p_double(double *out, const loose_double *in, size_t count);
void plain_copy_cold(void *out, const void *in, size_t size, const void *next);
void plain_finish_cold(void);
void plain_split3(float *out, const loose_float *in, size_t count);

void plain_blend_rows(int16_t *out, const uint8_t *const *rows, const int16_t *weights, size_t taps, size_t count);
void plain_blend_columns(uint8_t *out, const int16_t *in, size_t stride, const struct kernel_taps *taps,
                         size_t channels);
void plain_cubic_columns(uint8_t *out, const uint8_t *in, const struct kernel_cubic_taps *taps, size_t channels);
void plain_cubic_rows(uint8_t *out, const uint8_t *const *rows, const int32_t *weights, size_t taps, size_t count);
void plain_reverse_pixels(uint8_t *out, const uint8_t *in, size_t count, size_t pixel_size);
void plain_scale_plane(float *out, const uint8_t *in, size_t count, size_t step, const struct kernel_plane *plane);
bool plain_huffman_blocks(struct huffman_reader *reader, const struct huffman_block *blocks, size_t count,
                          int16_t *const *out);
void plain_unfilter(uint8_t *rows, const uint8_t *above, size_t count, size_t size, size_t pixel_size);
