#include "shard/restart.h"

#include <errno.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/macro.h"

enum { GZIP_HEADER_CRC = 2, GZIP_EXTRA = 4, GZIP_NAME = 8, GZIP_COMMENT = 16 };

struct inflater {
    const struct restart_request *request;
    struct inflate_state state;
    uint64_t stored_at; /* of the byte after those in `stored` */
    size_t stored_size;
    int failure;
    uint8_t stored[128 * KiB];
    uint8_t discard[64 * KiB];
};

static bool refill(struct inflater *inflater)
{
    const struct restart_request *request = inflater->request;
    if (inflater->state.avail_in)
        return true;
    uint64_t left = request->file_size - MIN(inflater->stored_at, request->file_size);
    ssize_t got = io_read_at(request->fd, inflater->stored, MIN(left, sizeof inflater->stored), inflater->stored_at);
    if (got < 0)
        inflater->failure = errno;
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

static void skip_gzip_header(struct inflater *inflater)
{
    skip_bytes(inflater, 3);
    unsigned flags = take_byte(inflater);
    skip_bytes(inflater, 6);
    if (flags & GZIP_EXTRA) {
        unsigned low = take_byte(inflater);
        skip_bytes(inflater, take_byte(inflater) << 8 | low);
    }
    for (int texts = !!(flags & GZIP_NAME) + !!(flags & GZIP_COMMENT); texts;)
        texts -= take_byte(inflater) == 0;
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
    while (size) {
        if (state->block_state == ISAL_BLOCK_FINISH)
            start_next_stream(inflater);
        bool has_input = refill(inflater);
        state->next_out = data;
        state->avail_out = size;
        int status = isal_inflate(state);
        uint32_t made = size - state->avail_out;
        /* It decodes ahead, so it may meet damage that lies after what we want. */
        if (made < size && (status < 0 || (!made && !has_input)))
            return false;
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
    inflateSetDictionary(&stream, point->window, point->window_size);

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
    if (point->window_size)
        isal_inflate_set_dict(state, (uint8_t *)point->window, point->window_size);
    if (point->bits) {
        state->read_in = take_byte(inflater) >> (8 - point->bits);
        state->read_in_length = (int32_t)point->bits;
    }
    for (uint64_t left = request->offset - point->offset, part; left; left -= part) {
        part = MIN(left, sizeof inflater->discard);
        if (!inflate_into(inflater, inflater->discard, (uint32_t)part))
            return false;
    }
    return inflate_into(inflater, request->data, request->size);
}

static void rewind_to_point(struct inflater *inflater, const struct restart_request *request)
{
    inflater->request = request;
    inflater->stored_at = request->point->stored_at - (request->point->bits != 0);
    inflater->stored_size = 0;
    inflater->failure = 0;
    isal_inflate_init(&inflater->state);
}

/* Returns what restart_inflate does. */
static int attempt(const struct restart_request *request, bool (*inflate_all)(struct inflater *))
{
    struct inflater *inflater = malloc(sizeof *inflater);
    if (!inflater)
        return ENOMEM;
    rewind_to_point(inflater, request);
    int failure = inflate_all(inflater) ? 0 : inflater->failure ? inflater->failure : EBADMSG;
    free(inflater);
    return failure;
}

bool restart_inflate_quickly(const struct restart_request *request)
{
    return attempt(request, inflate_quickly) == 0;
}

int restart_inflate(const struct restart_request *request)
{
    return restart_inflate_quickly(request) ? 0 : attempt(request, inflate_carefully);
}
