#include "shard/input.h"

#include <assert.h>
#include <stdlib.h>

#include "base/macro.h"
#include "record/content.h"
#include "record/frame.h"
#include "shard/quick_inflate.h"

#define STORED_CHUNK (64 * KiB)
#define POINT_SPACING (32 * KiB)
#define POINTS_AHEAD 16

_Static_assert(QUICK_HISTORY == INPUT_HISTORY, "a point takes either inflater's history");

/* Bits of z_stream.data_type. */
enum { UNUSED_BITS = 7, IN_LAST_BLOCK = 64, AT_BLOCK_START = 128 };

struct input_points {
    bool has_current;
    uint64_t latest_offset;
    size_t first, count;
    struct input_point current, ahead[POINTS_AHEAD];
};

const char *compression_name(enum compression compression)
{
    static const char *const names[] = {"plain", "gzip", "zlib"};
    return names[compression];
}

static size_t read_stored(struct input *input, uint8_t *data, size_t size)
{
    ssize_t got = file_reader_read(input->reader, data, size, input->consumed);
    if (got < 0) {
        input->has_failed = true;
        return 0;
    }
    input->consumed += (size_t)got;
    return (size_t)got;
}

/* Makes `wanted` stored bytes ready, unless the file ends. */
static bool refill(struct input *input, size_t wanted)
{
    z_stream *stream = &input->stream;
    if (stream->avail_in < wanted && input->consumed < input->reader->file->identity.size) {
        memmove(input->stored, stream->next_in - QUICK_LOOKBACK, QUICK_LOOKBACK + stream->avail_in);
        stream->next_in = input->stored + QUICK_LOOKBACK;
        stream->avail_in +=
            read_stored(input, stream->next_in + stream->avail_in, input->stored_capacity - stream->avail_in);
    }
    return stream->avail_in >= wanted;
}

static bool starts_gzip(const uint8_t *data, size_t size)
{
    return size >= 3 && data[0] == 0x1f && data[1] == 0x8b && data[2] == Z_DEFLATED;
}

/* One file in a thousand starts like zlib by chance, so the first bytes must inflate too. */
static bool starts_zlib(uint8_t *data, size_t size)
{
    uint8_t out[FRAME_HEADER];
    z_stream probe = {.next_in = data, .avail_in = size, .next_out = out, .avail_out = sizeof out};
    if (size < 3 || (data[0] & 0xf) != Z_DEFLATED || content_is_text((struct bytes){data, size}) ||
        inflateInit(&probe) != Z_OK)
        return false;
    int status = inflate(&probe, Z_NO_FLUSH);
    inflateEnd(&probe);
    return status == Z_OK || status == Z_STREAM_END || (data[0] == 0x78 && (data[0] << 8 | data[1]) % 31 == 0);
}

static enum compression detect(uint8_t *data, size_t size, unsigned flags)
{
    if (flags & INPUT_AS_IS || (flags & INPUT_RECORDS && size >= FRAME_HEADER && frame_header_is_valid(data)))
        return COMPRESSION_NONE;
    if (starts_gzip(data, size))
        return COMPRESSION_GZIP;
    return flags & INPUT_RECORDS && starts_zlib(data, size) ? COMPRESSION_ZLIB : COMPRESSION_NONE;
}

static void forget_points(struct input_points *points)
{
    if (points)
        memset(points, 0, offsetof(struct input_points, current));
}

int input_init(struct input *input, struct file_reader *reader, uint64_t start, unsigned flags, tfrd_error *error)
{
    assert(start == 0 || flags & INPUT_AS_IS);
    *input = (struct input){.consumed = start, .produced = start, .reader = reader};
    input->stored_capacity = CLAMP(reader->file->identity.size, 16, STORED_CHUNK);
    input->stored = calloc(1, 2 * QUICK_LOOKBACK + input->stored_capacity);
    if (!input->stored)
        return error_memory(error);
    input->stream.next_in = input->stored + QUICK_LOOKBACK;
    refill(input, 1);
    input->compression = detect(input->stream.next_in, input->stream.avail_in, flags);
    if (input->compression == COMPRESSION_NONE)
        return TFRD_OK;

    if (flags & INPUT_POINTS)
        input->points = malloc(sizeof *input->points);
    forget_points(input->points);
    if (flags & INPUT_QUICK)
        input->quick = quick_inflater_new(input->compression == COMPRESSION_GZIP); /* if it cannot, zlib serves */
    int bits = input->compression == COMPRESSION_GZIP ? 16 + MAX_WBITS : MAX_WBITS;
    if ((flags & INPUT_POINTS && !input->points) || inflateInit2(&input->stream, bits) != Z_OK) {
        input_deinit(input);
        return error_memory(error);
    }
    return TFRD_OK;
}

void input_deinit(struct input *input)
{
    if (input->compression != COMPRESSION_NONE)
        inflateEnd(&input->stream);
    free(input->stored);
    free(input->points);
    free(input->quick);
    *input = (struct input){0};
}

static void note_point(struct input *input)
{
    struct input_points *points = input->points;
    struct input_point *point = &points->current;
    if (points->has_current) {
        if (input->produced - points->latest_offset < POINT_SPACING)
            return;
        point = &points->ahead[(points->first + points->count) % POINTS_AHEAD];
        if (points->count < POINTS_AHEAD)
            points->count++;
        else
            points->first++;
    }
    points->has_current = true;
    points->latest_offset = input->produced;
    point->offset = input->produced;
    point->stored_at = input->consumed - input->stream.avail_in;
    if (input->quick) {
        point->bits = quick_inflate_bits(input->quick);
        point->history_size = quick_inflate_history(input->quick, point->history);
    } else {
        point->bits = input->stream.data_type & UNUSED_BITS;
        inflateGetDictionary(&input->stream, point->history, &point->history_size);
    }
}

const struct input_point *input_point(struct input *input, uint64_t offset)
{
    struct input_points *points = input->points;
    if (!points)
        return NULL;
    const struct input_point *latest = NULL;
    while (points->count && points->ahead[points->first % POINTS_AHEAD].offset <= offset) {
        latest = &points->ahead[points->first % POINTS_AHEAD];
        points->first++;
        points->count--;
    }
    if (latest)
        points->current = *latest;
    return &points->current;
}

uint64_t input_stored_end(const struct input *input, uint64_t offset)
{
    const struct input_points *points = input->points;
    for (size_t i = 0; points && i < points->count; i++) {
        const struct input_point *point = &points->ahead[(points->first + i) % POINTS_AHEAD];
        if (point->offset >= offset)
            return point->stored_at;
    }
    return input->consumed - input->stream.avail_in;
}

static const char *damage_of(const struct input *input, int status)
{
    if (status == Z_BUF_ERROR)
        return input->compression == COMPRESSION_GZIP ? "the gzip stream is cut short" : "the zlib stream is cut short";
    if (input->stream.total_out == 0 && input->produced > 0 && input->stream.total_in <= 4)
        return "stray bytes follow the compressed stream";
    return "the compressed stream is corrupt";
}

/* Returns false at the end, at damage and at a failure. */
static bool inflate_some(struct input *input)
{
    z_stream *stream = &input->stream;
    bool has_more = refill(input, 1);
    if (input->has_failed || (input->is_between_streams && !has_more))
        return false;
    if (input->is_between_streams)
        inflateReset(stream);

    unsigned room = stream->avail_out;
    int status = inflate(stream, input->points ? Z_BLOCK : Z_NO_FLUSH);
    input->produced += room - stream->avail_out;
    input->is_between_streams = status == Z_STREAM_END;
    bool at_block_start = stream->data_type & AT_BLOCK_START;
    bool has_one_stray_byte =
        status == Z_BUF_ERROR && stream->total_out == 0 && stream->total_in < 2 && input->produced > 0;
    bool only_paused = status == Z_BUF_ERROR && (has_more || at_block_start);
    if (status == Z_MEM_ERROR) {
        input->has_failed = true;
        (void)error_memory(&input->reader->error);
    } else if (has_one_stray_byte) {
        input->damage = damage_of(input, Z_DATA_ERROR);
    } else if (status != Z_OK && status != Z_STREAM_END && !only_paused) {
        input->damage = damage_of(input, status);
    } else if (input->points && at_block_start && !(stream->data_type & IN_LAST_BLOCK)) {
        note_point(input);
    }
    return !input->damage && !input->has_failed;
}

static bool inflate_some_quickly(struct input *input)
{
    z_stream *stream = &input->stream;
    refill(input, QUICK_INPUT);
    if (input->has_failed)
        return false;
    unsigned room = stream->avail_out;
    enum quick_result result = quick_inflate(input->quick, stream);
    input->produced += room - stream->avail_out;
    if (result == QUICK_AT_POINT && input->points)
        note_point(input);
    if (result == QUICK_GAVE_UP) {
        input->has_given_up = true;
        input->has_failed = true;
        error_write(&input->reader->error, TFRD_ERROR_DATA, "the compressed stream is damaged or unusual");
    }
    return result == QUICK_MORE || result == QUICK_AT_POINT;
}

void input_seek(struct input *input, uint64_t offset)
{
    assert(input->compression == COMPRESSION_NONE);
    input->consumed = offset;
    input->produced = offset;
    input->stream.avail_in = 0;
}

size_t input_read(struct input *input, uint8_t *data, size_t size)
{
    z_stream *stream = &input->stream;
    if (input->damage || input->has_failed)
        return 0;
    if (input->compression == COMPRESSION_NONE) {
        size_t got = MIN(size, stream->avail_in);
        memcpy(data, stream->next_in, got);
        stream->next_in += got;
        stream->avail_in -= got;
        got += read_stored(input, data + got, size - got);
        input->produced += got;
        return got;
    }
    uint64_t before = input->produced;
    stream->next_out = data;
    do
        stream->avail_out = MIN(size - (input->produced - before), GiB);
    while (stream->avail_out && (input->quick ? inflate_some_quickly(input) : inflate_some(input)));
    return input->produced - before;
}

bool input_resume(struct input *input)
{
    z_stream *stream = &input->stream;
    if (!input->damage || input->compression != COMPRESSION_GZIP)
        return false;
    for (; refill(input, 3); stream->next_in++, stream->avail_in--) {
        if (!starts_gzip(stream->next_in, stream->avail_in))
            continue;
        input->damage = NULL;
        input->is_between_streams = true;
        forget_points(input->points);
        return true;
    }
    return false;
}
