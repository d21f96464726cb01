#include "feature/run/scalars.h"

#include "feature/run/stored.h"

/* Absent, of no kind, or an empty list. */
static inline bool is_empty(struct found found)
{
    return found.size <= 2;
}

static bool read_floats(const struct column_key *key, const struct chunk *chunk, float *out, size_t width)
{
    const struct fill_row *rows = chunk->rows;
    const struct found *found = chunk->found + key->place;
    size_t count = chunk->count, stride = chunk->stride;
    for (size_t i = 0; i < count; i++, found += stride, out += width) {
        const uint8_t *feature = fill_row_payload(&rows[i]).data + found->offset;
        if (likely(found->size == 8 && load32(feature) == stored_short_header(EXAMPLE_FLOAT, 4)))
            memcpy(out, feature + 4, sizeof *out);
        else if (key->has_default && is_empty(*found))
            memcpy(out, &key->fallback, sizeof *out);
        else
            return false;
    }
    return true;
}

/* A varint of 1 to 10 bytes, with no branch on its size. The scan has seen that it is one. */
static inline uint64_t join_varint(const uint8_t *run, uint32_t size)
{
    static const struct {
        uint64_t low, high;
    } masks[WIRE_VARINT_MAX + 1] = {
        {0},
        {0x7f},
        {0x7f7f},
        {0x7f7f7f},
        {0x7f7f7f7f},
        {0x7f7f7f7f7f},
        {0x7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f7f},
        {0x7f7f7f7f7f7f7f7f, 0x7f},
        {0x7f7f7f7f7f7f7f7f, 0x17f},
    };
    uint64_t x = load64(run) & masks[size].low, high = load32(run + 8) & masks[size].high;
    x = (x & 0x007f007f007f007f) | (x & 0x7f007f007f007f00) >> 1;
    x = (x & 0x00003fff00003fff) | (x & 0x3fff00003fff0000) >> 2;
    x = (x & 0x000000000fffffff) | (x & 0x0fffffff00000000) >> 4;
    return x | high << 56 | high >> 8 << 63;
}

static bool read_integers(const struct column_key *key, const struct chunk *chunk, int64_t *out, size_t width)
{
    const struct fill_row *rows = chunk->rows;
    const struct found *found = chunk->found + key->place;
    size_t i = 0, count = chunk->count, stride = chunk->stride;
    /* Most columns hold only small numbers. From the first other thing on, the general loop takes the chunk. */
    for (; i < count; i++, found += stride, out += width) {
        uint64_t word = load64(fill_row_payload(&rows[i]).data + found->offset);
        uint32_t size = found->size - 4;
        if (unlikely(size - 1 >= 4 || (uint32_t)word != stored_short_header(EXAMPLE_INT64, size)))
            break;
        uint32_t x = (uint32_t)(word >> 32) & 0x7f7f7f7fu >> (32 - 8 * size);
        x -= (x & 0x7f007f00) >> 1;
        *out = (x & 0x3fff) | (x >> 2 & 0xfffc000);
    }
    for (; i < count; i++, found += stride, out += width) {
        const uint8_t *feature = fill_row_payload(&rows[i]).data + found->offset;
        uint32_t size = found->size - 4;
        if (likely(size - 1 < WIRE_VARINT_MAX && load32(feature) == stored_short_header(EXAMPLE_INT64, size)))
            *out = (int64_t)join_varint(feature + 4, size);
        else if (key->has_default && is_empty(*found))
            *out = key->fallback.integer;
        else
            return false;
    }
    return true;
}

/* Fails on an empty Feature too. */
static inline bool find_run(enum example_kind kind, const uint8_t *payload, struct found found, struct bytes *run)
{
    const uint8_t *feature = payload + found.offset;
    return found.size != FOUND_IN_PARTS && stored_is_one_run(kind, (struct wire){feature, feature + found.size}, run);
}

static bool read_strings(const struct column_key *key, const struct chunk *chunk, struct bytes *out, size_t width)
{
    const struct fill_row *rows = chunk->rows;
    const struct found *found = chunk->found + key->place;
    size_t count = chunk->count, stride = chunk->stride;
    for (size_t i = 0; i < count; i++, found += stride, out += width) {
        if (likely(find_run(EXAMPLE_BYTES, fill_row_payload(&rows[i]).data, *found, out)))
            continue;
        if (!key->has_default || !is_empty(*found))
            return false;
        *out = key->fallback.string;
    }
    return true;
}

bool scalars_read(const struct column_key *key, const struct chunk *chunk, void *out, size_t width)
{
    switch (key->kind) {
    case EXAMPLE_FLOAT:
        return read_floats(key, chunk, out, width);
    case EXAMPLE_INT64:
        return read_integers(key, chunk, out, width);
    default:
        return read_strings(key, chunk, out, width);
    }
}

bool scalars_find_runs(const struct column_key *key, const struct chunk *chunk, struct bytes *runs)
{
    const struct fill_row *rows = chunk->rows;
    const struct found *found = chunk->found + key->place;
    size_t count = chunk->count, stride = chunk->stride;
    enum example_kind kind = key->kind;
    for (size_t i = 0; i < count; i++, found += stride) {
        if (likely(find_run(kind, fill_row_payload(&rows[i]).data, *found, &runs[i])))
            continue;
        if (key->has_default || !is_empty(*found))
            return false;
        runs[i] = (struct bytes){0};
    }
    return true;
}
