/* CRC32C, masked as TFRecord stores it. Safe on any thread. */
#pragma once

#include "kernel/kernel.h"

static inline uint32_t crc_mask(uint32_t crc)
{
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

static inline uint32_t crc_masked(const void *data, size_t size)
{
    return crc_mask(crc_extend(0, data, size));
}

/* The same as crc_masked, and faster. It may read 8 bytes even when `size` is less. */
static inline uint32_t crc_payload(const uint8_t *data, size_t size)
{
    return crc_mask(kernels_best()->crc(0, data, size));
}
