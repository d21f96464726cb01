/* CRC32C, masked as TFRecord stores it. Safe on any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The plain CRC of the bytes that gave `crc` (0 for none) followed by `data`. */
uint32_t crc_extend(uint32_t crc, const void *data, size_t size);

static inline uint32_t crc_mask(uint32_t crc)
{
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

static inline uint32_t crc_masked(const void *data, size_t size)
{
    return crc_mask(crc_extend(0, data, size));
}

/* The same as crc_masked, and faster for short runs. It may read 8 bytes even when `size` is less. */
uint32_t crc_payload(const uint8_t *data, size_t size);

#ifdef __x86_64__
/* What crc_payload uses for long runs on AMD's first Zen family, whose CRC instruction starts only every third cycle
 * and so holds ISA-L back. It needs CPU_AVX2. */
uint32_t crc_two_units(const uint8_t *data, size_t size);
#endif
