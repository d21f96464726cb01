/* Reads the one encoding of an Example that protobuf's own writers give: a key and then a value in each entry, one list
 * in each Feature, and one packed run in a list of numbers. A false return means only that the bytes are encoded
 * otherwise. It loads whole words, so the payload needs FRAME_SLACK after it. Safe on any thread. */
#pragma once

#include "record/example.h"

enum { USUAL_FIRST = WIRE_TAG(1, WIRE_BYTES), USUAL_SECOND = WIRE_TAG(2, WIRE_BYTES) };

#define USUAL_HIGH_BITS UINT64_C(0x8080808080808080)

struct usual_entry {
    struct bytes key; /* not yet known to be UTF-8 */
    enum example_kind kind;
    struct bytes list;
};

/* Reads a field with this tag and a length. */
static inline bool usual_field(struct wire *wire, uint8_t tag, struct bytes *body)
{
    if (unlikely(wire_left(wire) < 2 || wire->at[0] != tag))
        return false;
    uint64_t size = wire->at[1];
    if (likely(size < 0x80)) {
        wire->at += 2;
    } else {
        wire->at++;
        if (!wire_varint(wire, &size))
            return false;
    }
    return wire_take(wire, size, body);
}

/* For an entry of under 128 bytes, whose four lengths each take one byte and follow from the first two. */
static inline bool usual_short_entry(struct wire *entries, struct usual_entry *entry)
{
    const uint8_t *at = entries->at;
    size_t size = at[1], key_size = at[3];
    if ((load32(at) & 0x80ff80ff) != (USUAL_FIRST << 16 | USUAL_FIRST) || size + 2 > wire_left(entries) ||
        size < key_size + 6)
        return false;
    const uint8_t *value = at + 4 + key_size;
    uint32_t list_size = (uint32_t)(size - key_size - 6), kind = value[2] >> 3;
    uint32_t expected = USUAL_SECOND | (list_size + 2) << 8 | WIRE_TAG(kind, WIRE_BYTES) << 16 | list_size << 24;
    if (load32(value) != expected || kind - EXAMPLE_BYTES > EXAMPLE_INT64 - EXAMPLE_BYTES)
        return false;
    *entry = (struct usual_entry){{at + 4, key_size}, (enum example_kind)kind, {value + 4, list_size}};
    entries->at += size + 2;
    return true;
}

static inline bool usual_next_entry(struct wire *entries, struct usual_entry *entry)
{
    if (likely(usual_short_entry(entries, entry)))
        return true;
    struct bytes body;
    if (!usual_field(entries, USUAL_FIRST, &body))
        return false;
    struct wire wire = wire_of(body);
    if (!usual_field(&wire, USUAL_FIRST, &entry->key) || !usual_field(&wire, USUAL_SECOND, &body) ||
        wire.at != wire.end || body.size == 0)
        return false;
    unsigned kind = body.data[0] >> 3;
    entry->kind = (enum example_kind)kind;
    wire = wire_of(body);
    return kind >= EXAMPLE_BYTES && kind <= EXAMPLE_INT64 &&
           usual_field(&wire, (uint8_t)WIRE_TAG(kind, WIRE_BYTES), &entry->list) && wire.at == wire.end;
}

/* The seven-bit groups of a varint of 1 to 8 bytes, still a byte apart. These order as the numbers do. */
static inline uint64_t usual_groups(const uint8_t *varint, size_t size)
{
    return load64(varint) & ~USUAL_HIGH_BITS >> (64 - 8 * size);
}

static inline int64_t usual_number(uint64_t groups)
{
    groups = (groups & 0x007f007f007f007f) | (groups & 0x7f007f007f007f00) >> 1;
    groups = (groups & 0x00003fff00003fff) | (groups & 0x3fff00003fff0000) >> 2;
    return (int64_t)((groups & 0x000000000fffffff) | (groups & 0x0fffffff00000000) >> 4);
}

/* For a varint of 9 or 10 bytes. */
static inline int64_t usual_long_number(const uint8_t *varint, size_t size)
{
    uint64_t top = (uint64_t)(varint[8] & 0x7f) << 56 | (uint64_t)(size == 10 ? varint[9] : 0) << 63;
    return (int64_t)(top | (uint64_t)usual_number(usual_groups(varint, 8)));
}

/* A bit for each of up to 64 bytes that ends a varint. */
static inline uint64_t usual_ends(const uint8_t *data, size_t size)
{
    uint64_t ends = 0;
    for (size_t at = 0; at < size; at += 8)
        ends |= ((~load64(data + at) & USUAL_HIGH_BITS) * UINT64_C(0x0002040810204081) >> 56) << at;
    return size < 64 ? ends & ((UINT64_C(1) << size) - 1) : ends;
}

/* Finding the ends first keeps each varint from waiting for the length of the one before. */
static inline bool usual_many_varints(struct bytes run, uint64_t *count, int64_t *least, int64_t *greatest)
{
    uint64_t found = 0, least_groups = UINT64_MAX, greatest_groups = 0;
    int64_t low = INT64_MAX, high = INT64_MIN;
    size_t start = 0;
    for (size_t base = 0; base < run.size; base += 64) {
        for (uint64_t ends = usual_ends(run.data + base, MIN(run.size - base, 64)); ends; ends &= ends - 1) {
            size_t size = base + (size_t)__builtin_ctzll(ends) + 1 - start;
            if (likely(size <= 8)) {
                uint64_t groups = usual_groups(run.data + start, size);
                least_groups = MIN(least_groups, groups);
                greatest_groups = MAX(greatest_groups, groups);
            } else if (size <= WIRE_VARINT_MAX) {
                int64_t number = usual_long_number(run.data + start, size);
                low = MIN(low, number);
                high = MAX(high, number);
            } else {
                return false;
            }
            start += size;
            found++;
        }
    }
    bool has_short = least_groups != UINT64_MAX;
    *least = has_short ? MIN(low, usual_number(least_groups)) : low;
    *greatest = has_short ? MAX(high, usual_number(greatest_groups)) : high;
    *count = found;
    return start == run.size;
}

/* Counts a packed run of varints, and finds its least and greatest if it has any. */
static inline bool usual_varints(struct bytes run, uint64_t *count, int64_t *least, int64_t *greatest)
{
    if (run.size - 1 < 8) {
        uint64_t ends = (~load64(run.data) & USUAL_HIGH_BITS) << (64 - 8 * run.size);
        if (ends == UINT64_C(1) << 63) {
            *count = 1;
            *least = *greatest = usual_number(usual_groups(run.data, run.size));
            return true;
        }
    }
    return usual_many_varints(run, count, least, greatest);
}
