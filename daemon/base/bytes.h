/* Borrowed runs of bytes, and unaligned little-endian access to them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tfrd runs on little-endian machines only");

struct bytes {
    const uint8_t *data;
    size_t size;
};

static inline uint32_t load16(const void *from)
{
    uint16_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline uint32_t load32(const void *from)
{
    uint32_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

static inline uint64_t load64(const void *from)
{
    uint64_t value;
    memcpy(&value, from, sizeof value);
    return value;
}

/* These two read big-endian numbers. */

static inline uint32_t load16_big(const void *from)
{
    return __builtin_bswap16((uint16_t)load16(from));
}

static inline uint32_t load32_big(const void *from)
{
    return __builtin_bswap32(load32(from));
}

static inline void store32(void *to, uint32_t value)
{
    memcpy(to, &value, sizeof value);
}

static inline void store64(void *to, uint64_t value)
{
    memcpy(to, &value, sizeof value);
}

static inline struct bytes bytes_of(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static inline bool bytes_are(struct bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && (bytes.size == 0 || memcmp(bytes.data, text, bytes.size) == 0);
}
