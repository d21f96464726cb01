#include "record/crc.h"

#include <isa-l/crc.h>

#include "base/macro.h"

uint32_t crc_extend(uint32_t crc, const void *data, size_t size)
{
    unsigned char *at = (unsigned char *)data;
    crc = ~crc;
    for (size_t part; size > 0; at += part, size -= part) {
        part = MIN(size, GiB); /* ISA-L takes an int */
        crc = crc32_iscsi(at, (int)part, crc);
    }
    return ~crc;
}
