#include "record/wire.h"

#define GROUP_DEPTH_MAX 100 /* protobuf's own limit on nesting */
#define HIGH_BITS UINT64_C(0x8080808080808080)

static bool skip_value(struct wire *wire, uint32_t tag)
{
    struct bytes skipped;
    uint64_t number;
    switch (tag & 7) {
    case WIRE_VARINT:
        return wire_varint(wire, &number);
    case WIRE_FIXED64:
        return wire_take(wire, 8, &skipped);
    case WIRE_BYTES:
        return wire_varint(wire, &number) && wire_take(wire, number, &skipped);
    case WIRE_FIXED32:
        return wire_take(wire, 4, &skipped);
    default:
        return false;
    }
}

const uint8_t *wire_skip(struct wire wire, uint32_t tag)
{
    uint32_t open[GROUP_DEPTH_MAX];
    size_t depth = 0;
    do {
        if ((tag & 7) == WIRE_GROUP && depth < GROUP_DEPTH_MAX)
            open[depth++] = tag >> 3;
        else if ((tag & 7) == WIRE_GROUP_END && depth > 0 && open[depth - 1] == tag >> 3)
            depth--;
        else if (!skip_value(&wire, tag))
            return NULL;
        if (depth == 0)
            return wire.at;
    } while (wire_tag(&wire, &tag));
    return NULL;
}

bool wire_count_varints(struct bytes run, uint64_t *count)
{
    size_t at = 0, pending = 0; /* the bytes since a varint last ended */
    uint64_t found = 0;
    for (; at + 8 <= run.size; at += 8) {
        uint64_t ends = ~load64(run.data + at) & HIGH_BITS;
        pending += ends ? __builtin_ctzll(ends) / 8 : 8;
        if (pending >= WIRE_VARINT_MAX)
            return false;
        pending = ends ? (size_t)__builtin_clzll(ends) / 8 : pending;
        found += ((ends >> 7) * (HIGH_BITS >> 7)) >> 56;
    }
    for (; at < run.size; at++) {
        bool ends = run.data[at] < 0x80;
        pending = ends ? 0 : pending + 1;
        found += ends;
        if (pending >= WIRE_VARINT_MAX)
            return false;
    }
    *count = found;
    return pending == 0;
}

/* The length of the character of several bytes at `at`, or 0 if it is not one. */
static size_t utf8_length(const uint8_t *at, size_t left)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = at[0];
    size_t length = 2 + (lead >= 0xe0) + (lead >= 0xf0);
    if (lead < 0xc0 || lead >= 0xf8 || length > left)
        return 0;
    uint32_t code = lead & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    return code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

bool wire_is_utf8(struct bytes text)
{
    for (size_t at = 0, length; at < text.size; at += length) {
        if (at + 8 <= text.size && !(load64(text.data + at) & HIGH_BITS))
            length = 8;
        else if (text.data[at] < 0x80)
            length = 1;
        else
            length = utf8_length(text.data + at, text.size - at);
        if (length == 0)
            return false;
    }
    return true;
}
