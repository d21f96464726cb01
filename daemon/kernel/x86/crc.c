#include "kernel/crc_short.h"
#include "kernel/x86/x86.h"

TARGET_AVX2 static inline uint32_t add_word(uint32_t state, uint64_t word)
{
    return (uint32_t)_mm_crc32_u64(state, word);
}

TARGET_AVX2 static uint32_t crc(const uint8_t *data, size_t size)
{
    return crc_by_words(data, size, add_word);
}

void x86_init_crc(struct kernels *kernels, enum cpu_level level)
{
    if (level >= CPU_AVX2)
        kernels->crc = crc;
}
