#include "kernel/plain.h"

#define VARINT_MAX_BITS 70

size_t plain_varints(int64_t *out, size_t capacity, struct bytes run)
{
    size_t count = 0;
    uint64_t value = 0;
    unsigned shift = 0;
    for (size_t at = 0; at < run.size; at++) {
        uint8_t byte = run.data[at];
        if (shift == VARINT_MAX_BITS || count == capacity)
            return SIZE_MAX;
        value |= (uint64_t)(byte & 0x7f) << shift;
        shift += 7;
        if (byte < 0x80) {
            out[count++] = (int64_t)value;
            value = 0;
            shift = 0;
        }
    }
    return shift == 0 ? count : SIZE_MAX;
}

void plain_join_runs(uint8_t *out, const struct bytes *runs, size_t count, int64_t *ends, int64_t start)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t at = 0; at < runs[i].size; at++) {
            *out = runs[i].data[at];
            start += *out++ < 0x80;
        }
        ends[i] = start;
    }
}
