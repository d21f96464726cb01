#include "kernel/arm/arm.h"
#include "kernel/half.h"

/* The instruction keeps a NaN's payload, which is then cleared. */
static void to_halves(uint8_t *out, const loose_float *in, size_t count)
{
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        float32x4_t floats = vreinterpretq_f32_u8(vld1q_u8((const uint8_t *)(in + i)));
        uint16x4_t halves = vreinterpret_u16_f16(vcvt_f16_f32(floats));
        uint16x4_t sign = halves & vdup_n_u16(HALF_SIGN);
        vst1_u8(out + 2 * i, vreinterpret_u8_u16(sign | vmin_u16(halves ^ sign, vdup_n_u16(HALF_NAN))));
    }
    plain_to_halves(out + 2 * i, in + i, count - i);
}

void arm_init_number(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_NEON)
        kernels->to_halves = to_halves;
}
