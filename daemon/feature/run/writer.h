/* Writes one array of a slot from its start, piece after piece. It belongs to one worker.
 *
 * A cold slot is written past the CPU's cache, which pays only for whole cache lines. So short pieces, and the ends of
 * long ones, are first joined in a tile. */
#pragma once

#include "base/macro.h"
#include "kernel/kernel.h"

#define SLOT_WRITER_TILE KiB

struct slot_writer {
    uint8_t *out; /* where the tile goes */
    bool is_cold;
    size_t held; /* bytes of the tile */
    _Alignas(64) uint8_t tile[SLOT_WRITER_TILE];
};

/* `out` is the start of a cache line. */
void slot_writer_init(struct slot_writer *writer, uint8_t *out, bool is_cold);
void slot_writer_add(struct slot_writer *writer, const uint8_t *data, size_t size);

/* Writes what it holds. Cold writes still need the kernel `finish_cold`. */
void slot_writer_finish(struct slot_writer *writer);
