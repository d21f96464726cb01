#include "shard/restart.h"

#include <assert.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/macro.h"

enum { GZIP_HEADER_CRC = 2, GZIP_EXTRA = 4, GZIP_NAME = 8, GZIP_COMMENT = 16 };

struct inflater {
    const struct restart_request *request;
    struct inflate_state state;
    uint64_t stored_at; /* of the byte after those in `stored` */
    size_t stored_size;
    bool has_failed;
    uint8_t stored[128 * KiB];
    uint8_t discard[64 * KiB];
};

static bool refill(struct inflater *inflater)
{
    const struct restart_request *request = inflater->request;
    if (inflater->state.avail_in)
        return true;
    size_t size = sizeof inflater->stored;
    if (inflater->stored_at < request->stored_end)
        size = MIN(size, request->stored_end - inflater->stored_at);
    ssize_t got = -1;
    if (!inflater->has_failed)
        got = file_reader_read(request->reader, inflater->stored, size, inflater->stored_at);
    inflater->has_failed = got < 0;
    inflater->stored_size = got > 0 ? (size_t)got : 0;
    inflater->stored_at += inflater->stored_size;
    inflater->state.next_in = inflater->stored;
    inflater->state.avail_in = (uint32_t)inflater->stored_size;
    return got > 0;
}

/* Returns 0 at the end, which inflating then meets too. */
static unsigned take_byte(struct inflater *inflater)
{
    if (!refill(inflater))
        return 0;
    inflater->state.avail_in--;
    return *inflater->state.next_in++;
}

static void skip_bytes(struct inflater *inflater, unsigned count)
{
    while (count--)
        take_byte(inflater);
}

static void skip_text(struct inflater *inflater)
{
    while (take_byte(inflater) != 0)
        continue;
}

static void skip_gzip_header(struct inflater *inflater)
{
    skip_bytes(inflater, 3);
    unsigned flags = take_byte(inflater);
    skip_bytes(inflater, 6);
    if (flags & GZIP_EXTRA) {
        unsigned low = take_byte(inflater);
        skip_bytes(inflater, take_byte(inflater) << 8 | low);
    }
    if (flags & GZIP_NAME)
        skip_text(inflater);
    if (flags & GZIP_COMMENT)
        skip_text(inflater);
    skip_bytes(inflater, flags & GZIP_HEADER_CRC ? 2 : 0);
}

/* Steps over the trailer of a finished stream, which the scan checked, and the header of the next. */
static void start_next_stream(struct inflater *inflater)
{
    struct inflate_state *state = &inflater->state;
    bool is_gzip = inflater->request->compression == COMPRESSION_GZIP;
    uint64_t unread = state->avail_in + (uint64_t)MAX(state->read_in_length, 0) / 8;
    isal_inflate_init(state);
    if (unread <= inflater->stored_size) {
        state->next_in = inflater->stored + inflater->stored_size - unread;
        state->avail_in = (uint32_t)unread;
    } else {
        inflater->stored_at -= unread;
    }
    skip_bytes(inflater, is_gzip ? 8 : 4 + 2);
    if (is_gzip)
        skip_gzip_header(inflater);
}

static bool inflate_into(struct inflater *inflater, uint8_t *data, uint32_t size)
{
    struct inflate_state *state = &inflater->state;
    bool is_starved = false;
    while (size) {
        if (state->block_state == ISAL_BLOCK_FINISH)
            start_next_stream(inflater);
        /* What it has decoded ahead may be all that is wanted, and then no more of the file is read. */
        bool has_input = is_starved ? refill(inflater) : true;
        state->next_out = data;
        state->avail_out = size;
        int status = isal_inflate(state);
        uint32_t made = size - state->avail_out;
        /* It decodes ahead, so it may meet damage that lies after what we want. */
        if (made < size && (status < 0 || (!made && !has_input)))
            return false;
        is_starved = state->avail_in == 0;
        data += made;
        size -= made;
    }
    return true;
}

/* zlib is slower, but never looks past the last byte asked for. It settles whatever ISA-L refuses. */
static bool inflate_carefully(struct inflater *inflater)
{
    const struct restart_request *request = inflater->request;
    const struct input_point *point = request->point;
    struct inflate_state *state = &inflater->state;
    z_stream stream = {0};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return false;
    if (point->bits)
        inflatePrime(&stream, (int)point->bits, (int)(take_byte(inflater) >> (8 - point->bits)));
    inflateSetDictionary(&stream, point->history, point->history_size);

    uint64_t at = point->offset, end = request->offset + request->size;
    for (int status = Z_OK; at < end && (status == Z_OK || status == Z_STREAM_END);) {
        if (status == Z_STREAM_END) {
            start_next_stream(inflater);
            inflateReset(&stream);
        }
        refill(inflater);
        bool is_wanted = at >= request->offset;
        uint32_t room = is_wanted ? end - at : MIN(request->offset - at, sizeof inflater->discard);
        stream.next_out = is_wanted ? request->data + (at - request->offset) : inflater->discard;
        stream.avail_out = room;
        stream.next_in = state->next_in;
        stream.avail_in = state->avail_in;
        status = inflate(&stream, Z_NO_FLUSH);
        state->next_in = stream.next_in;
        state->avail_in = stream.avail_in;
        at += room - stream.avail_out;
    }
    inflateEnd(&stream);
    return at == end;
}

static bool inflate_quickly(struct inflater *inflater)
{
    const struct restart_request *request = inflater->request;
    const struct input_point *point = request->point;
    struct inflate_state *state = &inflater->state;
    if (point->history_size)
        isal_inflate_set_dict(state, (uint8_t *)point->history, point->history_size);
    if (point->bits) {
        state->read_in = take_byte(inflater) >> (8 - point->bits);
        state->read_in_length = (int32_t)point->bits;
    }
    for (uint64_t left = request->offset - point->offset; left > 0;) {
        uint32_t part = MIN(left, sizeof inflater->discard);
        if (!inflate_into(inflater, inflater->discard, part))
            return false;
        left -= part;
    }
    return inflate_into(inflater, request->data, request->size);
}

static enum restart_result attempt(const struct restart_request *request, bool (*inflate_all)(struct inflater *))
{
    assert(request->point->offset <= request->offset);
    struct inflater *inflater = malloc(sizeof *inflater);
    if (!inflater) {
        (void)error_memory(&request->reader->error);
        return RESTART_UNREADABLE;
    }
    inflater->request = request;
    inflater->stored_at = request->point->stored_at - (request->point->bits != 0);
    inflater->stored_size = 0;
    inflater->has_failed = false;
    isal_inflate_init(&inflater->state);
    if (request->stored_end > inflater->stored_at)
        file_reader_expect(request->reader, inflater->stored_at, request->stored_end - inflater->stored_at);

    enum restart_result result = RESTART_DONE;
    if (!inflate_all(inflater))
        result = inflater->has_failed ? RESTART_UNREADABLE : RESTART_CHANGED;
    free(inflater);
    return result;
}

enum restart_result restart_inflate_quickly(const struct restart_request *request)
{
    return attempt(request, inflate_quickly);
}

enum restart_result restart_inflate(const struct restart_request *request)
{
    enum restart_result result = restart_inflate_quickly(request);
    return result == RESTART_CHANGED ? attempt(request, inflate_carefully) : result;
}
