#include "record/crc.h"

#include <isa-l/crc.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "base/macro.h"

uint32_t crc_extend(uint32_t crc, const void *data, size_t size)
{
    crc = ~crc;
    for (size_t done = 0; done < size; done += GiB) /* ISA-L takes an int */
        crc = crc32_iscsi((unsigned char *)data + done, (int)MIN(size - done, GiB), crc);
    return ~crc;
}

#ifdef __x86_64__
#include <immintrin.h>

#define POLYNOMIAL 0x82F63B78u
#define SHORT_RUN 320 /* above this, ISA-L's three streams repay their set-up */

static bool has_instruction;

/* The states that k zero bytes turn into the usual first one, so that a run can be padded in front to whole words. */
static uint32_t state_before_zeros[8];

__attribute__((constructor)) static void crc_setup(void)
{
    __builtin_cpu_init();
    has_instruction = cpu_level() >= CPU_AVX2;
    uint32_t state = ~0u;
    for (size_t k = 0; k < ARRAY_SIZE(state_before_zeros); k++) {
        state_before_zeros[k] = state;
        for (int bit = 0; bit < 8; bit++)
            state = state >> 31 ? (state ^ POLYNOMIAL) << 1 | 1 : state << 1;
    }
}

TARGET_AVX2 static uint32_t crc_short(const uint8_t *data, size_t size)
{
    size_t zeros = -size & 7;
    uint64_t state = _mm_crc32_u64(state_before_zeros[zeros], load64(data) << 8 * zeros);
    for (size_t at = 8 - zeros; at < size; at += 8)
        state = _mm_crc32_u64(state, load64(data + at));
    return crc_mask(~(uint32_t)state);
}
#endif

uint32_t crc_payload(const uint8_t *data, size_t size)
{
#ifdef __x86_64__
    if (size - 1 < SHORT_RUN && has_instruction)
        return crc_short(data, size);
#endif
    return crc_masked(data, size);
}
