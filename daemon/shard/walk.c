#include "shard/walk.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/quantity.h"
#include "record/frame.h"
#include "shard/sniff.h"
#include "storage/local.h"

#define READ_CHUNK (256 * KiB)
#define LARGE_RECORD (READ_CHUNK / 4)

/* A few kilobytes can inflate to any amount of junk, so the search for a header there gives up. */
#define INFLATED_SEARCH_LIMIT (128 * MiB)

#define CUT_HINT "\n  the writer may not have been closed, or a copy was cut short"

int walk_open(struct walk *walk, const struct walk_request *request, tfrd_error *error)
{
    const struct shard_file *file = request->file;
    *walk = (struct walk){.path = file->path,
                          .record_limit = request->limits->record_bytes,
                          .offset = request->start,
                          .reserve = request->reserve,
                          .reserve_context = request->reserve_context};
    int code = file_reader_open(&walk->reader, file, request->cancel, error);
    if (code)
        return code;
    walk->reader.is_afresh = request->flags & INPUT_AFRESH;
    uint64_t end = request->expected_end ? request->expected_end : file->identity.size;
    file_reader_expect(&walk->reader, request->start, end - request->start);
    code = input_init(&walk->input, &walk->reader, request->start, request->flags, error);
    if (code)
        file_reader_close(&walk->reader);
    return code;
}

int walk_init(struct walk *walk, int fd, uint64_t size, const char *path, const struct limits *limits, unsigned flags,
              tfrd_error *error)
{
    *walk = (struct walk){.path = path, .record_limit = limits->record_bytes};
    local_read_stream(&walk->reader, &walk->stream, fd, size, path);
    return input_init(&walk->input, &walk->reader, 0, flags, error);
}

void walk_deinit(struct walk *walk)
{
    input_deinit(&walk->input);
    file_reader_close(&walk->reader);
    buffer_deinit(&walk->buffer);
}

int damage_report(const struct damage *damage, const char *path, tfrd_error *error)
{
    return error_data(error, path, (int64_t)damage->number, (int64_t)damage->offset,
                      "%s\n  `tfrd verify` lists all damage; on_error=\"skip\" leaves damaged records out",
                      damage->reason);
}

static size_t ready(const struct walk *walk)
{
    return walk->buffer.size - walk->at;
}

static const uint8_t *cursor(const struct walk *walk)
{
    return walk->buffer.data + walk->at;
}

static void advance(struct walk *walk, size_t size)
{
    walk->at += size;
    walk->offset += size;
}

static bool is_cancelled(const struct walk *walk)
{
    return walk->reader.cancel && atomic_load_explicit(walk->reader.cancel, memory_order_relaxed);
}

/* Pages of the buffer that have never been written cost nothing, so only its size is asked for. */
static bool make_room(struct walk *walk, size_t more)
{
    uint64_t size = walk->buffer.size + more;
    if (walk->reserve && size > WALK_MEMORY + walk->reserved) {
        uint64_t extra = round_up(size - WALK_MEMORY - walk->reserved, MiB);
        if (!walk->reserve(walk->reserve_context, extra))
            return false;
        walk->reserved += extra;
    }
    return buffer_reserve(&walk->buffer, more);
}

/* Bytes keep their place within a cache line, because the kernel then copies them faster. */
static void drop_used_bytes(struct walk *walk)
{
    struct buffer *buffer = &walk->buffer;
    size_t at = MIN(walk->at, (walk->offset - (uintptr_t)buffer->data) % CACHE_LINE);
    memmove(buffer->data + at, cursor(walk), ready(walk));
    buffer->size -= walk->at - at;
    walk->at = at;
}

static size_t next_read_size(const struct walk *walk, size_t wanted)
{
    if (walk->input.compression != COMPRESSION_NONE)
        return READ_CHUNK;
    size_t size = READ_CHUNK;
    /* A large record is read only up to the next header, since what is read of the next would have to be moved. */
    if (wanted >= LARGE_RECORD)
        size = MIN(size, wanted - ready(walk) + FRAME_HEADER);
    uint64_t left = walk->reader.file->identity.size - walk->input.produced;
    return MIN(size - 1, left) + 1; /* a byte more than is left, to meet the end */
}

/* The buffer grows only as bytes arrive, never by what a header claims. */
static bool read_more(struct walk *walk, size_t wanted)
{
    struct buffer *buffer = &walk->buffer;
    if (walk->at && !walk->is_drained)
        drop_used_bytes(walk);
    while (ready(walk) < wanted && !walk->is_drained) {
        size_t chunk = next_read_size(walk, wanted);
        if (!walk->is_out_of_memory) /* it stays so, or a record that did not fit would pass for one that is cut */
            walk->is_out_of_memory = !make_room(walk, chunk + FRAME_SLACK);
        if (walk->is_out_of_memory || is_cancelled(walk))
            return false;
        input_point(&walk->input, walk->offset);
        size_t got = input_read(&walk->input, buffer->data + buffer->size, chunk);
        buffer->size += got;
        memset(buffer->data + buffer->size, 0, FRAME_SLACK);
        walk->is_drained = got < chunk;
    }
    return ready(walk) >= wanted;
}

static bool need(struct walk *walk, size_t wanted)
{
    return likely(ready(walk) >= wanted) || read_more(walk, wanted);
}

static int report_failed_read(const struct walk *walk, int64_t number, int64_t offset, tfrd_error *error)
{
    *error = walk->reader.error;
    error_locate(error, walk->path, number, offset);
    return error->code;
}

int walk_peek(struct walk *walk, size_t wanted, struct bytes *bytes, tfrd_error *error)
{
    bool is_short = !need(walk, MAX(wanted, 1));
    *bytes = (struct bytes){cursor(walk), ready(walk)};
    if (walk->is_out_of_memory)
        return error_memory(error);
    if (is_short && walk->input.has_failed)
        return report_failed_read(walk, -1, -1, error);
    if (is_short && walk->input.damage)
        return error_data(error, walk->path, -1, -1, "%s\n  fetch or write the file again", walk->input.damage);
    return TFRD_OK;
}

void walk_skip(struct walk *walk, size_t size)
{
    advance(walk, size);
}

static bool could_be_header(const uint8_t *frame)
{
    return load32(frame + 4) == 0 && load32(frame + 8) != 0 && frame_header_is_valid(frame);
}

/* Moves to the next good header, or by `limit` bytes, or to the end. Says whether it found one. */
static bool search(struct walk *walk, uint64_t limit)
{
    for (uint64_t moved = 0; moved < limit; moved++, advance(walk, 1)) {
        if (!need(walk, FRAME_HEADER)) {
            advance(walk, MIN(ready(walk), limit - moved));
            return false;
        }
        if (moved && could_be_header(cursor(walk)))
            return true;
    }
    return false;
}

void walk_jump(struct walk *walk, uint64_t offset, uint64_t number)
{
    input_seek(&walk->input, offset);
    file_reader_expect(&walk->reader, offset, UINT64_MAX);
    walk->buffer.size = 0;
    walk->at = 0;
    walk->offset = offset;
    walk->number = number;
    walk->is_drained = false;
}

bool walk_find_header(struct walk *walk, uint64_t limit)
{
    return (need(walk, FRAME_HEADER) && could_be_header(cursor(walk))) || search(walk, limit);
}

PRINTF_LIKE(3, 4) static int give_damage(struct walk *walk, struct walk_item *item, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(walk->damage.reason, sizeof walk->damage.reason, format, values);
    va_end(values);
    walk->damage.number = walk->number++;
    walk->damage.offset = item->offset;
    item->kind = WALK_DAMAGE;
    item->damage = &walk->damage;
    return TFRD_OK;
}

/* The bytes have run out, `missing` short of a record's end if a header said so. */
static int at_end(struct walk *walk, struct walk_item *item, uint64_t missing)
{
    const char *stream_damage = walk->input.damage;
    size_t left = ready(walk);
    if (missing && search(walk, UINT64_MAX))
        return give_damage(walk, item, "the record is cut short, and others follow it" CUT_HINT);
    advance(walk, ready(walk));
    walk->is_over = !input_resume(&walk->input);
    walk->is_drained = walk->is_over;

    /* What only looked like a gzip member, inside a broken one, is the same damage. */
    if (walk->follows_stream_damage && stream_damage)
        return TFRD_OK;
    walk->follows_stream_damage = stream_damage;
    if (stream_damage)
        return give_damage(walk, item, "%s%s", stream_damage, strstr(stream_damage, "cut") ? CUT_HINT : "");
    if (missing)
        return give_damage(walk, item, "the file ends %" PRIu64 " byte%s early" CUT_HINT, missing,
                           missing == 1 ? "" : "s");
    if (left)
        return give_damage(walk, item, "the file ends with %zu stray byte%s, too few for a record" CUT_HINT, left,
                           left == 1 ? "" : "s");
    return TFRD_OK;
}

static int refuse_lookalike(struct walk *walk, tfrd_error *error)
{
    need(walk, 512);
    const struct lookalike *lookalike =
        sniff((struct bytes){cursor(walk), ready(walk)}, walk->input.compression != COMPRESSION_NONE);
    if (!lookalike)
        return TFRD_OK;
    return error_data(error, walk->path, -1, -1, "this is not a TFRecord file: it looks like %s\n  %s", lookalike->what,
                      lookalike->remedy);
}

static int at_bad_header(struct walk *walk, struct walk_item *item, tfrd_error *error)
{
    if (item->offset == 0 && refuse_lookalike(walk, error))
        return error->code;
    uint64_t limit = walk->input.compression == COMPRESSION_NONE ? UINT64_MAX : INFLATED_SEARCH_LIMIT;
    bool found = search(walk, limit);
    uint64_t lost = walk->offset - item->offset;
    if (lost == limit)
        return error_data(error, walk->path, (int64_t)item->number, (int64_t)item->offset,
                          "the next %s of inflated bytes hold no record header: this is not a TFRecord file\n"
                          "  leave it out of the source",
                          quantity_size(limit).text);
    if (!found && walk->input.damage)
        return at_end(walk, item, 0);
    if (!found && item->offset == 0)
        return give_damage(walk, item,
                           "no record header is anywhere in the file: it is not a TFRecord file, or is "
                           "damaged throughout");
    return give_damage(walk, item, "the header's CRC is wrong; %s %" PRIu64 " bytes on",
                       found ? "the next good record is" : "the file ends", lost);
}

/* If no header follows the record, bytes may be missing from it, and good records may start inside its length. */
static int at_bad_payload(struct walk *walk, struct walk_item *item, size_t size)
{
    bool is_in_step =
        need(walk, size + FRAME_HEADER) ? frame_header_is_valid(cursor(walk) + size) : ready(walk) == size;
    walk->wasted += size;
    if (is_in_step || walk->wasted > 4 * walk->input.produced)
        advance(walk, size);
    else
        search(walk, size);
    return give_damage(walk, item, "the record's CRC is wrong, so its %zu bytes have changed since they were written",
                       size - FRAME_OVERHEAD);
}

static int step(struct walk *walk, struct walk_item *item, tfrd_error *error)
{
    *item = (struct walk_item){.kind = WALK_END, .number = walk->number, .offset = walk->offset};
    if (!need(walk, FRAME_HEADER)) {
        if (item->offset == 0 && refuse_lookalike(walk, error))
            return error->code;
        return at_end(walk, item, 0);
    }
    if (!frame_header_is_valid(cursor(walk)))
        return at_bad_header(walk, item, error);

    uint64_t length = load64(cursor(walk));
    if (length > walk->record_limit) {
        error_write(error, TFRD_ERROR_LIMIT,
                    "the record claims %" PRIu64 " bytes, above the limit of %s\n"
                    "  if that is meant, raise max_record_size in the daemon's configuration",
                    length, quantity_size(walk->record_limit).text);
        error_locate(error, walk->path, (int64_t)item->number, (int64_t)item->offset);
        return TFRD_ERROR_LIMIT;
    }
    size_t size = length + FRAME_OVERHEAD;
    if (!need(walk, size))
        return at_end(walk, item, size - ready(walk));
    item->payload = (struct bytes){cursor(walk) + FRAME_HEADER, length};
    item->crc = load32(item->payload.data + length);
    if (crc_payload(item->payload.data, length) != item->crc)
        return at_bad_payload(walk, item, size);

    item->kind = WALK_RECORD;
    walk->follows_stream_damage = false;
    walk->number++;
    advance(walk, size);
    return TFRD_OK;
}

int walk_next(struct walk *walk, struct walk_item *item, tfrd_error *error)
{
    *item = (struct walk_item){.kind = WALK_END};
    while (item->kind == WALK_END && !walk->is_over) {
        int code = step(walk, item, error);
        if (likely(item->kind == WALK_RECORD))
            return TFRD_OK;
        if (walk->is_out_of_memory)
            return error_memory(error);
        if (is_cancelled(walk))
            return error_set(error, TFRD_ERROR_UNAVAILABLE, "%s: the scan was cancelled", walk->path);
        if (walk->input.has_failed)
            return report_failed_read(walk, (int64_t)item->number, (int64_t)item->offset, error);
        if (code)
            return code;
    }
    return TFRD_OK;
}
