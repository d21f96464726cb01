#include "kernel/arm/arm.h"
#include "kernel/crc_short.h"

/* In assembly, because compilers differ in how a single function asks for the instruction. */
static inline uint32_t add_word(uint32_t state, uint64_t word)
{
    __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
    return state;
}

static uint32_t crc(uint32_t before, const uint8_t *data, size_t size)
{
    return crc_by_words(before, data, size, add_word);
}

void arm_init_crc(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_NEON)
        kernels->crc = crc;
}
