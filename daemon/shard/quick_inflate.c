/* ISA-L has no way to stop at the end of a block. But it stops after the last one, and it reads which is the last from
 * its public state. So a block is marked as the last while it is being inflated, and the next is started as a restart
 * would start it. None of that is documented, so the stream's own checksum is verified here, and a test compares with
 * zlib. */
#include "shard/quick_inflate.h"

#include <assert.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/macro.h"

#define FIRST_STEP (32 * KiB) /* of output after a point, before a block is marked */

enum { GZIP_EXTRA = 4, GZIP_NAME = 8, GZIP_COMMENT = 16, GZIP_KNOWN_FLAGS = 1 | GZIP_EXTRA | GZIP_NAME | GZIP_COMMENT };
enum { ZLIB_DICTIONARY = 32 };

enum phase {
    BEFORE_HEADER,
    IN_BLOCKS,
    IN_MARKED_BLOCK,
    BEFORE_TRAILER,
};

struct quick_inflater {
    bool is_gzip;
    enum phase phase;
    uint32_t checksum;
    uint64_t size; /* of the stream so far, inflated */
    unsigned bits;
    size_t history_size;
    uint8_t history[QUICK_HISTORY];
    struct inflate_state state;
};

/* After the last block, ISA-L 2.32 hands back the bytes that it read ahead and forgets the odd bits. Nothing then says
 * where the next block starts. */
static bool keeps_bits_after_block(struct inflate_state *state)
{
    uint8_t empty_block[] = {0x03, 0x00}, output[1]; /* 10 bits, so 6 are left */
    isal_inflate_init(state);
    state->next_in = empty_block;
    state->avail_in = sizeof empty_block;
    state->next_out = output;
    state->avail_out = sizeof output;
    return isal_inflate(state) == ISAL_DECOMP_OK && state->block_state == ISAL_BLOCK_FINISH &&
           state->read_in_length == 6;
}

struct quick_inflater *quick_inflater_new(bool is_gzip)
{
    struct quick_inflater *inflater = malloc(sizeof *inflater);
    if (!inflater || !keeps_bits_after_block(&inflater->state)) {
        free(inflater);
        return NULL;
    }
    inflater->is_gzip = is_gzip;
    inflater->phase = BEFORE_HEADER;
    return inflater;
}

static void consume(z_stream *io, size_t size)
{
    io->next_in += size;
    io->avail_in -= (uInt)size;
}

static size_t after_text(struct bytes input, size_t at)
{
    const uint8_t *end = at < input.size ? memchr(input.data + at, '\0', input.size - at) : NULL;
    return end ? (size_t)(end + 1 - input.data) : input.size;
}

/* Both return 0 for a header that is not an ordinary one. */
static size_t gzip_header_size(struct bytes input)
{
    if (input.size < 12 || memcmp(input.data, "\x1f\x8b\x08", 3) != 0 || input.data[3] & ~GZIP_KNOWN_FLAGS)
        return 0;
    unsigned flags = input.data[3];
    size_t size = 10;
    if (flags & GZIP_EXTRA)
        size += 2 + (input.data[10] | (size_t)input.data[11] << 8);
    if (flags & GZIP_NAME)
        size = after_text(input, size);
    if (flags & GZIP_COMMENT)
        size = after_text(input, size);
    return size < input.size ? size : 0;
}

static size_t zlib_header_size(struct bytes input)
{
    bool is_ordinary = input.size > 2 && (input.data[0] & 0x8f) == Z_DEFLATED && !(input.data[1] & ZLIB_DICTIONARY) &&
                       (input.data[0] << 8 | input.data[1]) % 31 == 0;
    return is_ordinary ? 2 : 0;
}

static enum quick_result read_header(struct quick_inflater *inflater, z_stream *io)
{
    struct bytes input = {io->next_in, io->avail_in};
    if (input.size == 0)
        return QUICK_ENDED;
    size_t size = inflater->is_gzip ? gzip_header_size(input) : zlib_header_size(input);
    if (size == 0)
        return QUICK_GAVE_UP;
    consume(io, size);
    isal_inflate_init(&inflater->state);
    inflater->phase = IN_BLOCKS;
    inflater->checksum = inflater->is_gzip ? 0 : 1;
    inflater->size = 0;
    inflater->bits = 0;
    inflater->history_size = 0;
    return QUICK_AT_POINT;
}

static enum quick_result read_trailer(struct quick_inflater *inflater, z_stream *io)
{
    uint8_t trailer[8];
    store32(trailer, inflater->is_gzip ? inflater->checksum : __builtin_bswap32(inflater->checksum));
    store32(trailer + 4, (uint32_t)inflater->size);
    size_t size = inflater->is_gzip ? 8 : 4;
    if (io->avail_in < size || memcmp(io->next_in, trailer, size) != 0)
        return QUICK_GAVE_UP;
    consume(io, size);
    inflater->phase = BEFORE_HEADER;
    return QUICK_MORE;
}

static void note_output(struct quick_inflater *inflater, const uint8_t *data, size_t size)
{
    inflater->checksum = inflater->is_gzip ? crc32_gzip_refl(inflater->checksum, data, size)
                                           : isal_adler32(inflater->checksum, data, size);
    inflater->size += size;
    size_t added = MIN(size, QUICK_HISTORY);
    size_t kept = MIN(inflater->history_size, QUICK_HISTORY - added);
    memmove(inflater->history, inflater->history + inflater->history_size - kept, kept);
    memcpy(inflater->history + kept, data + size - added, added);
    inflater->history_size = kept + added;
}

/* ISA-L has read ahead. The whole bytes go back to the input, and the bits start the next block. */
static enum quick_result end_blocks(struct quick_inflater *inflater, z_stream *io)
{
    struct inflate_state *state = &inflater->state;
    if (state->read_in_length < 0 || state->read_in_length > 8 * QUICK_LOOKBACK)
        return QUICK_GAVE_UP;
    io->next_in -= state->read_in_length / 8;
    io->avail_in += (uInt)state->read_in_length / 8;
    if (inflater->phase != IN_MARKED_BLOCK) {
        inflater->phase = BEFORE_TRAILER;
        return QUICK_MORE;
    }
    inflater->bits = (unsigned)state->read_in_length % 8;
    uint64_t leftover = state->read_in & ((1u << inflater->bits) - 1);
    isal_inflate_init(state);
    if (inflater->history_size)
        isal_inflate_set_dict(state, inflater->history, (uint32_t)inflater->history_size);
    state->read_in = leftover;
    state->read_in_length = (int32_t)inflater->bits;
    inflater->phase = IN_BLOCKS;
    return QUICK_AT_POINT;
}

static enum quick_result read_blocks(struct quick_inflater *inflater, z_stream *io)
{
    struct inflate_state *state = &inflater->state;
    bool may_mark = inflater->phase == IN_BLOCKS;
    uint32_t room = may_mark ? MIN(io->avail_out, FIRST_STEP) : io->avail_out;
    state->next_in = io->next_in;
    state->avail_in = io->avail_in;
    state->next_out = io->next_out;
    state->avail_out = room;
    if (isal_inflate(state) != ISAL_DECOMP_OK)
        return QUICK_GAVE_UP;
    uint32_t made = room - state->avail_out, used = io->avail_in - state->avail_in;
    note_output(inflater, io->next_out, made);
    io->next_out += made;
    io->avail_out -= made;
    consume(io, used);
    if (state->block_state == ISAL_BLOCK_FINISH)
        return end_blocks(inflater, io);

    bool is_inside_block = state->block_state == ISAL_BLOCK_CODED || state->block_state == ISAL_BLOCK_TYPE0;
    if (may_mark && is_inside_block && !state->bfinal) {
        state->bfinal = 1;
        inflater->phase = IN_MARKED_BLOCK;
    }
    return made || used ? QUICK_MORE : QUICK_GAVE_UP;
}

enum quick_result quick_inflate(struct quick_inflater *inflater, z_stream *io)
{
    assert(io->avail_out > 0);
    if (inflater->phase == BEFORE_HEADER)
        return read_header(inflater, io);
    return inflater->phase == BEFORE_TRAILER ? read_trailer(inflater, io) : read_blocks(inflater, io);
}

unsigned quick_inflate_bits(const struct quick_inflater *inflater)
{
    return inflater->bits;
}

unsigned quick_inflate_history(const struct quick_inflater *inflater, uint8_t history[QUICK_HISTORY])
{
    memcpy(history, inflater->history, inflater->history_size);
    return (unsigned)inflater->history_size;
}
