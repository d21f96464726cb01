#include "kernel/plain.h"

#if defined(__x86_64__)
#include "kernel/x86/x86.h"
#elif defined(__aarch64__)
#include "kernel/arm/arm.h"
#endif

struct kernels kernels_chosen;

void kernels_init(struct kernels *kernels, enum cpu_level level)
{
    *kernels = (struct kernels){
        .crc = crc_extend,
        .varints = plain_varints,
        .join_runs = plain_join_runs,
        .narrow = plain_narrow,
        .widen_range = plain_widen_range,

        .feistel = plain_feistel,
        .scale_uint8 = plain_scale_uint8,
        .scale_float = plain_scale_float,
        .normalize = plain_normalize,
        .to_halves = plain_to_halves,
        .log1p_float = plain_log1p_float,
        .log1p_double = plain_log1p_double,
        .copy_cold = plain_copy_cold,
        .finish_cold = plain_finish_cold,
        .split3 = plain_split3,

        .blend_rows = plain_blend_rows,
        .blend_columns = plain_blend_columns,
        .cubic_columns = plain_cubic_columns,
        .cubic_rows = plain_cubic_rows,
        .reverse_pixels = plain_reverse_pixels,
        .scale_plane = plain_scale_plane,
        .huffman_blocks = plain_huffman_blocks,
        .unfilter = plain_unfilter,
    };
#if defined(__x86_64__)
    x86_init_crc(kernels, level);
    x86_init_varint(kernels, level);
    x86_init_number(kernels, level);
    x86_init_image(kernels, level);
    x86_init_image_avx512(kernels, level);
    x86_init_unfilter(kernels, level);
#elif defined(__aarch64__)
    arm_init_crc(kernels, level);
    arm_init_varint(kernels, level);
    arm_init_number(kernels, level);
    arm_init_image(kernels, level);
    arm_init_unfilter(kernels, level);
#else
    (void)level;
#endif
}

__attribute__((constructor)) static void choose_kernels(void)
{
    kernels_init(&kernels_chosen, cpu_level());
}
