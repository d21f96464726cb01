/* The rows that tfrd.Writer pipes in. All numbers are little-endian.
 *
 *   row:      u64 size of the rest; then features. A size of 2^64 - 1 ends the input: without it nothing is committed.
 *   feature:  u32 size of the name; u32 kind (1 bytes, 2 float32, 3 int64); u32 count; the name; then the numbers, or
 *             for each string a u32 size and its bytes. */
#include "pack/pack.h"

static bool read_feature(struct row *row, struct wire *wire)
{
    struct bytes head, name, data;
    if (!wire_take(wire, 12, &head) || !wire_take(wire, load32(head.data), &name) || !wire_is_utf8(name) ||
        memchr(name.data, 0, name.size))
        return false;
    uint64_t kind = load32(head.data + 4), count = load32(head.data + 8);
    if (kind > EXAMPLE_INT64)
        return false;
    row_begin(row, name, (enum example_kind)kind);
    for (uint64_t i = 0; kind == EXAMPLE_BYTES && i < count; i++) {
        if (!wire_take(wire, 4, &head) || !wire_take(wire, load32(head.data), &data))
            return false;
        row_add_string(row, data);
    }
    if (kind <= EXAMPLE_BYTES)
        return true;
    if (!wire_take(wire, count * (kind == EXAMPLE_FLOAT ? sizeof(float) : sizeof(int64_t)), &data))
        return false;
    void *room = row_add_room(row, count);
    return !room || memcpy(room, data.data, data.size);
}

int pack_rows(struct packer *packer, struct inlet *inlet, tfrd_error *error)
{
    for (;;) {
        struct bytes bytes;
        int code = inlet_peek(inlet, sizeof(uint64_t), &bytes, error);
        uint64_t size = bytes.size >= sizeof size ? load64(bytes.data) : 0;
        if (code || size == UINT64_MAX)
            return code;
        if (size > packer->limits.record_bytes)
            return error_set(error, TFRD_ERROR_LIMIT, "a row is larger than 1 GiB\n  split it into smaller ones");
        if ((code = inlet_peek(inlet, sizeof size + size, &bytes, error)))
            return code;
        bool ok = bytes.size >= sizeof size + size;
        for (struct wire wire = {bytes.data + sizeof size, bytes.data + sizeof size + size}; ok && wire_left(&wire);)
            ok = read_feature(&packer->row, &wire);
        if (!ok)
            return error_set(error, TFRD_ERROR_DATA, "the rows are malformed, or their writer stopped before its end");
        inlet_skip(inlet, sizeof size + size);
        if ((code = packer_emit(packer, error)))
            return code;
    }
}
