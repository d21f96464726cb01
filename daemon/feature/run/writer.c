#include "feature/run/writer.h"

void slot_writer_init(struct slot_writer *writer, uint8_t *out, bool is_cold)
{
    writer->out = out;
    writer->is_cold = is_cold;
    writer->held = 0;
}

static void write_out(struct slot_writer *writer, const uint8_t *data, size_t size)
{
    if (writer->is_cold)
        kernels_best()->copy_cold(writer->out, data, size, data);
    else
        memcpy(writer->out, data, size);
    writer->out += size;
}

/* These two take as much of a piece as they can, and return its size. */

static size_t add_directly(struct slot_writer *writer, const uint8_t *data, size_t size)
{
    size_t taken = writer->is_cold ? size - size % CACHE_LINE : size;
    write_out(writer, data, taken);
    return taken;
}

/* Of a long piece it takes only what completes a cache line. */
static size_t add_to_tile(struct slot_writer *writer, const uint8_t *data, size_t size)
{
    size_t end = size < SLOT_WRITER_TILE ? SLOT_WRITER_TILE : round_up(writer->held, CACHE_LINE);
    size_t taken = MIN(size, end - writer->held);
    memcpy(writer->tile + writer->held, data, taken);
    writer->held += taken;
    if (writer->held == end)
        slot_writer_finish(writer);
    return taken;
}

void slot_writer_add(struct slot_writer *writer, const uint8_t *data, size_t size)
{
    while (size) {
        bool is_direct = !writer->is_cold || (writer->held == 0 && size >= SLOT_WRITER_TILE);
        size_t taken = is_direct ? add_directly(writer, data, size) : add_to_tile(writer, data, size);
        data += taken;
        size -= taken;
    }
}

void slot_writer_finish(struct slot_writer *writer)
{
    write_out(writer, writer->tile, writer->held);
    writer->held = 0;
}
