#include <isa-l/crc.h>

#include "base/macro.h"
#include "kernel/kernel.h"

uint32_t crc_extend(uint32_t crc, const uint8_t *data, size_t size)
{
    crc = ~crc;
    for (size_t done = 0; done < size; done += GiB) /* ISA-L takes an int */
        crc = crc32_iscsi((unsigned char *)data + done, (int)MIN(size - done, GiB), crc);
    return ~crc;
}
