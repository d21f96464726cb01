/* Reads protobuf's wire format in place. Nothing here allocates or reads past the end. Safe on any thread. */
#pragma once

#include <stdbool.h>

#include "base/bytes.h"
#include "base/macro.h"

#define WIRE_VARINT_MAX 10 /* bytes */

enum wire_type { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_GROUP, WIRE_GROUP_END, WIRE_FIXED32 };

#define WIRE_TAG(number, type) ((number) << 3 | (type))

/* What is left to read of a message, or of a packed run. */
struct wire {
    const uint8_t *at, *end;
};

struct wire_field {
    uint32_t tag;      /* a WIRE_TAG, so that a known number with the wrong type is an unknown field */
    struct bytes body; /* the content of WIRE_BYTES, or anything else as it is encoded */
};

static inline struct wire wire_of(struct bytes bytes)
{
    return (struct wire){bytes.data, bytes.size ? bytes.data + bytes.size : bytes.data};
}

static inline size_t wire_left(const struct wire *wire)
{
    return (size_t)(wire->end - wire->at);
}

/* Fails at the end, and on a varint that is cut or too long. */
static inline bool wire_varint(struct wire *wire, uint64_t *value)
{
    *value = wire->at < wire->end ? *wire->at : 0x80;
    if (likely(*value < 0x80)) {
        wire->at++;
        return true;
    }
    *value = 0;
    for (unsigned shift = 0; shift < 7 * WIRE_VARINT_MAX && wire->at < wire->end; shift += 7) {
        uint8_t byte = *wire->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static inline bool wire_take(struct wire *wire, uint64_t size, struct bytes *taken)
{
    if (size > wire_left(wire))
        return false;
    *taken = (struct bytes){wire->at, size};
    wire->at += size;
    return true;
}

/* The part of wire_next for fields of any type but WIRE_BYTES. Returns the end of the field at `wire`, or NULL. */
const uint8_t *wire_skip(struct wire wire, uint32_t tag);

static inline bool wire_tag(struct wire *wire, uint32_t *tag)
{
    const uint8_t *start = wire->at;
    uint64_t value;
    if (!wire_varint(wire, &value) || value < WIRE_TAG(1, 0) || value > UINT32_MAX || wire->at - start > 5)
        return false;
    *tag = (uint32_t)value;
    return true;
}

/* Reads one field, or a whole group. Fails at the end, and on a malformed field. */
static inline bool wire_next(struct wire *wire, struct wire_field *field)
{
    uint64_t size;
    if (!wire_tag(wire, &field->tag))
        return false;
    if (likely((field->tag & 7) == WIRE_BYTES))
        return wire_varint(wire, &size) && wire_take(wire, size, &field->body);
    const uint8_t *end = wire_skip(*wire, field->tag);
    return end && wire_take(wire, (size_t)(end - wire->at), &field->body);
}

/* The value of a WIRE_VARINT field. */
static inline uint64_t wire_number(const struct wire_field *field)
{
    struct wire wire = wire_of(field->body);
    uint64_t value;
    wire_varint(&wire, &value);
    return value;
}

/* Counts the varints of a packed run. Fails if one is cut or too long. */
bool wire_count_varints(struct bytes run, uint64_t *count);

/* Whether `text` may be a protobuf string: no overlong forms, no surrogates, nothing above U+10FFFF. */
bool wire_is_utf8(struct bytes text);
